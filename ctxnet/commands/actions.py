"""What each subcommand of `ctxnet` does."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

import ctxnet
from ctxnet.cohort.files import check_new
from ctxnet.cohort.runs import MODEL, Run, model_path, survival_table
from ctxnet.cohort.tables import as_table
from ctxnet.commands.inputs import context_of, is_maf, join, read_cohort
from ctxnet.estimators.contextualized import ESTIMATORS, ContextualizedNetworks
from ctxnet.estimators.preparation import Preparation

_MOST_EDGES = 125_000
_DRAWN_EDGES = 2000


def _sample_edges(model: ContextualizedNetworks, context: pd.DataFrame) -> pd.DataFrame:
    read = model.predict_correlation if model.network_class.pairwise else model.predict_partial_correlations
    (sources, targets), genes = np.triu_indices(len(model.genes_), 1), model.genes_.astype(str)
    return pd.DataFrame(read(context)[:, sources, targets], context.index, genes[sources] + " ~ " + genes[targets])


def _results(model: Any, context: pd.DataFrame, samples: pd.DataFrame, per_sample: bool) -> dict[str, Any]:
    edges = model.top_edges(context, _MOST_EDGES)
    graph = nx.from_pandas_edgelist(edges[:_DRAWN_EDGES].astype({"weight": float}), edge_attr="weight")
    return {
        "samples.csv": samples.assign(unfamiliar=model.flag_unfamiliar(context)),
        "edges.csv": edges,
        "network.graphml": lambda path: nx.write_graphml(graph, path),
        "embedding.csv": model.transform(context).add_prefix("axis_"),
    } | ({"sample_edges.csv": _sample_edges(model, context)} if per_sample else {})


def _errors(model: Any, context: pd.DataFrame, expression: pd.DataFrame) -> pd.Series:
    """Samples without any expression have a network but no error."""
    measured = expression.notna().any(axis=1)
    return model.measure_mses(context[measured], expression[measured])


def fit(arguments: Namespace) -> None:
    """Fit, and describe the training samples and any test samples."""
    run = Run.start(arguments)
    context, expression, train, groups, preparation, _ = read_cohort(run)
    make: Any = ESTIMATORS[arguments.network].paper if arguments.paper else ESTIMATORS[arguments.network]
    model = make(n_bootstraps=arguments.bootstraps, checkpoint=run.checkpoints, random_state=arguments.seed)
    population = ctxnet.PopulationNetworks(
        network=arguments.network, shrink=not arguments.paper, random_state=arguments.seed
    )
    samples = pd.DataFrame({"set": np.where(train, "train", "test")}, context.index)
    for name, estimator in (("mse", model), ("population_mse", population)):
        estimator.fit(context[train], expression[train], groups=None if groups is None else groups[train])
        samples[name] = _errors(estimator, context, expression)
    for name, errors in samples.groupby("set", sort=False).mean().iterrows():
        print(f"{name} MSE {errors['mse']:.4f}; one network for everyone {errors['population_mse']:.4f}")
    results = _results(model, context, samples, arguments.per_sample) | {"history.csv": model.history_}
    model.preparation_ = preparation
    if preparation.metagenes is not None:
        results["loadings.csv"] = preparation.metagenes.loadings_.rename_axis("gene")
    run.finish(results | {MODEL: model.set_params(checkpoint=None).save}, model)


def predict(arguments: Namespace) -> None:
    """Apply a saved model."""
    run = Run.start(arguments)
    model = ctxnet.load(path := run.source(model_path(arguments.model)))
    if not isinstance(model, ContextualizedNetworks):
        raise ValueError(f"{path} holds a {type(model).__name__}. Use it from Python, with ctxnet.load.")
    sources = (*arguments.context, arguments.expression)
    tables, preparation = run.read(*sources), getattr(model, "preparation_", Preparation())
    joined = join(tables, *sources)
    context = context_of(joined, arguments.context)
    if any(is_maf(tables[source]) for source in arguments.context):
        context = context.reindex(columns=context.columns.union(preparation.mutations, sort=False), fill_value=0.0)
    samples = pd.DataFrame(index=context.index)
    if arguments.expression:
        genes = as_table(joined[arguments.expression], arguments.expression).frame()
        samples["mse"] = _errors(model, context, preparation.expression(genes))
        print(f"MSE {samples['mse'].mean():.4f}")
    results = _results(model, context, samples, arguments.per_sample)
    print(f"{results['samples.csv']['unfamiliar'].sum():,} samples have a context unlike any in training.")
    run.finish(results)


def test(arguments: Namespace) -> None:
    """Test for rewiring overall, by column and by edge."""
    run = Run.start(arguments)
    context, expression, _, groups, *_ = read_cohort(run)
    options = {"kind": arguments.kind, "adjust_for": arguments.adjust_for, "random_state": arguments.seed}
    result = ctxnet.rewiring_test(context, expression, groups=groups, **options)
    found = [(table["q_value"] <= 0.05).sum() for table in (result.columns, result.edges)]
    print(f"p = {result.p_value:.3g}. At a false-discovery rate of 5%: {found[0]} columns and {found[1]} edges.")
    overall = pd.DataFrame({"kind": [result.kind], "p_value": result.p_value})
    run.finish(
        {"overall.csv": overall, "columns.csv": result.columns.rename_axis("column"), "edges.csv": result.edges}
    )


def report(arguments: Namespace) -> None:
    """Add a page to the results of `fit`."""
    run, path = Run.recall(arguments.results, ("fit",), "ctxnet"), arguments.results / "report.html"
    check_new(path, arguments.overwrite)
    model = ctxnet.load(arguments.results / MODEL)
    survival = arguments.survival and str(Path(arguments.survival).absolute())
    context, expression, train, groups, _, tables = read_cohort(run, survival, preparation=model.preparation_)
    outcomes = survival_table(tables.get(survival), arguments)
    options = {"train": train, "groups": groups, "by": arguments.by, "survival": outcomes}
    ctxnet.write_report(model, context, expression, path, overwrite=True, **options)
    print(f"The report is {path}.")
