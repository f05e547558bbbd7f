"""What the two commands share. Importing it is quick, so that `--help` is."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_USERS_MISTAKES = (ValueError, OSError, MemoryError, FloatingPointError)


def add_fit_command(parser: argparse.ArgumentParser, description: str, examples: str) -> argparse.ArgumentParser:
    """Add a `fit` subcommand with the options that every fit has."""
    fit = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "fit",
        help=description,
        description=description,
        epilog=examples,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    fit.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="where the result tables go")
    fit.add_argument("--overwrite", action="store_true", help="replace results of the same names in that folder")
    fit.add_argument("--paper", action="store_true", help="use the published settings instead of the defaults")
    fit.add_argument("--seed", type=int, default=0, help="the same seed gives the same result (default: 0)")
    return fit


def run(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """Parse, call the subcommand's `action`, and turn a user's mistake into one line and exit code 1."""
    arguments = parser.parse_args(argv)

    def show_warning(message: Any, *_: Any, **__: Any) -> None:
        print(f"{parser.prog}: warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            arguments.action(arguments)
        except _USERS_MISTAKES as error:
            print(f"{parser.prog}: error: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130
    return 0
