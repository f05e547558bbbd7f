"""Reading 10,000 samples by 20,000 genes from a TSV, beside `pandas.read_csv`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.report import in_new_process, peak_gigabytes, run_parts, show, timed
from ctxnet import read_table

N, P = 10_000, 20_000


def _write(path: Path, rows: list[str], columns: list[str]) -> None:
    values = np.random.default_rng(0).gamma(2, 2, (100, len(columns)))
    lines = ["\t".join(f"{value:.4f}" for value in row) for row in values]
    with path.open("w") as file:
        file.write("\t".join(["sample", *columns]) + "\n")
        file.writelines(f"{name}\t{lines[number % 100]}\n" for number, name in enumerate(rows))


def _read(path: Path, ours: bool) -> tuple[float, float]:
    before = peak_gigabytes()
    seconds, table = timed(read_table, path) if ours else timed(pd.read_csv, path, sep="\t", index_col=0)
    assert table.size == N * P
    return seconds, (peak_gigabytes() - before) / (4e-9 * N * P)


def matrix() -> None:
    samples, genes, rows = [f"TCGA-{k}" for k in range(N)], [f"ENSG{k:011}" for k in range(P)], {}
    with TemporaryDirectory() as folder:
        for name, axes in {"samples in rows": (samples, genes), "genes in rows": (genes, samples)}.items():
            _write(path := Path(folder, "matrix.tsv"), *axes)
            rows[name] = (*in_new_process(_read, path, True), *in_new_process(_read, path, False))
    columns = pd.MultiIndex.from_product([["ours", "pandas"], ["seconds", "peak / float32 matrix"]])
    show("A 1.4 GB file:", pd.DataFrame(rows, columns).T)


if __name__ == "__main__":
    run_parts(__doc__, matrix)
