"""The arguments of `nebula-jax`."""

import argparse
from collections.abc import Sequence

from ctxnet.cohort.commandline.command import Command, add_survival


def _add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tables", nargs="+", metavar="[NAME=]FILE", help="one for each modality; samples may lack some"
    )
    parser.add_argument("--covariates", metavar="FILE", help="batch or other effects to remove")


def _add_model(parser: argparse.ArgumentParser) -> None:
    _add_data(parser)
    add = parser.add_argument
    add("--covariate-columns", nargs="+", metavar="COLUMN", help="which columns of the covariates; by default all")
    add("--graph", metavar="FILE", help="pairs of feature names, or the R package's edge table")
    add("--gene-sets", metavar="GMT", help="sets whose genes tend to be selected together")
    add("--same-gene", action="store_true", help="link features of the same name across modalities")
    add("--likelihood", action="append", default=[], metavar="NAME=KIND", help="instead of inferring it")
    add("--cluster-by", nargs="+", metavar="NAME", help="the modalities that decide the clusters; by default all")
    add("--max-clusters", type=int, metavar="N", help="default: 20, or 10 with --paper")
    add("--paper", action="store_true", help="use the published settings instead of the defaults")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    command = Command(
        "nebula-jax", "Clusters and their markers, guided by a graph.", "nebula_jax.commands.actions"
    )
    fit = command.add(
        "fit",
        "cluster samples and select each cluster's features",
        "rna=expression.tsv dna=mutations.maf --gene-sets pathways.gmt --out results",
        "cells.h5mu --covariates cells.h5mu#obs --covariate-columns batch --out cells",
        "expression.csv alterations.csv --graph network.csv --paper --method gibbs --out paper",
    )
    _add_model(fit)
    fit.add_argument(
        "--clusters", type=int, dest="n_clusters", metavar="N", help="exactly so many; by default chosen"
    )
    fit.add_argument(
        "--method", choices=["vb", "gibbs"], default="vb", type=str.lower, help="gibbs samples from VB's answer on"
    )
    fit.add_argument("--chains", type=int, dest="n_chains", metavar="N", help="of Gibbs (default: 4)")
    fit.add_argument("--warmup", type=int, dest="n_warmup", metavar="N", help="sweeps to drop (default: 200)")
    fit.add_argument("--draws", type=int, dest="n_draws", metavar="N", help="sweeps to keep (default: 500)")

    _add_data(command.add("predict", "assign new samples to clusters", "results rna=new.tsv --out new"))

    select = command.add(
        "select",
        "keep the level, or the prior, that best matches annotations or survival",
        "rna.csv --survival survival.csv --out by_survival",
        "rna.csv dna.csv --sparsity 3 10 30 --smoothness 1 10 --annotations purity.csv --out chosen",
        "rna.csv dna.csv --graph network.csv --paper --survival survival.csv --out paper",
    )
    _add_model(select)
    select.add_argument("--clusters", type=int, nargs="+", dest="n_clusters", metavar="N", help="levels to try")
    for name, symbol in (("concentration", "alpha"), ("sparsity", "eta"), ("smoothness", "nu")):
        select.add_argument(f"--{name}", type=float, nargs="+", metavar="X", help=f"values of {symbol} to try")
    select.add_argument(
        "--annotations", metavar="FILE", help="measurements or categories that clusters should differ in"
    )
    add_survival(select)

    report = command.add_report("results --annotations clinical.csv --survival survival.csv")
    report.add_argument("--annotations", metavar="FILE", help="diseases and other context to show")
    report.add_argument(
        "--resamples",
        type=int,
        metavar="N",
        help="whole refits that test stability (default: 0, or 3 after --paper)",
    )
    return command.run(argv)
