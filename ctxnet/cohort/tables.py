"""Tables in memory: samples in rows, matched by name wherever they have names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ctxnet.cohort.checks import some

ABSENT = "absent"  # in a DataFrame's attrs: the value of any column that it lacks
_LARGEST_VALUE = 1e18  # its square still fits in float32


@dataclass(frozen=True)
class Table:
    """A numeric (n, p) matrix, dense or CSR, in which NaN is a missing value. Names may be absent."""

    values: Any
    samples: pd.Index | None
    features: pd.Index | None

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def feature_names(self) -> pd.Index:
        """The features' names, or else their positions."""
        return pd.RangeIndex(self.values.shape[1]) if self.features is None else self.features

    def rows(self, positions: np.ndarray) -> "Table":
        """The table of the rows at `positions`."""
        samples = None if self.samples is None else self.samples[positions]
        return replace(self, values=self.values[positions], samples=samples)

    def frame(self) -> pd.DataFrame:
        """The table as a dense DataFrame."""
        return pd.DataFrame(self.dense(), self.samples, self.features)

    def dense(self) -> np.ndarray:
        """The values as a NumPy array."""
        return self.values.toarray() if sparse.issparse(self.values) else self.values


def is_anndata(data: Any) -> bool:
    """Whether this is an AnnData, without importing that package."""
    return any(kind.__name__ == "AnnData" for kind in type(data).__mro__)


def is_mudata(data: Any) -> bool:
    """Whether this is a MuData, likewise."""
    return any(kind.__name__ == "MuData" for kind in type(data).__mro__)


def sample_names(data: Any) -> pd.Index | None:
    """The row names of a DataFrame, Series, `Table` or AnnData, and `None` for anything else."""
    if isinstance(data, Table) or is_anndata(data):
        return data.samples if isinstance(data, Table) else data.obs_names
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else None


def check_unique(names: pd.Index | None, what: str, table: str) -> None:
    """Raise if a name occurs twice, since matching by name would be ambiguous."""
    if names is not None and names.has_duplicates:
        repeated = some(names[names.duplicated()].unique())
        raise ValueError(f"{table} repeats the {what} {repeated}. Rename, merge or drop the repeats.")


def _frame_values(frame: pd.DataFrame, name: str) -> Any:
    dtypes = set(frame.dtypes)
    if dtypes and all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes):
        return frame.sparse.to_coo()
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return frame.to_numpy(np.result_type(np.float32, *dtypes))
    numbers = frame.astype(object).apply(pd.to_numeric, errors="coerce")
    stray = np.argwhere((numbers.isna() & frame.notna()).to_numpy())
    if len(stray):
        row, column = stray[0]
        raise ValueError(
            f"{name} must be numeric, but column {some(frame.columns[[column]])} holds "
            f"{frame.iat[row, column]!r} for sample {some(frame.index[[row]])}. Correct it or leave it empty."
        )
    return numbers.to_numpy(float, na_value=np.nan)


def as_table(data: Any, name: str) -> Table:
    """Check and wrap an array, DataFrame, AnnData or sparse matrix. Floating-point data are not copied."""
    if isinstance(data, Table):
        return data
    samples = features = None
    if isinstance(data, pd.DataFrame):
        samples, features, data = data.index, data.columns, _frame_values(data, name)
    elif is_anndata(data):
        samples, features, data = data.obs_names, data.var_names, data.X
    check_unique(features, "column", name)
    values: Any = sparse.csr_array(data) if sparse.issparse(data) else np.asarray(data)
    if values.ndim != 2 or 0 in values.shape:
        raise ValueError(f"{name} must be a table of samples by features; got shape {values.shape}.")
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, and {name} is complex.")
    if values.dtype.kind not in "biuf":
        values = _frame_values(pd.DataFrame(values), name)
    values = values.astype(np.result_type(np.float32, values.dtype), copy=False)

    stored = values.data if sparse.issparse(values) else values
    largest = max(np.fmax.reduce(stored, None, initial=0), -np.fmin.reduce(stored, None, initial=0))
    if largest > _LARGEST_VALUE:
        row, column = (axis[:1] for axis in (abs(values) > _LARGEST_VALUE).nonzero())
        raise ValueError(
            f"{name} has an infinite or huge value for sample {some(row if samples is None else samples[row])} "
            f"in column {some(column if features is None else features[column])}. "
            "If it comes from log(0), add a pseudocount first."
        )
    return Table(values, samples, features)


def row_order(names: pd.Index | None, n_rows: int, wanted: pd.Index | None, n_wanted: int, what: str) -> Any:
    """An indexer that puts a table's rows in the order `wanted`: by name if both have names.

    `what` names the two tables for messages, as in "C and X".
    """
    if names is None or wanted is None or names.equals(wanted):
        if n_rows != n_wanted:
            raise ValueError(f"{what} must have one row per sample; got {n_wanted} and {n_rows} rows.")
        return slice(None)
    for index in (names, wanted):
        check_unique(index, "sample", f"One of {what}")
    unmatched = wanted.symmetric_difference(names, sort=False)
    if len(unmatched):
        raise ValueError(
            f"{what} are matched by sample name, but only one of them has {some(unmatched)}. "
            "Keep the shared samples with `ctxnet.shared_samples`."
        )
    return names.get_indexer(wanted)


