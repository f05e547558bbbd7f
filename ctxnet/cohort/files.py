"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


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
