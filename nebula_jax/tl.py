"""Nebula in the manner of `scanpy.tl`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from ctxnet.cohort.annotated import HIGHLY_VARIABLE, chosen_features, keep_model, kept_model
from ctxnet.cohort.checks import check_present
from ctxnet.cohort.tables import Table, is_mudata, layer_table, row_order
from nebula_jax.estimators.nebula import Nebula
from nebula_jax.inputs.graph import Graph
from nebula_jax.inputs.likelihoods import COUNTS, infer_likelihood
from nebula_jax.inputs.priors import per_modality

if TYPE_CHECKING:
    from anndata import AnnData
    from mudata import MuData


def _depths(table: Table, name: str, cells: pd.Index) -> pd.Series | None:
    """Those of counts, from all their features."""
    if infer_likelihood(table, name, as_given=False) not in COUNTS or np.isnan(table.stored).any():
        return None
    totals = np.maximum(table.values.sum(1), 1)
    return pd.Series(totals / totals.mean(), table.samples).reindex(cells, fill_value=1)


def _as_ranked_genes(fitted: Nebula, modality: str, key: str, layer: str | None) -> dict[str, Any]:
    """In the form of `scanpy.tl.rank_genes_groups`: every feature, by its probability times its effect.

    Scanpy needs fold changes and raw p-values too. The fit has neither, so they are NaN.
    """
    effects, q_values = fitted.effects_[modality], fitted.fitted_.q_values
    scores, unknown = effects * fitted.selection_probs_[modality], effects * np.nan
    order = np.lexsort((-effects.to_numpy().T, -scores.to_numpy().T))
    tables = {"scores": scores, "logfoldchanges": unknown, "pvals": unknown}
    tables["pvals_adj"] = unknown if q_values is None else q_values[modality]
    columns = {name: np.take_along_axis(table.to_numpy().T, order, 1) for name, table in tables.items()}
    columns["names"] = np.array(scores.index, object)[order]
    clusters = list(map(str, scores.columns))
    params = {"groupby": key, "reference": "rest", "method": "nebula", "use_raw": False, "layer": layer}
    return {"params": params} | {
        name: np.rec.fromarrays(list(own), names=clusters) for name, own in columns.items()
    }


def nebula(
    data: AnnData | MuData,
    *,
    model: Nebula | None = None,
    graph: Graph | None = None,
    covariates: list[str] | None = None,
    layer: str | Mapping[str, str] | None = None,
    mask_var: str | ArrayLike | Mapping[str, str | ArrayLike | None] | None = HIGHLY_VARIABLE,
    key_added: str = "nebula",
    copy: bool = False,
) -> AnnData | MuData | None:
    """Cluster an AnnData or a MuData.

    With k for `key_added`, it writes the clusters to `obs["k"]`, their probabilities to `obsm["k"]`, the factors
    to `obsm["X_k"]` and the marker table to `uns["k"]`. Each modality gets the clusters too, its selection
    probabilities in `varm["k"]`, and `uns["k_markers"]` as the `key` for Scanpy's `pl.rank_genes_groups` plots.
    `tl.model` gives the estimator.

    Args:
        data: cells by features, in one modality or several.
        model: an estimator, of which a copy is fitted. By default `Nebula(random_state=0)`.
        graph: which features belong together, if that is known.
        covariates: names of columns of `obs` to adjust for.
        layer: to use instead of `X`; or a mapping from some modalities to theirs.
        mask_var: a boolean column of `var`, or flags, of the features to use; `None` for all. By default
            "highly_variable", where there is such a column. It may be a mapping too. Depths come from all.
        key_added: the name under which results are written. Default "nebula".
        copy: whether to write to a copy. Default `False`.

    Returns:
        The changed copy if `copy`, and otherwise `None`.
    """
    for column in covariates or []:
        check_present("obs", "column", column, data.obs.columns)
    data = data.copy() if copy else data
    parts: dict[str, Any] = dict(data.mod) if is_mudata(data) else {"data": data}  # type: ignore[union-attr]
    fitted = Nebula(random_state=0) if model is None else clone(model)
    layers = dict(zip(parts, per_modality(layer, "layer", list(parts), None)))
    masks = per_modality(mask_var, "mask_var", list(parts), None if mask_var is None else HIGHLY_VARIABLE)
    tables, depths = {}, {}
    for (name, part), mask in zip(parts.items(), masks):
        whole = layer_table(part, layers[name])
        tables[name] = whole.columns(chosen_features(part, mask))
        if tables[name] is not whole and (found := _depths(whole, name, data.obs_names)) is not None:
            depths[name] = found
    given: Any = {"covariates": data.obs[covariates] if covariates else None, "size_factors": depths or None}
    fitted.fit(tables, graph=graph, **given)
    order = row_order(fitted.samples_, len(fitted.labels_), data.obs_names, data.n_obs, "obs and the modalities")
    clusters = [str(cluster) for cluster in range(fitted.n_clusters_)]
    data.obs[key_added] = pd.Categorical.from_codes(np.asarray(fitted.labels_)[order], clusters)
    data.obsm[key_added] = np.asarray(fitted.responsibilities_)[order].copy()
    data.uns[key_added] = fitted.markers()
    if (factors := fitted.factors(tables, **given)).size:
        data.obsm[f"X_{key_added}"] = factors.to_numpy()[order]
    for name, part in parts.items():
        if part is not data:
            part.obs[key_added] = data.obs[key_added].reindex(part.obs_names)
        part.varm[key_added] = fitted.selection_probs_[name].reindex(part.var_names).to_numpy()
        part.uns[f"{key_added}_markers"] = _as_ranked_genes(fitted, name, key_added, layers[name])
    keep_model(data, key_added, fitted)
    return data if copy else None


def model(data: AnnData | MuData, key: str = "nebula", types: Iterable[Callable] = ()) -> Nebula:
    """The estimator that was fitted to these data, also after they were written and read again.

    Args:
        data: with results under `key`.
        key: the `key_added` of that fit. Default "nebula".
        types: any classes and functions of your own that it uses, as for `load`.

    Returns:
        The fitted estimator.
    """
    return kept_model(data, key, "nebula_jax", types)
