"""Opening text files, and writing files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

import charset_normalizer

_ENCODINGS = {"utf_8": "utf_8_sig", "utf_16": "utf_16", "cp1252": "cp1252"}


def open_text(path: Path) -> TextIO:
    """A file in UTF-8, UTF-16 or Windows' Western encoding, which may be compressed."""
    from xopen import xopen

    with xopen(path, "rb", threads=0) as file:
        head = file.read(2**16).rstrip(bytes(range(128, 256)))  # without a character that was cut in two
    fitting = charset_normalizer.from_bytes(head, threshold=1, cp_isolation=list(_ENCODINGS))
    codec = next((_ENCODINGS[name] for name in _ENCODINGS for match in fitting if match.encoding == name), "utf_8")
    return xopen(path, "rt", threads=0, encoding=codec)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` once all are on disk. After an error none does."""
    with TemporaryDirectory(dir=folder, prefix=".writing") as staging:
        yield Path(staging)
        paths = list(Path(staging).iterdir())
        for path in paths:
            with path.open("rb+") as file:
                os.fsync(file)
        for path in paths:
            path.replace(folder / path.name)


def check_new(path: Path, overwrite: bool) -> None:
    """Raise unless a file can be written here without replacing another unasked."""
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another path, or ask to overwrite it.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent}.")
