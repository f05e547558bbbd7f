"""What the two commands' parsers share. Importing it is quick, so that `--help` is."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

_USERS_MISTAKES = (ValueError, OSError, MemoryError, FloatingPointError, ImportError)
_FILES = """\
Tables may be CSV or TSV (also compressed), Excel, Parquet, MAF, .h5ad or .h5mu, with samples in rows or in
columns. They are joined by sample name. FILE#PART picks a sheet, a layer, a modality or obs.
"""


class Command:
    """A program whose subcommands are the functions of the same names in the module `actions`."""

    def __init__(self, name: str, description: str, actions: str) -> None:
        self.parser, self.actions = argparse.ArgumentParser(prog=name, description=description), actions
        self.subcommands = self.parser.add_subparsers(required=True, dest="command", metavar="COMMAND")

    def _add(self, name: str, description: str, examples: Sequence[str]) -> argparse.ArgumentParser:
        lines = "".join(f"  {self.parser.prog} {name} {example}\n" for example in examples)
        return self.subcommands.add_parser(
            name,
            help=description,
            description=description,
            epilog=f"{_FILES}\nexamples:\n{lines}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def add(self, name: str, description: str, *examples: str) -> argparse.ArgumentParser:
        """A subcommand that reads tables and writes a folder of results."""
        parser = self._add(name, description, examples)
        parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="where the results go")
        parser.add_argument("--overwrite", action="store_true", help="replace earlier results in that folder")
        parser.add_argument("--samples-in", choices=["rows", "columns"], help="for tables whose names do not tell")
        if name == "predict":
            parser.add_argument("model", type=Path, help="the folder that fit wrote, or a saved model")
        else:
            parser.add_argument(
                "--seed", type=int, default=0, help="the same seed gives the same result (default: 0)"
            )
        return parser

    def add_report(self, *examples: str) -> argparse.ArgumentParser:
        """The subcommand that adds a page to a folder of results."""
        parser = self._add("report", "write report.html, a page to explore a fit offline", examples)
        parser.add_argument("results", type=Path, help="the folder that fit wrote; its inputs are read again")
        parser.add_argument("--overwrite", action="store_true", help="replace an earlier report")
        add_survival(parser)
        return parser

    def run(self, argv: Sequence[str] | None) -> int:
        """Parse and act. A user's mistake becomes one line and exit code 1."""
        arguments = self.parser.parse_args(argv)

        def show_warning(message: Any, *_: Any, **__: Any) -> None:
            print(f"{self.parser.prog}: warning: {message}", file=sys.stderr)

        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            try:
                getattr(import_module(self.actions), arguments.command)(arguments)
            except _USERS_MISTAKES as error:
                print(f"{self.parser.prog}: error: {error}", file=sys.stderr)
                return 1
            except KeyboardInterrupt:
                return 130
        return 0


def add_survival(parser: argparse.ArgumentParser) -> None:
    """The options that name a table of survival."""
    parser.add_argument("--survival", metavar="FILE", help="times and events per sample")
    parser.add_argument(
        "--survival-columns", nargs=2, metavar=("TIME", "EVENT"), help="if it has more than those two"
    )