def column_order(
    names: pd.Index | None, n_columns: int, wanted: pd.Index | None, n_wanted: int, table: str
) -> Any:
    """An indexer that picks the training columns `wanted`: by name if both have names."""
    if names is None or wanted is None:
        if n_columns != n_wanted:
            raise ValueError(f"{table} has {n_columns} columns, but the model was fitted on {n_wanted}.")
        return slice(None)
    absent = wanted.difference(names, sort=False)
    if len(absent):
        raise ValueError(f"{table} lacks columns that the model was fitted on: {some(absent)}.")
    return names.get_indexer(wanted)


def per_sample(values: Any, name: str, samples: pd.Index | None, n_samples: int) -> np.ndarray:
    """One value per sample, in the order of `samples` if `values` is a Series."""
    array = np.asarray(values)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one value per sample; got shape {array.shape}.")
    return array[row_order(sample_names(values), len(array), samples, n_samples, f"The data and {name}")]


def no_overlap(names: Mapping[str, pd.Index]) -> str:
    """The message for tables with no sample in common, with the likely cause if the names nearly match."""
    texts = [index.astype(str) for index in names.values()]
    length = min(int(np.median(index.str.len())) for index in texts)
    mends = {
        "differ in '.' for '-', as R makes them. Use check.names=FALSE there": lambda index: index.str.replace(
            r"^X(?=\d)", "", regex=True
        ).str.replace(r"[-_ ]", ".", regex=True),
        "differ in letter case. Make it the same": lambda index: index.str.lower(),
        f"differ in length. Cut them all to {length} characters": lambda index: index.str[:length],
    }
    hint = ""
    for cause, mend in mends.items():
        changed = [mend(index) for index in texts]
        if set.intersection(*map(set, changed)):
            alone = set.intersection(*(set(mend(index.astype(str))) for index in names.values()))
            hint = f" They {cause}{'' if alone else ', after making their punctuation and case the same'}."
            break
        texts = changed
    examples = "; ".join(f"{name} has {some(index[:2])}" for name, index in names.items())
    return f"The tables share no sample name: {examples}.{hint}"


def take_rows(table: Any, rows: np.ndarray) -> Any:
    """The rows at these positions, of any kind of table."""
    if isinstance(table, Table):
        return table.rows(rows)
    if isinstance(table, pd.DataFrame | pd.Series):
        return table.iloc[rows]
    return sparse.csr_array(table)[rows] if sparse.issparse(table) else np.asarray(table)[rows]


def shared_samples(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Each named table cut down to the samples that all of them have, in the order of the first."""
    names: dict[str, Any] = {name: sample_names(table) for name, table in tables.items()}
    for name, index in names.items():
        check_unique(index, "sample", name)
    shared, *others = names.values()
    for index in others:
        shared = shared[shared.isin(index)]
    if shared.empty:
        raise ValueError(no_overlap(names))
    return {
        name: table if names[name].equals(shared) else take_rows(table, names[name].get_indexer(shared))
        for name, table in tables.items()
    }


def annotate(annotations: Any, name: str, samples: pd.Index | None, n_samples: int) -> pd.DataFrame:
    """A table of annotations in the order of `samples`. With names, samples that it lacks are missing."""
    frame, names = pd.DataFrame(annotations).infer_objects(), sample_names(annotations)
    if names is None or samples is None or names.equals(samples):
        return frame.iloc[row_order(None, len(frame), None, n_samples, f"The samples and {name}")]
    check_unique(names, "sample", name)
    if not samples.isin(names).any():
        raise ValueError(no_overlap({"the data": samples, name: names}))
    return frame.reindex(samples)


def dense_frame(table: Any) -> pd.DataFrame:
    """A table that the reader gave, as a DataFrame."""
    return table.frame() if isinstance(table, Table) else table


def layer_table(adata: Any, layer: str | None) -> Table:
    """An AnnData's `X`, or one of its layers."""
    if layer is not None and layer not in adata.layers:
        raise ValueError(f"There is no layer {layer!r}; the layers are {some(adata.layers)}.")
    check_unique(adata.var_names, "feature", "The AnnData")
    return Table(
        as_table(adata.X if layer is None else adata.layers[layer], "The AnnData").values,
        adata.obs_names,
        adata.var_names,
    )


def labelled(values: np.ndarray, like: Any, name: Any = None) -> Any:
    """Per-sample results with the sample names of `like`, if it has any. `name` labels the column or columns."""
    samples = sample_names(like)
    if samples is None:
        return values
    return pd.Series(values, samples, name=name) if values.ndim == 1 else pd.DataFrame(values, samples, name)
