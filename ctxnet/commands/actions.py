"""What each subcommand of `ctxnet` does."""

from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import ctxnet
from ctxnet.cohort.checks import check_choice
from ctxnet.cohort.commandline.folders import MODEL, REPORT, Result
from ctxnet.cohort.commandline.runs import Run, absolute, model_path, survival_table
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.reading import Known
from ctxnet.cohort.reading.gene_sets import as_gene_sets
from ctxnet.cohort.tables import as_table, check_matched
from ctxnet.cohort.tables.design import is_numeric
from ctxnet.commands.inputs import Cohort, context_of, is_maf, join, read_cohort, size_factors_of
from ctxnet.estimators.contextualized import ESTIMATORS, ContextualizedNetworks
from ctxnet.estimators.interface import NetworkEstimator
from ctxnet.estimators.preparation import Preparation

_MOST_EDGES = 125_000
_DRAWN_EDGES = 2000
_RATE = 0.05  # of false discoveries
_OUTPUTS = ("samples.csv", "edges.csv", "network.graphml", "embedding.csv", "sample_edges.csv")
_PREDICT_OUTPUTS = (*_OUTPUTS, "contrast.csv", "contrast.graphml")
_FIT_OUTPUTS = (*_OUTPUTS, "history.csv", "loadings.csv", MODEL)
_TEST_OUTPUTS = ("overall.csv", "columns.csv", "edges.csv", "network.graphml", "genes.csv", "gene_sets.csv")


def _graph(edges: pd.DataFrame) -> Result:
    return partial(ctxnet.write_graph, edges[:_DRAWN_EDGES])


def _found(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["q_value"] <= _RATE]


def _sample_edges(model: ContextualizedNetworks, context: pd.DataFrame) -> pd.DataFrame:
    read = model.predict_correlation if model.network_class.pairwise else model.predict_partial_correlations
    sources, targets = np.triu_indices(len(model.genes_), 1)
    genes = model.genes_.astype(str)
    return pd.DataFrame(read(context)[:, sources, targets], context.index, genes[sources] + " ~ " + genes[targets])


def _results(
    model: ContextualizedNetworks, context: pd.DataFrame, samples: pd.DataFrame, per_sample: bool
) -> dict[str, Result]:
    edges = model.top_edges(context, _MOST_EDGES)
    results = {
        "samples.csv": samples.assign(unfamiliar=model.flag_unfamiliar(context)),
        "edges.csv": edges,
        "network.graphml": _graph(edges),
        "embedding.csv": pd.DataFrame(model.transform(context)).add_prefix("axis_"),
    }
    if per_sample:
        results["sample_edges.csv"] = _sample_edges(model, context)
    return results


def _errors(
    model: NetworkEstimator, context: pd.DataFrame, expression: pd.DataFrame, size_factors: pd.Series | None
) -> pd.Series:
    """Samples without any expression have a network but no error."""
    measured = expression.notna().any(axis=1)
    sizes = None if size_factors is None else size_factors[measured]
    return model.measure_mses(context[measured], expression[measured], size_factors=sizes)


def _known_names(model: ContextualizedNetworks) -> Known:
    metagenes = _preparation(model).metagenes
    genes = model.genes_ if metagenes is None else metagenes.loadings_.index
    return Known(features=[*genes, *model.design_.columns])


def _preparation(model: ContextualizedNetworks) -> Preparation:
    return getattr(model, "preparation_", Preparation())


def fit(arguments: Namespace) -> None:
    """Fit, and describe the training samples and any test samples."""
    check_choice("--network", arguments.network, ESTIMATORS)
    with Run.start(arguments, _FIT_OUTPUTS) as run:
        context, expression, train, groups, size_factors, preparation, _ = read_cohort(run)
        kind = ESTIMATORS[arguments.network]
        settings: dict[str, Any] = {
            "n_bootstraps": arguments.bootstraps,
            "checkpoint": run.checkpoints,
            "random_state": arguments.seed,
        }
        model = kind.paper(**settings) if arguments.paper else kind(**settings)
        population = ctxnet.PopulationNetworks(
            network=arguments.network, shrink=not arguments.paper, random_state=arguments.seed
        )
        samples = pd.DataFrame({"set": np.where(train, "train", "test")}, context.index)
        training_groups, sizes = (None if column is None else column[train] for column in (groups, size_factors))
        model.fit(context[train], expression[train], groups=training_groups, size_factors=sizes)
        population.fit(context[train], expression[train], groups=training_groups)
        if model.logged_:
            print("The expression is on a linear scale, so the networks are those of its logarithm.")
        samples["mse"] = _errors(model, context, expression, size_factors)
        samples["population_mse"] = _errors(population, context, expression, None)
        for name, errors in samples.groupby("set", sort=False).mean().iterrows():
            print(f"{name} MSE {errors['mse']:.4f}; one network for everyone {errors['population_mse']:.4f}")
        results = _results(model, context, samples, arguments.per_sample) | {"history.csv": model.history_}
        model.preparation_ = preparation
        if preparation.metagenes is not None:
            results["loadings.csv"] = preparation.metagenes.loadings_.rename_axis("gene")
        run.finish(results | {MODEL: model.set_params(checkpoint=None).save}, model)


def _with_unlisted_genes(context: pd.DataFrame, genes: pd.Index, mafs: list[pd.DataFrame]) -> pd.DataFrame:
    """A list of mutations names only the genes that are mutated in its own samples."""
    listed = pd.concat(mafs, axis=1)
    n_matched = int(genes.isin(listed.columns).sum())
    check_matched(n_matched, genes, listed.columns, "The list of mutations", n_listed_samples=len(listed))
    print(f"Mutations: {n_matched:,} of the model's {len(genes):,} genes are listed. The rest are not mutated.")
    return context.reindex(columns=context.columns.union(genes, sort=False), fill_value=0.0)


