"""The arguments of `ctxnet`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ctxnet.cohort.command import add_fit_command, run

_EXAMPLES = """\
Tables have a header, and sample names in their first column. They are joined by those names.

examples:
  ctxnet fit --context clinical.csv --expression genes.csv --out results
  ctxnet fit --context clinical.csv --expression genes.csv --split split.csv --paper --bootstraps 30 --out paper
"""


def _fit(arguments: argparse.Namespace) -> None:
    from ctxnet.commands.fit import fit

    fit(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    parser = argparse.ArgumentParser(prog="ctxnet", description="A gene network for every sample.")
    fit = add_fit_command(parser, "fit networks that depend on each sample's context", _EXAMPLES)
    fit.add_argument("--context", type=Path, required=True, metavar="CSV", help="numbers or categories per sample")
    fit.add_argument("--expression", type=Path, required=True, metavar="CSV", help="samples by genes")
    fit.add_argument(
        "--network", choices=["markov", "neighborhood", "correlation"], default="markov", type=str.lower
    )
    fit.add_argument(
        "--split", type=Path, metavar="CSV", help="'train' or 'test' per sample; by default all train"
    )
    fit.add_argument(
        "--groups", metavar="COLUMN", help="the context column, such as patient, whose samples stay together"
    )
    fit.add_argument("--bootstraps", type=int, default=1, metavar="N", help="average N fits to resampled rows")
    fit.add_argument("--per-sample", action="store_true", help="also write every edge of every sample")
    fit.set_defaults(action=_fit)
    return run(parser, argv)
