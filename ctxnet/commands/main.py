"""The arguments of `ctxnet`."""

import argparse
from collections.abc import Sequence

from ctxnet.cohort.commandline.command import Command


def _add_cohort(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--context", nargs="+", required=True, metavar="FILE", help="numbers or categories per sample")
    add("--expression", required=True, metavar="FILE", help="genes per sample")
    add(
        "--drop", nargs="+", default=[], metavar="COLUMN", help="context columns to leave out, such as identifiers"
    )
    add("--groups", metavar="COLUMN", help="the context column, such as patient, whose samples stay together")
    add("--size-factors", metavar="COLUMN", help="the context column of depths, if the expression is raw counts")
    add("--metagenes", type=int, metavar="N", help="reduce the genes to N principal components")
    add("--log", action="store_true", help="take log(x + 1) of the expression first")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    command = Command("ctxnet", "A gene network for every sample.", "ctxnet.commands.actions")
    cohort = "--context clinical.csv --expression genes.tsv.gz"
    fit = command.add(
        "fit",
        "fit networks that depend on each sample's context",
        f"{cohort} --out results",
        f"{cohort} --split split.csv --paper --bootstraps 30 --out paper",
        "--context cells.h5ad#obs --expression cells.h5ad --log --metagenes 50 --out cells",
    )
    _add_cohort(fit)
    fit.add_argument(
        "--network", default="markov", type=str.lower, help="markov (the default), neighborhood or correlation"
    )
    fit.add_argument("--split", metavar="FILE", help="'train' or 'test' per sample; by default all train")
    fit.add_argument("--paper", action="store_true", help="use the published settings instead of the defaults")
    fit.add_argument("--bootstraps", type=int, default=1, metavar="N", help="average N fits to resampled rows")

    predict = command.add("predict", "give new samples their networks", "results --context new.csv --out new")
    predict.add_argument("--context", nargs="+", required=True, metavar="FILE", help="with the columns of the fit")
    predict.add_argument("--expression", metavar="FILE", help="to measure each sample's error too")
    predict.add_argument(
        "--contrast",
        nargs="+",
        metavar="WORD",
        help="a context column to set alone, and optionally two of its values",
    )
    for parser in (fit, predict):
        parser.add_argument("--per-sample", action="store_true", help="also write every edge of every sample")

    test = command.add(
        "test",
        "test whether context rewires the network",
        f"{cohort} --adjust-for batch --out test",
        f"{cohort} --variable TP53 --adjust-for cancer_type --gene-sets pathways.gmt --out tp53",
    )
    _add_cohort(test)
    test.add_argument(
        "--kind", choices=["partial", "marginal"], help="which correlations edges are; partial, but not of counts"
    )
    test.add_argument(
        "--adjust-for", nargs="+", metavar="COLUMN", help="columns that may rewire it under the null"
    )
    test.add_argument("--variable", metavar="COLUMN", help="find the edges that change with this column alone")
    test.add_argument("--genes", action="store_true", help="with --variable, also test each gene's edges together")
    test.add_argument("--gene-sets", metavar="FILE", help="likewise those within each set of a GMT file")

    report = command.add_report("results --by cancer_type --survival survival.csv")
    report.add_argument("--by", metavar="COLUMN", help="the context column that names the disease")
    return command.run(argv)
