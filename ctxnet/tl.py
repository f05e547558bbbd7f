"""Network models in the manner of `scanpy.tl`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import clone

from ctxnet.cohort.annotated import HIGHLY_VARIABLE, chosen_features, keep_model, kept_model
from ctxnet.cohort.checks import some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.page.parts import is_grouping
from ctxnet.cohort.tables import layer_table
from ctxnet.cohort.tables.design import as_text
from ctxnet.estimators.contextualized import ContextualizedMarkovNetworks
from ctxnet.estimators.interface import NetworkEstimator

if TYPE_CHECKING:
    from anndata import AnnData


def _among_all(network: pd.DataFrame, genes: np.ndarray, p: int) -> np.ndarray | sparse.csr_array:
    """(p, p), and sparse if only some genes have edges."""
    if len(genes) == p:
        return network.to_numpy()
    some_genes = sparse.coo_array(network.to_numpy())
    return sparse.csr_array((some_genes.data, (genes[some_genes.row], genes[some_genes.col])), (p, p))


def networks(
    adata: AnnData,
    context: list[str],
    *,
    model: NetworkEstimator | None = None,
    groupby: str | None = None,
    layer: str | None = None,
    mask_var: str | ArrayLike | None = HIGHLY_VARIABLE,
    size_factors: str | None = None,
    key_added: str = "ctxnet",
    copy: bool = False,
) -> AnnData | None:
    """Fit a network for each cell of an AnnData.

    With k for `key_added`, it writes the embedding to `obsm["X_k"]`, each cell's error to `obs["k_mse"]`,
    the mean network to `varp["k"]`, and each group's to `varp["k_GROUP"]`. `uns["k"]` lists the groups and
    their keys, and `tl.model` gives the estimator.

    Args:
        adata: cells by genes.
        context: names of columns of `adata.obs`.
        model: an estimator, of which a copy is fitted. By default `ContextualizedMarkovNetworks(random_state=0)`.
        groupby: the column of `obs` whose groups get a network each. By default the first categorical context.
        layer: to use instead of `X`.
        mask_var: a boolean column of `var`, or flags, of the features to use; `None` for all. By default
            "highly_variable", where there is such a column.
        size_factors: the column of `adata.obs` with each cell's depth, if the values are raw counts.
        key_added: the name under which results are written. Default "ctxnet".
        copy: whether to write to a copy. Default `False`.

    Returns:
        The changed copy if `copy`, and otherwise `None`.
    """
    if absent := [name for name in [*context, *filter(None, [size_factors, groupby])] if name not in adata.obs]:
        raise InputError(f"context, groupby or size_factors names {some(absent)}, which adata.obs lacks.")
    C = pd.DataFrame(adata.obs[context])
    genes = chosen_features(adata, mask_var)
    X = layer_table(adata, layer).columns(genes)
    fitted = ContextualizedMarkovNetworks(random_state=0) if model is None else clone(model)
    depths = {} if size_factors is None else {"size_factors": adata.obs[size_factors]}
    fitted.fit(C, X, **depths)
    adata = adata.copy() if copy else adata
    adata.obsm[f"X_{key_added}"] = np.asarray(fitted.transform(C))
    adata.obs[f"{key_added}_mse"] = np.asarray(fitted.measure_mses(C, X, **depths))
    adata.varp[key_added] = _among_all(fitted.mean_network(C), genes, adata.n_vars)
    for key in adata.uns.pop(key_added, {}).get("keys", []):
        adata.varp.pop(key, None)
    if groupby := groupby or next((name for name in context if is_grouping(C[name])), None):
        groups = {str(name): rows for name, rows in C.groupby(as_text(adata.obs[groupby]).to_numpy())}
        keys = [f"{key_added}_{name.replace('/', '\N{DIVISION SLASH}')}" for name in groups]  # HDF5 forbids "/"
        for key, rows in zip(keys, groups.values()):
            adata.varp[key] = _among_all(fitted.mean_network(rows), genes, adata.n_vars)
        adata.uns[key_added] = {"groupby": groupby, "groups": list(groups), "keys": keys}
    keep_model(adata, key_added, fitted)
    return adata if copy else None


def model(data: AnnData, key: str = "ctxnet", types: Iterable[Callable] = ()) -> NetworkEstimator:
    """The estimator that was fitted to these data, also after they were written and read again.

    Args:
        data: with results under `key`.
        key: the `key_added` of that fit. Default "ctxnet".
        types: any classes and functions of your own that it uses, as for `load`.

    Returns:
        The fitted estimator.
    """
    return kept_model(data, key, "ctxnet", types)
