"""What both methods' Scanpy-style functions do with an AnnData."""

from __future__ import annotations

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ctxnet.cohort.checks import check_present
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.estimators import Estimator
from ctxnet.cohort.storage.model_files import load_model

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from anndata import AnnData

HIGHLY_VARIABLE = "highly_variable"


def chosen_features(adata: AnnData, mask_var: str | ArrayLike | None) -> np.ndarray:
    """The positions of the features to use. As in Scanpy, the default column need not be there."""
    if isinstance(mask_var, str):
        if mask_var == HIGHLY_VARIABLE and mask_var not in adata.var:
            return np.arange(adata.n_vars)
        check_present("var", "column", mask_var, adata.var.columns)
        mask_var = adata.var[mask_var]
    mask = np.ones(adata.n_vars, bool) if mask_var is None else np.asarray(mask_var)
    if mask.dtype != bool or mask.shape != (adata.n_vars,) or not mask.any():
        raise InputError(f"mask_var needs a true or false for each of the {adata.n_vars:,} features, some true.")
    return np.flatnonzero(mask)


def keep_model(data: Any, key: str, model: Estimator) -> None:
    """As the bytes of its file, which an .h5ad can hold."""
    data.uns.pop(f"{key}_model", None)
    with TemporaryDirectory() as folder:
        try:
            model.save(Path(folder, "model.zip"))
        except InputError as error:
            warnings.warn(f"The model is not kept in uns: {error}", stacklevel=3)
        else:
            data.uns[f"{key}_model"] = np.fromfile(Path(folder, "model.zip"), np.uint8)


def kept_model(data: Any, key: str, package: str, types: Iterable[Callable]) -> Any:
    """The inverse of `keep_model`."""
    check_present("uns", "entry", f"{key}_model", data.uns)
    with TemporaryDirectory() as folder:
        np.asarray(data.uns[f"{key}_model"], np.uint8).tofile(Path(folder, "model.zip"))
        return load_model(Path(folder, "model.zip"), package, types)
