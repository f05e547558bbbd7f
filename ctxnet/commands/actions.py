"""What each subcommand of `ctxnet` does."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

import ctxnet
from ctxnet.cohort.files import check_new
from ctxnet.cohort.runs import MODEL, RECORD, Run, model_path, survival_table
from ctxnet.commands.inputs import context_of, expression_of, join, read_cohort
from ctxnet.estimators.contextualized import ESTIMATORS, ContextualizedNetworks

_METAGENES = "metagenes.zip"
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


def _reduced(expression: pd.DataFrame, train: np.ndarray, count: int | None) -> tuple[pd.DataFrame, Any]:
    if count is None:
        return expression, None
    metagenes = ctxnet.Metagenes(count, pseudocount=None).fit(expression[train])
    return metagenes.transform(expression), metagenes


def fit(arguments: Namespace) -> None:
    """Fit, and describe the training samples and any test samples."""
    run = Run.start(arguments)
    context, genes, train, groups, _ = read_cohort(run)
    expression, metagenes = _reduced(genes, train, arguments.metagenes)
    kind, settings = (
        ESTIMATORS[arguments.network],
        {"n_bootstraps": arguments.bootstraps, "checkpoint": run.checkpoints},
    )
    model = (kind.paper if arguments.paper else kind)(**settings, random_state=arguments.seed)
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
    if metagenes is not None:
        results |= {_METAGENES: metagenes.save, "loadings.csv": metagenes.loadings_.rename_axis("gene")}
    run.finish(results | {MODEL: model.set_params(checkpoint=None).save}, model)


def _as_fitted(expression: pd.DataFrame, folder: Path) -> pd.DataFrame:
    return ctxnet.load(folder / _METAGENES).transform(expression) if (folder / _METAGENES).exists() else expression


def predict(arguments: Namespace) -> None:
    """Apply a saved model. Expression is prepared as the fit in the model's folder prepared it."""
    run = Run.start(arguments)
    model = ctxnet.load(path := run.source(model_path(arguments.model)))
    if not isinstance(model, ContextualizedNetworks):
        raise ValueError(f"{path} holds a {type(model).__name__}. Use it from Python, with ctxnet.load.")
    sources = (*arguments.context, arguments.expression)
    joined = join(run.read(*sources), *sources)
    context = context_of(joined, arguments.context)
    samples, folder = pd.DataFrame(index=context.index), Path(path).parent
    if arguments.expression:
        from_fit = Path(path).name == MODEL and (folder / RECORD).exists()
        log = from_fit and json.loads((folder / RECORD).read_text())["arguments"].get("log", False)
        expression = expression_of(joined, arguments.expression, log)
        samples["mse"] = _errors(model, context, _as_fitted(expression, folder) if from_fit else expression)
        print(f"MSE {samples['mse'].mean():.4f}")
    results = _results(model, context, samples, arguments.per_sample)
    print(f"{results['samples.csv']['unfamiliar'].sum():,} samples have a context unlike any in training.")
    run.finish(results)


def test(arguments: Namespace) -> None:
    """Test for rewiring overall, by column and by edge."""
    run = Run.start(arguments)
    context, genes, train, groups, _ = read_cohort(run)
    options = {"kind": arguments.kind, "adjust_for": arguments.adjust_for, "random_state": arguments.seed}
    result = ctxnet.rewiring_test(
        context, _reduced(genes, train, arguments.metagenes)[0], groups=groups, **options
    )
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
    context, genes, train, groups, tables = read_cohort(run, survival)
    outcomes = survival_table(tables.get(survival), arguments)
    options = {"train": train, "groups": groups, "by": arguments.by, "survival": outcomes}
    ctxnet.write_report(model, context, _as_fitted(genes, arguments.results), path, overwrite=True, **options)
    print(f"The report is {path}.")
