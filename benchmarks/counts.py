"""Networks behind raw counts, beside CS-CORE's estimator and the correlations of log-normalised counts."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

import ctxnet
from benchmarks.report import data_folder, run_parts, show
from ctxnet.cohort.simulated import latent_count_cohort, network_error
from ctxnet.statistics.covariance import standard_form
from experiments import data as real

N_GENES = 60


def cs_core(counts: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """The estimator of Su et al. 2023, with weights from the genes' median dispersion. This is not their code."""
    sizes = depths[:, None]
    levels, dispersion = counts.sum(0) / sizes.sum(), 0.0
    for _ in range(10):
        precisions = 1 / (sizes * levels + dispersion * (sizes * levels) ** 2 + 1e-12)
        levels = np.sum(precisions * sizes * counts, axis=0) / np.sum(precisions * sizes**2, axis=0)
        residuals, weights = counts - sizes * levels, precisions * sizes**2
        variances = np.sum(precisions * weights * (residuals**2 - sizes * levels), axis=0) / np.sum(
            weights**2, axis=0
        )
        dispersion = max(np.nanmedian(variances / levels**2), 0)
    scores = precisions * sizes * residuals
    covariances = scores.T @ scores / (weights.T @ weights)
    return np.nan_to_num(covariances / np.outer(np.sqrt(variances), np.sqrt(variances))).clip(-1, 1)


def _logged(counts: np.ndarray, depths: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.corrcoef(np.log1p(counts / depths[:, None] * np.median(depths)).T))


def _by_type(types: np.ndarray, counts: np.ndarray, depths: np.ndarray) -> dict[str, np.ndarray]:
    """Each method's (types, p, p) correlations."""
    model = ctxnet.ContextualizedCorrelationNetworks(random_state=0).fit(types, counts, size_factors=depths)
    peers: dict[str, Callable] = {"CS-CORE": cs_core, "log-normalised": _logged}
    return {"ctxnet": model.predict_correlation(np.unique(types))} | {
        name: np.array([peer(counts[types == own], depths[types == own]) for own in np.unique(types)])
        for name, peer in peers.items()
    }


def simulation(n_cohorts: int = 3) -> None:
    rows = []
    for seed in range(n_cohorts):
        kinds, counts, depths, truth = latent_count_cohort(seed=seed)
        types = kinds.astype(str)
        found = _by_type(types, counts, depths)
        partial = standard_form(np.linalg.inv(truth), is_covariance=False)[0]
        markov = ctxnet.ContextualizedMarkovNetworks(random_state=0).fit(types, counts, size_factors=depths)
        errors = {name: network_error(own, truth) for name, own in found.items()}
        rows.append(
            errors
            | {"ctxnet, Markov": network_error(markov.predict_partial_correlations(np.unique(types)), partial)}
        )
    show("network_error on latent_count_cohort:", pd.DataFrame(rows).agg(["mean", "max"]))


def independent() -> None:
    """Each gene's shares are shuffled within a type, and counts are drawn from them at each cell's own depth."""
    if not (folder := data_folder()):
        return
    blood = real.counts(folder / "pbmc_facs" / "pbmc_facs.h5ad")
    context, kang = (
        real.table(folder / "network_cohorts" / "kang_ifn", part) for part in ("context", "expression")
    )
    cohorts = {
        "pbmc_facs": (
            real.table(folder / "pbmc_facs", "labels").loc[blood.index, "cell_type"],
            blood,
            blood.sum(axis=1),
        ),
        "kang_ifn": (context["condition"], kang, context["total_count"]),
    }
    rng, rows = np.random.default_rng(0), {}
    for name, (types, counts, depths) in cohorts.items():
        shares = counts.div(depths, axis=0)
        shares = shares[shares.mean().nlargest(10 * N_GENES).index[::10]]
        shuffled = shares.groupby(types).transform(lambda gene: rng.permutation(gene.to_numpy()))
        arguments = types.to_numpy(str), rng.poisson(shuffled.mul(depths, axis=0)), depths.to_numpy(float)
        for method, found in _by_type(*arguments).items():
            edges = found[:, *np.triu_indices(N_GENES, 1)]
            rows[name, method] = {"root mean square": np.sqrt(np.mean(edges**2)), "largest": np.abs(edges).max()}
        test = ctxnet.rewiring_test(*arguments[:2], size_factors=arguments[2], random_state=0)
        rows[name, "ctxnet"] |= {"rewiring p": test.p_value, "rewired edges": (test.edges["q_value"] < 0.1).sum()}
    show("Correlations among independent genes:", pd.DataFrame(rows).T)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(__doc__, simulation, independent)
