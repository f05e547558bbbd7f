"""The rows of a text table, parsed by Arrow in chunks, side by side."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv

from ctxnet.cohort.checks import check_memory
from ctxnet.cohort.reading.cells import MISSING, interpret
from ctxnet.cohort.reading.layout import Layout, is_note, split_cells

# Arrow pays for each column in each chunk, so wide tables want large chunks.
_CHUNK = 2**26
_THREADS = 2
_WIDE = 1000


def _chunks(stream: TextIO, layout: Layout) -> Iterator[bytes]:
    start = layout.first_rows
    while chunk := "".join([start, stream.read(_CHUNK), stream.readline()]).encode():
        yield chunk
        start = ""


def _parse(chunk: bytes, layout: Layout, types: dict[int, Any], name: str) -> pa.RecordBatch:
    """The columns in `types`. Notes and comments between the rows are left out."""
    wrong = []

    def judge(row: csv.InvalidRow) -> str:
        if not is_note(row.text) and any(split_cells(row.text, layout.separator)[1:]):
            wrong.append(row)
        return "skip"

    table = csv.read_csv(
        pa.BufferReader(chunk),
        csv.ReadOptions(
            use_threads=False, block_size=len(chunk) + 1, column_names=list(map(str, range(len(layout.names))))
        ),
        csv.ParseOptions(delimiter=layout.separator, invalid_row_handler=judge),
        csv.ConvertOptions(
            column_types={str(position): kind for position, kind in types.items()},
            include_columns=list(map(str, types)),
            null_values=MISSING,
            decimal_point=layout.decimal or ".",
        ),
    )
    if wrong:
        raise ValueError(
            f"In {name}, the row that starts {wrong[0].text[:30]!r} has {wrong[0].actual_columns} cells, and the "
            f"header {wrong[0].expected_columns}. Is the file cut short, or a separator or quote out of place?"
        )
    return next(iter(table.combine_chunks().to_batches()), pa.RecordBatch.from_pylist([], table.schema))


def _text(column: pa.Array) -> np.ndarray:
    unspaced = compute.utf8_trim_whitespace(column)
    return compute.replace_substring_regex(unspaced, '^"(.*)"$', r"\1").to_numpy(zero_copy_only=False)


def _frames(chunk: bytes, layout: Layout, text: list[int], values: list[int], name: str) -> list[pd.DataFrame]:
    dtype, as_text = np.float32 if len(values) > _WIDE else np.float64, dict.fromkeys(text, pa.string())
    try:
        batch = _parse(chunk, layout, as_text | dict.fromkeys(values, pa.from_numpy_dtype(dtype)), name)
    except pa.ArrowInvalid:  # some cell is not a plain number
        batch = _parse(chunk, layout, dict.fromkeys(text + values, pa.string()), name)
    names = pd.DataFrame({position: _text(batch[number]) for number, position in enumerate(text)})
    cells = batch.select(range(len(text), batch.num_columns))
    if not values or not len(names):
        return [names, pd.DataFrame(np.empty((len(names), len(values)), dtype))]
    if cells[0].type == pa.string():
        return [names, interpret(cells.columns, layout.decimal, dtype)]
    return [names, pd.DataFrame(cells.to_tensor(null_to_nan=True).to_numpy(), copy=False)]


def read_rows(stream: TextIO, layout: Layout, text: list[int], values: list[int], name: str) -> list[pd.DataFrame]:
    """Two frames whose columns go by position: those kept as `text`, and the interpreted `values`."""
    parts: list[list[pd.DataFrame]] = []
    pending: deque[Future] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for chunk in _chunks(stream, layout):
            pending.append(pool.submit(_frames, chunk, layout, text, values, name))
            if len(pending) == _THREADS:
                parts.append(pending.popleft().result())
                check_memory(8 * sum(part[1].size for part in parts), f"Reading {name}", "Split it, or use .h5ad.")
        parts += [future.result() for future in pending]
    names, numbers = (pd.concat(side, ignore_index=True) for side in zip(*parts))
    pa.default_memory_pool().release_unused()
    return [names, numbers.set_axis(values, axis=1, copy=False)]
