"""What is fitted: how tables are read, the prior, and the data on the device."""

import math

import jax
import numpy as np

from ctxnet.cohort.checks import check_between, some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.jobs.execution import Execution
from nebula_jax.core import Family, Prior, vb
from nebula_jax.fitting.constants import Constants
from nebula_jax.fitting.embedding import View
from nebula_jax.fitting.padding import NEVER_SELECTED, Padding
from nebula_jax.fitting.problem import Problem, prepare_modality
from nebula_jax.fitting.records import InputLayout
from nebula_jax.fitting.settings import Settings, searches
from nebula_jax.inputs.cohort import Inputs
from nebula_jax.inputs.graph import Features, Graph
from nebula_jax.inputs.likelihoods import default_family
from nebula_jax.inputs.modalities import Modality
from nebula_jax.inputs.priors import drivers, ising_prior, per_modality, sparsities

_DISFAVOURED = 10  # features whose eta exceeds the lowest by more than this do not shape the factors
_FEATURES_WITHOUT_SURCHARGE = 1000
# The published fit takes selection to its fixed point in every iteration. A fit of every level cannot afford to.
_PUBLISHED_ISING_SWEEPS = 100
_ISING_SWEEPS = 3


def _chosen_likelihoods(inputs: Inputs, settings: Settings) -> list[str | Family | None]:
    return per_modality(settings.likelihoods, "likelihoods", list(inputs.tables), None)


def lay_out(inputs: Inputs, graph: Graph, settings: Settings, execution: Execution) -> InputLayout:
    """Learn how to read each modality, and lay the graph over their features."""
    if inputs.covariates is not None and settings.null == "fixed":
        raise InputError('Covariates act through the null, so they need null="fitted".')
    modalities = [
        Modality.fit(name, table, likelihood, as_given=settings.null == "fixed")
        for (name, table), likelihood in zip(inputs.tables.items(), _chosen_likelihoods(inputs, settings))
    ]
    if inputs.n < 2:
        raise InputError(f"Clustering needs at least 2 samples; got {inputs.n} sample.")
    if (settings.n_clusters or 0) > inputs.n:
        raise InputError(f"n_clusters={settings.n_clusters} needs as many samples; got {inputs.n}.")
    if len(empty := inputs.empty_samples()):
        raise InputError(f"No modality has a value for the samples {some(empty)}. Drop them.")
    features = Features({modality.name: modality.features for modality in modalities})
    layout = InputLayout(modalities, inputs.fit_design(), graph, graph.memberships(features))

    n_factors = min(settings.max_factors, layout.n_features)
    most_clusters = max(settings.max_clusters, settings.n_clusters or 0)
    for_data = 2 * sum(inputs.stored_entries(name, dense=execution.mesh is not None) for name in inputs.tables)
    for_clusters = most_clusters * (30 * layout.n_features + inputs.n * (8 + n_factors))
    n_bytes = np.dtype(settings.dtype).itemsize * (for_data + for_clusters)
    execution.check_memory(n_bytes, "This fit", "Keep fewer features, or lower max_clusters.")
    return layout


def _surcharge(modality: Modality, settings: Settings) -> float:
    """What a shift beyond the factors costs more than a marker.

    A cluster has a few such shifts however many features there are. A prior that expected them in a fixed share of
    features would charge every cluster for their absence, and so prefer one cluster on wide data.
    """
    has_factors = modality.likelihood in ("gaussian", "counts") and settings.max_factors > 0
    return max(0.0, math.log(len(modality.features) / _FEATURES_WITHOUT_SURCHARGE)) * has_factors


def _sparsities(layout: InputLayout, settings: Settings, for_markers: bool) -> np.ndarray:
    """(P,) eta. Any feature may be a marker, but the model never selects one that has no say in the clusters."""
    etas = sparsities(settings.sparsity, settings.feature_sparsity, layout.features, layout.graph.gene_sets)
    if for_markers:
        return etas
    deciding = drivers(list(layout.features.names), settings.cluster_by)
    silent = [
        np.full(len(modality.features), modality.name not in deciding)
        | (modality.linked is not None and modality.linked)
        for modality in layout.modalities
    ]
    surcharges = [_surcharge(modality, settings) for modality in layout.modalities]
    return np.where(
        np.concatenate(silent), NEVER_SELECTED, etas + np.array(surcharges)[layout.features.modalities]
    )


