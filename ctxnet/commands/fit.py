"""`ctxnet fit`."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from ctxnet.cohort.checks import some
from ctxnet.cohort.reading import read_table
from ctxnet.cohort.tables import as_table, shared_samples
from ctxnet.cohort.writing import claim_folder, write_tables
from ctxnet.estimators.baselines import PopulationNetworks
from ctxnet.estimators.contextualized import ESTIMATORS, ContextualizedNetworks


def _is_training(split: pd.DataFrame, path: Path) -> np.ndarray:
    sets = split.iloc[:, 0].astype(str).str.lower()
    if others := sorted(set(sets) - {"train", "test"}):
        raise ValueError(f"The second column of {path} must say 'train' or 'test'; it has {some(others)}.")
    return (sets == "train").to_numpy()


def _sample_edges(model: ContextualizedNetworks, context: pd.DataFrame) -> pd.DataFrame:
    networks = (
        model.predict_correlation(context)
        if model.network_class.pairwise
        else model.predict_partial_correlations(context)
    )
    sources, targets = np.triu_indices(len(model.genes_), 1)
    return pd.DataFrame(
        networks[:, sources, targets], context.index, model.genes_[sources] + " ~ " + model.genes_[targets]
    )


def fit(arguments: Namespace) -> None:
    """Read, fit, write and summarise."""
    claim_folder(arguments.out, arguments.overwrite)
    paths = [path for path in (arguments.context, arguments.expression, arguments.split) if path]
    tables = {str(path): read_table(path) for path in paths}
    joined = shared_samples(tables)
    context, expression, *split = (joined[str(path)] for path in paths)
    for name, table in tables.items():
        print(f"{name}: {len(table):,} samples, {table.shape[1]:,} columns")
    print(f"{len(context):,} samples are in every table.")
    as_table(expression, str(arguments.expression))  # so that a message about its values names the file
    train = _is_training(split[0], arguments.split) if split else np.ones(len(context), bool)
    groups = None
    if arguments.groups:
        if arguments.groups not in context:
            raise ValueError(f"{arguments.context} has no column {arguments.groups!r}: {some(context.columns)}.")
        context, groups = context.drop(columns=arguments.groups), context[arguments.groups][train]

    kind = ESTIMATORS[arguments.network]
    model = (kind.paper if arguments.paper else kind)(
        n_bootstraps=arguments.bootstraps, random_state=arguments.seed
    )
    population = PopulationNetworks(network=arguments.network, random_state=arguments.seed)
    samples = pd.DataFrame({"set": np.where(train, "train", "test")}, context.index)
    for name, estimator in (("mse", model), ("population_mse", population)):
        samples[name] = estimator.fit(context[train], expression[train], groups=groups).measure_mses(
            context, expression
        )
    samples["unfamiliar"] = model.flag_unfamiliar(context)

    results = {
        "samples": samples,
        "edges": model.top_edges(context, n_edges=None if len(model.genes_) <= 500 else 100_000),
        "embedding": model.transform(context).add_prefix("axis_"),
        "history": model.history_,
    }
    write_tables(
        arguments.out, results | ({"sample_edges": _sample_edges(model, context)} if arguments.per_sample else {})
    )
    for name, errors in samples.groupby("set", sort=False):
        print(
            f"{name} MSE {errors['mse'].mean():.4f}; one network for everyone {errors['population_mse'].mean():.4f}"
        )
    print(f"Results are in {arguments.out}.")
