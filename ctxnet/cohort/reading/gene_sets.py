"""Gene sets, from mappings or GMT files."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import chain, islice
from os import PathLike
from pathlib import Path

import pandas as pd

from ctxnet.cohort.errors import InputError
from ctxnet.cohort.reading.lines import read_lines
from ctxnet.cohort.tables.design import as_text


def _read_gmt(path: Path) -> dict[str, list[str]]:
    sets: dict[str, list[str]] = {}
    for line in read_lines(path):
        name, *cells = (cell.strip().strip('"') for cell in line.split("\t"))
        if genes := [gene for gene in cells[1:] if gene]:
            sets.setdefault(name, []).extend(genes)
    if not sets:
        raise InputError(
            f"{path} is not a GMT file: each line must hold a name, a description and genes, between tabs."
        )
    return sets


def as_gene_sets(sets: Mapping[str, Iterable[Hashable]] | str | PathLike) -> dict[str, list[str]]:
    """Each set's distinct genes as text, from a mapping or the path of a GMT file."""
    named = sets if isinstance(sets, Mapping) else _read_gmt(Path(sets))
    if not named or any(isinstance(genes, str) for genes in named.values()):
        raise InputError("Gene sets must map each set's name to a list of genes.")
    lists = [list(genes) for genes in named.values()]
    texts = iter(as_text(pd.Series(list(chain(*lists)), dtype=object)).tolist())
    distinct = (dict.fromkeys(islice(texts, len(genes))) for genes in lists)
    return {name: [gene for gene in genes if isinstance(gene, str)] for name, genes in zip(named, distinct)}