def prior_of(layout: InputLayout, settings: Settings, for_markers: bool = False) -> Prior:
    """As NumPy arrays."""
    check_between("concentration", settings.concentration)
    etas = _sparsities(layout, settings, for_markers)
    ising = ising_prior(
        etas, settings.smoothness, layout.memberships, list(layout.features.names), settings.scale_by_degree
    )

    def in_precision(leaf: np.ndarray | float) -> np.ndarray:
        return np.asarray(leaf, np.int32 if np.asarray(leaf).dtype == np.int32 else settings.dtype)

    return jax.tree.map(in_precision, Prior(settings.concentration, ising))


def favoured_features(layout: InputLayout, settings: Settings) -> dict[str, np.ndarray]:
    """By modality, (p,) flags of the features that shape the factors. A modality without any is left out."""
    etas = _sparsities(layout, settings, for_markers=True)
    has_say = _sparsities(layout, settings, for_markers=False) < NEVER_SELECTED
    favoured = has_say & (etas <= etas[has_say].min() + _DISFAVOURED)
    masks = {
        modality.name: favoured[layout.features.modalities == k] for k, modality in enumerate(layout.modalities)
    }
    return {name: mask for name, mask in masks.items() if mask.any()}


def _padding(inputs: Inputs, layout: InputLayout, settings: Settings, execution: Execution) -> Padding:
    """Chains would draw other numbers in other shapes, and a user's family may hold arrays of the true ones."""
    has_own_family = any(isinstance(chosen, Family) for chosen in _chosen_likelihoods(inputs, settings))
    is_wanted = searches(settings) and settings.method == "vb" and not (settings.factorized or has_own_family)
    widths = tuple(len(modality.features) for modality in layout.modalities)
    return Padding.of(inputs.n, widths, execution.mesh, is_wanted and settings.null == "fitted")


def set_up(
    inputs: Inputs,
    layout: InputLayout,
    settings: Settings,
    groups: np.ndarray,
    execution: Execution,
    constants: Constants,
) -> tuple[Problem, dict[str, View]]:
    """The data on the device, and each modality's scores.

    Covariates' effects are measured within the (n, G) `groups`.
    Modalities go one at a time, so that raw values can be freed.
    """
    masks = favoured_features(layout, settings)
    embed = searches(settings) or settings.method == "gibbs" or settings.cluster_by is not None
    parts = []
    padding = _padding(inputs, layout, settings, execution)
    for number, (modality, family) in enumerate(zip(layout.modalities, _chosen_likelihoods(inputs, settings))):
        if not isinstance(family, Family):
            n_categories = 0 if modality.categories is None else len(modality.categories)
            family = default_family(
                modality.likelihood, n_categories, settings.max_factors, layout.design is not None
            )
        shape = padding.padded_n, padding.padded_widths[number]
        observations = inputs.observations(modality, layout.design, settings.dtype, shape, execution.mesh)
        features, mask = padding.features(number), masks.get(modality.name)
        parts.append(
            prepare_modality(
                family, observations, features, mask, groups, settings.null == "fitted", embed, constants
            )
        )
        del observations

    families, data, residuals, views = zip(*parts)
    own_markers = settings.null == "fitted" or any(family.has_factors for family in families)
    stopping = vb.Settings(
        tolerance=settings.tol,
        least_gain=-np.inf if settings.elbo_tol is None else settings.elbo_tol * inputs.n,
        max_sweeps=_PUBLISHED_ISING_SWEEPS if settings.factorized else _ISING_SWEEPS,
        keep_empty=searches(settings),
    )
    problem = Problem(
        families=families,
        data=data,
        prior=prior_of(layout, settings),
        settings=stopping,
        max_clusters=settings.max_clusters,
        max_iterations=settings.max_iter,
        factorized=settings.factorized,
        residuals=residuals if own_markers else None,
        padding=padding,
        mesh=execution.mesh,
    )
    return problem, dict(zip(layout.features.names, views))
