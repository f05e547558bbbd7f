"""What the two commands' parsers share. Importing it is quick, so that `--help` is."""

import argparse
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from ctxnet.cohort.errors import UserError

_INTERRUPTED = 130
_OUR_FAULT = 70  # EX_SOFTWARE
_APOLOGY = "internal error: this is a fault of the program, and not of your input. Please report the lines above."
# XLA and the C++ runtime have no class of error for this.
_OUT_OF_MEMORY = re.compile(r"RESOURCE_EXHAUSTED|[Oo]ut of memory|bad_alloc|[Cc]annot allocate memory")
_FILES = """\
Tables may be CSV or TSV (also compressed), Excel, Parquet, MAF, GCT, 10x, .h5ad, .h5mu or a known program's
export, with samples in rows or in columns. They are joined by sample name. FILE#PART picks a sheet, a layer,
raw, a modality or obs.
"""


def _users_problem(error: Exception) -> str | None:
    """One line for an error that is the user's or the machine's to mend, and `None` for any other."""
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, UserError | OSError):
        return " ".join(str(error).splitlines())
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        detail = f" ({first_line.rstrip('.')[:200]})" if first_line else ""
        return f"The memory ran out{detail}. Keep fewer samples or features, or ask for more memory."
    return None


class Command:
    """A program whose subcommands are the functions of the same names in the module `actions`."""

    def __init__(self, name: str, description: str, actions: str) -> None:
        self.parser, self.actions = argparse.ArgumentParser(prog=name, description=description), actions
        self.subcommands = self.parser.add_subparsers(required=True, dest="command", metavar="COMMAND")

    def _add(self, name: str, description: str, examples: Sequence[str]) -> argparse.ArgumentParser:
        lines = "".join(f"  {self.parser.prog} {name} {example}\n" for example in examples)
        parser = self.subcommands.add_parser(
            name,
            help=description,
            description=description,
            epilog=f"{_FILES}\nexamples:\n{lines}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.add_argument("--samples-in", choices=["rows", "columns"], help="for tables whose names do not tell")
        parser.add_argument(
            "--decimal", choices=[".", ","], metavar="MARK", help="if 1.250 could be either number"
        )
        parser.add_argument("--traceback", action="store_true", help="show where an error arose")
        return parser

    def add(self, name: str, description: str, *examples: str) -> argparse.ArgumentParser:
        """A subcommand that reads tables and writes a folder of results."""
        parser = self._add(name, description, examples)
        parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="where the results go")
        parser.add_argument("--overwrite", action="store_true", help="replace earlier results in that folder")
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
        parser.add_argument("--time-unit", metavar="UNIT", help="of survival, if its column's name does not say")
        return parser

    def run(self, argv: Sequence[str] | None) -> int:
        """Parse and act. A user's mistake becomes one line and exit code 1, and a fault of ours a traceback."""
        arguments = self.parser.parse_args(argv)

        def show_warning(message: Any, *_: Any, **__: Any) -> None:
            print(f"{self.parser.prog}: warning: {message}", file=sys.stderr)

        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            try:
                getattr(import_module(self.actions), arguments.command)(arguments)
            except KeyboardInterrupt:
                return _INTERRUPTED
            except Exception as error:
                problem = _users_problem(error)
                if problem is None or arguments.traceback:
                    traceback.print_exc()
                if problem is None:
                    print(f"{self.parser.prog}: {_APOLOGY}", file=sys.stderr)
                    return _OUR_FAULT
                print(f"{self.parser.prog}: error: {problem}", file=sys.stderr)
                return 1
        return 0


def add_survival(parser: argparse.ArgumentParser) -> None:
    """The options that name a table of survival."""
    parser.add_argument("--survival", metavar="FILE", help="times and events per sample")
    parser.add_argument(
        "--survival-columns", nargs=2, metavar=("TIME", "EVENT"), help="if it has more than those two"
    )
