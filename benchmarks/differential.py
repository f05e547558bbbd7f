"""False discoveries, power and speed of the tests of one variable, beside Fisher's z test as DGCA computes it."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special, stats

import ctxnet
from benchmarks.report import data_folder, in_new_process, peak_gigabytes, run_parts, show, timed
from ctxnet.cohort.simulated import N_TRAIN, confounded_cohort, network_cohort
from experiments import data as real

RATE = 0.1
type Pairs = set[tuple[str, str]]


def by_fisher(X: pd.DataFrame, flags: pd.Series) -> pd.DataFrame:
    """The discoveries of Fisher's test, from two correlation matrices."""
    sides, p = [own.to_numpy(np.float32) for _, own in X.groupby(flags)], X.shape[1]
    z = np.subtract(*(np.arctanh(np.corrcoef(own.T, dtype=np.float32).clip(-0.999, 0.999)) for own in sides))
    z = np.triu(np.abs(z), 1) / sum(1 / (len(own) - 3) for own in sides) ** 0.5
    sources, targets = np.nonzero(z > 3 - (p < 500) * 3)
    p_values = special.erfc(z[sources, targets].astype(float) / 2**0.5)
    q_values = stats.false_discovery_control(p_values) * p * (p - 1) / 2 / len(p_values)
    return pd.DataFrame({"source": X.columns[sources], "target": X.columns[targets], "q_value": q_values})


def _scores(name: str, table: pd.DataFrame, changed: Pairs) -> dict[str, float]:
    kept = table[table["q_value"] <= RATE]
    found = set(zip(kept["source"], kept["target"]))
    return {f"{name} true": len(found & changed), f"{name} false share": len(found - changed) / max(len(found), 1)}


def _both(C: pd.DataFrame, X: pd.DataFrame, changed: Pairs, adjust_for: str | None) -> dict[str, float]:
    ours = ctxnet.differential_edges(C, X, "mutant", adjust_for, "marginal")
    return _scores("ours", ours, changed) | _scores("Fisher", by_fisher(X.fillna(X.mean()), C["mutant"]), changed)


def simulated(n_draws: int = 20) -> None:
    designs = {
        "confounded": {},
        "and heavy tails": {"tails": 3},
        "and a mutation in 3%": {"tails": 3, "share": 0.03, "change": 0.9},
    }
    rows = {}
    for name, design in designs.items():
        cohorts = (confounded_cohort(1000, 2000, seed, n_changed=100, **design) for seed in range(n_draws))
        rows[name] = pd.DataFrame([_both(*cohort, "tissue") for cohort in cohorts]).mean()
    show(f"Of 2 million edges 100 change; discoveries at q = {RATE}, {n_draws} draws:", pd.DataFrame(rows).T)


def power(n_draws: int = 40) -> None:
    rows = {}
    for n, share, change in (
        (60, 0.5, 0.75),
        (100, 0.5, 0.6),
        (200, 0.5, 0.45),
        (400, 0.5, 0.33),
        (2000, 0.5, 0.16),
        (1000, 0.03, 0.6),
    ):
        design = {"n_changed": 50, "share": share, "change": change, "confounding": 0}
        cohorts = (confounded_cohort(n, 100, seed, **design) for seed in range(n_draws))
        rows[f"{n} samples, {share:.0%} mutant"] = pd.DataFrame(
            [_both(*cohort, None) for cohort in cohorts]
        ).mean()
    table = pd.DataFrame(rows).T
    show(
        "Two Gaussian groups; 50 of 4,950 edges change:",
        table.assign(ratio=table["ours true"] / table["Fisher true"]),
    )


