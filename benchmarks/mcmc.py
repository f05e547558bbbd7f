"""The Gibbs sampler beside VB, NumPyro's generic sampler and the R package."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs
from numpyro.infer.util import log_density
from sklearn.metrics import adjusted_rand_score

from benchmarks.nebula_speed import NEVER, published
from benchmarks.peers import r_nebula
from benchmarks.report import data_folder, median_seconds, run_parts, show, timed
from benchmarks.subtypes import cohorts, show_with_mean
from ctxnet.cohort import simulated
from experiments import data as real
from nebula_jax import Graph, Nebula, core
from nebula_jax.core import gibbs, vb
from nebula_jax.statistics.draws import diagnose

AGREED = 1.1
STRETCHES = 5
QUANTITIES = ("log_likelihood", "n_selected")


def sweeps() -> None:
    tables = simulated.timing_cohort(1000, 10_000)[0]
    first, data, prior = published(tables)
    fitted = vb.run(first, data, prior, NEVER, 10)
    target = gibbs.Target(fitted.families, tuple(data), prior, jnp.asarray(tables["continuous"][:, :5]))
    chain = gibbs.Chain(gibbs.init(jax.random.key(0), fitted), jax.random.key(1))
    row = {
        "sweep s": median_seconds(gibbs.run, chain, target, 20) / 20,
        "first VB iteration s": median_seconds(vb.run, first, data, prior, NEVER, 1),
        "settled VB iteration s": median_seconds(vb.run, fitted, data, prior, NEVER, 20) / 20,
    }
    show("The published model at 1,000 x 10,000:", pd.Series(row))


def _against_generic(n: int, p: int) -> None:
    h, rng = 4, np.random.default_rng(0)
    values = rng.random((n, p)) < np.where(np.arange(p) // 6 == rng.integers(3, size=(n, 1)), 0.95, 0.4)
    families, rows = (core.Bernoulli(),), (core.Observations.complete(values),)
    prior, data = core.Prior(1.0, core.Ising.independent(jnp.ones(p))), (families[0].prepare(rows[0]),)

    def same_model() -> None:
        """The generic sampler needs sites that it can enumerate. They carry no density of their own."""
        kinds = {
            "sticks": dist.Normal().expand([h - 1]),
            "assignments": dist.Categorical(jnp.ones(h) / h).expand([n]),
            "selected": dist.Bernoulli(0.5).expand([h, p]),
            "0/parameters": dist.Uniform().expand([h, p]),
        }
        sites = {name: numpyro.sample(name, kind.mask(False)) for name, kind in kinds.items()}
        with numpyro.handlers.block():
            density = log_density(core.model, (families, rows, prior, h), {}, sites)[0]
        numpyro.factor("density", density)

    @jax.vmap
    def summaries(sites: dict[str, jax.Array]) -> dict[str, jax.Array]:
        state = gibbs.from_sites(sites, 1)
        joint = jax.nn.logsumexp(gibbs.log_joint(state, families, data)[0], axis=1).sum()
        return {"log_likelihood": joint, "n_selected": state.selected.sum(1)[state.assignments].mean()}

    def rates(advance: Callable[[Any], tuple[Any, Any]], state: Any, describe: Callable[[Any], dict]) -> pd.Series:
        """Medians over stretches of one chain, after one that compiles. A single stretch's rate is noisy."""
        rows = []
        for _ in range(1 + STRETCHES):
            seconds, (state, draws) = timed(advance, state)
            found = pd.DataFrame({name: diagnose(np.asarray(describe(draws)[name])[None]) for name in QUANTITIES})
            rows.append({**found.loc["mean"], "seconds": seconds, "ESS/s": found.loc["ess"].min() / seconds})
        return pd.DataFrame(rows[1:]).median()

    theirs = MCMC(DiscreteHMCGibbs(NUTS(same_model)), num_warmup=300, num_samples=1000, progress_bar=False)
    theirs.run(jax.random.key(0))
    advance = jax.jit(
        lambda state: jax.lax.scan(
            lambda old, _: (new := theirs.sampler.sample(old, (), {}), new.z), state, length=1000
        )
    )
    constrain = jax.vmap(theirs.sampler.postprocess_fn((), {}))
    table = {"DiscreteHMCGibbs": rates(advance, theirs.last_state, lambda draws: summaries(constrain(draws)))}

    fitted = vb.fit(families, rows, prior, jnp.asarray(rng.dirichlet(np.ones(h), n), float))
    target = gibbs.Target(families, data, prior, rows[0].values)
    first = gibbs.Chain(gibbs.init(jax.random.key(0), fitted), jax.random.key(1))
    table["ours"] = rates(lambda chain: gibbs.run(chain, target, 10_000)[:2], first, gibbs.Draw._asdict)
    show(f"{n} samples by {p} binary features, compiled:", pd.DataFrame(table).T)


def generic() -> None:
    _against_generic(60, 30)
    _against_generic(150, 60)


def _chains(
    data: dict[str, pd.DataFrame], labels: pd.Series | None, graph: Graph | None = None
) -> dict[str, float]:
    row = {}
    for start in ("vb", "dispersed"):
        seconds, model = timed(Nebula(method="gibbs", chain_start=start, random_state=0).fit, data, graph=graph)
        by_vb = model.partitions_.loc[:, model.levels_["chosen"]].squeeze()
        known = by_vb if labels is None else labels
        row |= {
            f"R-hat, {start}": model.diagnostics_["r_hat"].max(),
            f"ARI, {start}": adjusted_rand_score(known, model.labels_),
            f"cold seconds, {start}": seconds,
        }
    return row | {"ARI of VB": adjusted_rand_score(known, by_vb)}


def real_cohorts() -> None:
    rows = {}
    for name, cohort in cohorts().items():
        rows[name] = _chains(cohort.prepared, cohort.labels)
    show_with_mean("Four default chains from each kind of start:", rows)
    show(f"Cohorts with every R-hat at most {AGREED}:", pd.DataFrame(rows).T.filter(like="R-hat").le(AGREED).sum())


def colon() -> None:
    if not (folder := data_folder()):
        return
    data, _, graph = real.tcga_colon(folder)
    show("Four default chains on tcga_colon; ARIs are with VB:", pd.Series(_chains(data, None, graph)))
    seconds, model = timed(Nebula.paper(method="gibbs", random_state=0).fit, data, graph=graph)
    show(f"Four chains of the published model, in {seconds:.0f} s:", model.diagnostics_)
    if peer := r_nebula([table.to_numpy() for table in data.values()], 10, real.colon_edges(folder)):
        print(f"One VB fit of the R package: {peer['seconds']:.0f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(__doc__, sweeps, generic, real_cohorts, colon)