def _contrast(model: ContextualizedNetworks, context: pd.DataFrame, words: list[str]) -> dict[str, Result]:
    column, *values = words
    if values and column in context and is_numeric(context[column]):
        try:
            values = list(map(float, values))  # type: ignore[arg-type]
        except ValueError:
            raise InputError(f"{column!r} is numeric, so --contrast needs numbers; got {values}.") from None
    edges = model.contrast(context, column, values or None, _MOST_EDGES)
    print("Contrast: {} at {} less {}.".format(column, *edges.attrs["values"]))
    return {"contrast.csv": edges, "contrast.graphml": _graph(edges)}


def predict(arguments: Namespace) -> None:
    """Apply a saved model."""
    with Run.start(arguments, _PREDICT_OUTPUTS) as run:
        path = run.source(model_path(arguments.model))
        model = ctxnet.load(path)
        if not isinstance(model, ContextualizedNetworks):
            raise InputError(f"{path} holds a {type(model).__name__}. Use it from Python, with ctxnet.load.")
        run.known, preparation = _known_names(model), _preparation(model)
        sources = (*arguments.context, arguments.expression)
        tables = run.read(*sources)
        joined = join(tables, *sources)
        context = context_of(joined, arguments.context)
        mafs = [tables[source] for source in arguments.context if is_maf(tables[source])]
        if mafs and preparation.mutations:
            context = _with_unlisted_genes(context, pd.Index(preparation.mutations), mafs)
        print(f"Context: all {model.design_.select(context).shape[1]:,} of the model's columns are matched.")
        samples = pd.DataFrame(index=context.index)
        if arguments.expression:
            genes = as_table(joined[arguments.expression], arguments.expression)
            size_factors = size_factors_of(context, preparation, arguments.context)
            samples["mse"] = _errors(model, context, preparation.expression(genes), size_factors)
            print(f"Expression: all of the model's genes are matched. MSE {samples['mse'].mean():.4f}")
        print(f"{model.flag_unfamiliar(context).sum():,} samples have a context unlike any in training.")
        contrast = _contrast(model, context, arguments.contrast) if arguments.contrast else {}
        run.finish(_results(model, context, samples, arguments.per_sample) | contrast)


def _rewiring(cohort: Cohort, options: dict[str, Any]) -> dict[str, Result]:
    result = ctxnet.rewiring_test(cohort.context, cohort.expression, **options)
    n_columns, n_edges = len(_found(result.columns)), len(_found(result.edges))
    print(f"p = {result.p_value:.3g}. At a false-discovery rate of 5%: {n_columns} columns and {n_edges} edges.")
    return {
        "overall.csv": pd.DataFrame({"kind": [result.kind], "p_value": result.p_value}),
        "columns.csv": result.columns.rename_axis("column"),
        "edges.csv": result.edges,
        "network.graphml": _graph(_found(result.edges)),
    }


def _differential(run: Run, cohort: Cohort, options: dict[str, Any]) -> dict[str, Result]:
    arguments = run.arguments
    question = cohort.context, cohort.expression, arguments.variable
    gene_sets = as_gene_sets(run.source(arguments.gene_sets)) if arguments.gene_sets else None
    tables = {"edges": ctxnet.differential_edges(*question, **options)}
    if arguments.genes:
        tables["genes"] = ctxnet.differential_genes(*question, **options)
    if gene_sets:
        tables["gene sets"] = ctxnet.differential_genes(*question, **options, gene_sets=gene_sets)
    counts = ", ".join(f"{name} {len(_found(table)):,}" for name, table in tables.items())
    print(f"{tables['edges'].attrs['n_tested']:,} edges are tested. Found at q <= 0.05: {counts}.")
    files = {f"{name.replace(' ', '_')}.csv": table for name, table in tables.items()}
    return files | {"network.graphml": _graph(_found(tables["edges"]))}


def test(arguments: Namespace) -> None:
    """Test for rewiring by any column, or by one variable."""
    if (arguments.genes or arguments.gene_sets) and not arguments.variable:
        raise InputError("--genes and --gene-sets need a --variable.")
    with Run.start(arguments, _TEST_OUTPUTS) as run:
        cohort = read_cohort(run)
        options = {
            "kind": arguments.kind,
            "adjust_for": arguments.adjust_for,
            "groups": cohort.groups,
            "size_factors": cohort.size_factors,
            "random_state": arguments.seed,
        }
        run.finish(_differential(run, cohort, options) if arguments.variable else _rewiring(cohort, options))


def report(arguments: Namespace) -> None:
    """Add a page to the results of `fit`."""
    with Run.for_report(arguments, ("fit",), "ctxnet") as run:
        model = ctxnet.load(arguments.results / MODEL)
        run.known, survival = _known_names(model), absolute(arguments.survival)
        cohort = read_cohort(run, survival, preparation=_preparation(model))
        ctxnet.write_report(
            model,
            cohort.context,
            cohort.expression,
            arguments.results / REPORT,
            train=cohort.train,
            groups=cohort.groups,
            by=arguments.by,
            survival=survival_table(cohort.others.get(survival), arguments),
            time_unit=arguments.time_unit,
            overwrite=arguments.overwrite,
        )
    print(f"The report is {arguments.results / REPORT}.")
