"""Network models in the manner of `scanpy.tl`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import clone

from ctxnet.cohort.checks import some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.tables import layer_table
from ctxnet.estimators.contextualized import ContextualizedMarkovNetworks
from ctxnet.estimators.interface import NetworkEstimator

if TYPE_CHECKING:
    from anndata import AnnData


def networks(
    adata: AnnData,
    context: list[str],
    *,
    model: NetworkEstimator | None = None,
    layer: str | None = None,
    size_factors: str | None = None,
    key_added: str = "ctxnet",
    copy: bool = False,
) -> AnnData | None:
    """Fit a network for each cell of an AnnData.

    Writes the networks' embedding to `obsm["X_" + key_added]`, each cell's error to `obs[key_added + "_mse"]`
    and the mean network to `varp[key_added]`.

    Args:
        adata: cells by genes.
        context: names of columns of `adata.obs`.
        model: an estimator, of which a copy is fitted. By default `ContextualizedMarkovNetworks(random_state=0)`.
        layer: to use instead of `X`.
        size_factors: the column of `adata.obs` with each cell's depth, if the values are raw counts.
        key_added: the name under which results are written. Default "ctxnet".
        copy: whether to write to a copy. Default `False`.

    Returns:
        The changed copy if `copy`, and otherwise `None`.
    """
    if absent := [name for name in [*context, *filter(None, [size_factors])] if name not in adata.obs]:
        raise InputError(f"context or size_factors names {some(absent)}, which adata.obs lacks.")
    C = adata.obs[context]
    X = layer_table(adata, layer)
    fitted = ContextualizedMarkovNetworks(random_state=0) if model is None else clone(model)
    depths = {} if size_factors is None else {"size_factors": adata.obs[size_factors]}
    fitted.fit(C, X, **depths)
    adata = adata.copy() if copy else adata
    adata.obsm[f"X_{key_added}"] = np.asarray(fitted.transform(C))
    adata.obs[f"{key_added}_mse"] = np.asarray(fitted.measure_mses(C, X, **depths))
    adata.varp[key_added] = fitted.mean_network(C).to_numpy()
    return adata if copy else None