def _shuffled(n_draws: int) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Real tables of 1,000 tumours, with TP53 or a mutation in a tenth of its carriers shuffled within tissue."""
    rng = np.random.default_rng(0)
    for table in ("protein_rppa", "expression_zscores") if (folder := data_folder()) else ():
        C, X = real.mutations_and(folder, table)
        for name, share in (("TP53", 1), ("3%", 0.08)):
            for _ in range(n_draws):
                rows = rng.permutation(len(C))[:1000]
                mutant = C["TP53"].iloc[rows] * (rng.random(1000) < share)
                mutant = mutant.groupby(C["cancer_type"]).transform(rng.permutation)
                yield f"{table}, {name}", C.iloc[rows].assign(mutant=mutant), X.iloc[rows]


def shuffled(n_draws: int = 40) -> None:
    rows = [{"table": name} | _both(C, X, set(), "cancer_type") for name, C, X in _shuffled(n_draws)]
    if rows:
        shares = pd.DataFrame(rows).groupby("table").mean().filter(like="false")
        show(f"Shuffles, of {n_draws}, with any discovery at q = {RATE}:", shares)


def _sets(genes: pd.Index) -> dict[str, pd.Index]:
    return {str(start): genes[start : start + 10] for start in range(0, len(genes), 10)}


def _rewired(seed: int) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """In mutants, ten genes gain a weak programme of their own; or they lose part of their edges to 20 others."""
    C, X, _ = confounded_cohort(1000, 100, seed, n_changed=0, tails=5)
    rng, is_mutant = np.random.default_rng(seed), C[["mutant"]].to_numpy() == 1
    yield "sets", C, X.assign(**(X.iloc[:, :10] + 0.7 * is_mutant * rng.normal(size=(1000, 1))))
    strata = [C["tissue"], C["mutant"]]
    X.iloc[:, :30] = X.iloc[C.index.to_series().groupby(strata).transform(rng.permutation), :30].to_numpy()
    first = X.iloc[:, :10]
    apart = first.groupby(strata).transform(rng.permutation)
    yield "genes", C, X.assign(**first.mask(is_mutant & (rng.random(first.shape) < 0.7), apart))


def genes(n_draws: int = 20) -> None:
    rows = []
    for seed in range(n_draws):
        for unit, C, X in _rewired(seed):
            sets = _sets(X.columns) if unit == "sets" else None
            table = ctxnet.differential_genes(C, X, "mutant", "tissue", "marginal", gene_sets=sets)
            is_moved, is_found = table.index.isin(["0", *X.columns[:10]]), table["q_value"] <= RATE
            is_null = ~table.index.isin(["0", *X.columns[:30]])
            rows.append(
                {
                    "unit": unit,
                    "found": is_found[is_moved].mean(),
                    "false share": is_found[is_null].sum() / max(is_found.sum(), 1),
                }
            )
    show(f"Ten of 100 genes are rewired, at q = {RATE}:", pd.DataFrame(rows).groupby("unit").mean())
    nulls = []
    for name, C, X in _shuffled(n_draws // 2):
        some = X.iloc[:, :100]
        for unit, sets in (("sets", _sets(some.columns)), ("genes", None)):
            table = ctxnet.differential_genes(C, some, "mutant", "cancer_type", "marginal", gene_sets=sets)
            rates = {"p under 0.05": (table["p_value"] < 0.05).mean(), "any": table["q_value"].min() <= RATE}
            nulls.append({"table": name, "unit": unit} | rates)
    if nulls:
        show("Shuffled within tissue:", pd.DataFrame(nulls).groupby(["unit", "table"]).mean())


def _at_scale(work: str, p: int) -> dict[str, float]:
    C, X, changed = confounded_cohort(1000, p, n_changed=100, change=0.6)
    if work == "X.T @ X":
        x = X.to_numpy(np.float32)
        seconds, row = timed(np.matmul, x.T, x)[0], {}
    elif work == "Fisher":
        seconds, table = timed(by_fisher, X, C["mutant"])
        row = _scores("", table, changed)
    else:
        seconds, table = timed(ctxnet.differential_edges, C, X, "mutant", "tissue", work)
        row = _scores("", table, changed)
    return {"seconds": seconds, "peak GB": peak_gigabytes()} | row


def speed() -> None:
    jobs = [("X.T @ X", 20_000), ("marginal", 20_000), ("Fisher", 20_000), ("marginal", 2000), ("partial", 2000)]
    rows = {f"{work}, {p:,} genes": in_new_process(_at_scale, work, p) for work, p in jobs}
    show("1,000 samples, of which 100 edges change:", pd.DataFrame(rows).T)


def patients() -> None:
    context, expression, *_ = network_cohort()
    cohorts = {"network_cohort": (context, expression, np.arange(len(context)) < N_TRAIN)}
    if folder := data_folder():
        cohorts["tcga_networks"] = real.tcga_networks(folder)
    rows, rng = {}, np.random.default_rng(0)
    for name, (C, X, train) in cohorts.items():
        model = ctxnet.ContextualizedMarkovNetworks(random_state=0).fit(C[train], X[train])
        means, x = model.sample_networks(C[~train]).means, np.array(X[~train])
        residuals, kinds = x - means, np.arange(len(x)) // 40
        residuals[kinds == 0] *= rng.choice([-1, 1], (40, x.shape[1]))
        residuals[kinds == 1] *= 3
        residuals[np.flatnonzero(kinds == 2), rng.integers(x.shape[1], size=40)] = 10 * residuals.std()
        p_values = ctxnet.unusual_wiring(model, C[~train], means + residuals).samples["p_value"].to_numpy()
        labels = np.array(["random signs", "three times as far", "one wild gene", "untouched"])[kinds.clip(max=3)]
        for level in (0.05, 0.01):
            rows[name, level] = pd.Series(p_values < level).groupby(labels).mean()
    show("Shares of held-out samples whose wiring is called unusual, at two levels:", pd.DataFrame(rows))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(__doc__, simulated, power, shuffled, genes, speed, patients)
