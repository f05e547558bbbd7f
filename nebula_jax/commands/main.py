"""The arguments of `nebula-jax`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ctxnet.cohort.command import add_fit_command, run

_EXAMPLES = """\
Tables have a header, and sample names in their first column. They are joined by those names, and a sample
that one table lacks is clustered by the others.

examples:
  nebula-jax fit rna=expression.csv dna=mutations.csv --gene-sets pathways.gmt --out results
  nebula-jax fit expression.csv alterations.csv --graph network.csv --paper --out paper
"""


def _fit(arguments: argparse.Namespace) -> None:
    from nebula_jax.commands.fit import fit

    fit(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    parser = argparse.ArgumentParser(
        prog="nebula-jax", description="Clusters and their markers, guided by a graph."
    )
    fit = add_fit_command(parser, "cluster samples and select each cluster's features", _EXAMPLES)
    fit.add_argument("tables", nargs="+", metavar="[NAME=]CSV", help="samples by features, one for each modality")
    fit.add_argument(
        "--graph", type=Path, metavar="CSV", help="pairs of feature names, or the R package's edge table"
    )
    fit.add_argument("--gene-sets", type=Path, metavar="GMT", help="sets whose genes tend to be selected together")
    fit.add_argument("--same-gene", action="store_true", help="link features of the same name across modalities")
    fit.add_argument("--covariates", type=Path, metavar="CSV", help="batch or other effects to remove")
    fit.add_argument(
        "--likelihood", action="append", default=[], metavar="NAME=KIND", help="instead of inferring it"
    )
    fit.add_argument("--max-clusters", type=int, metavar="N", help="default: 20, or 10 with --paper")
    fit.set_defaults(action=_fit)
    return run(parser, argv)
