"""What each subcommand of `nebula-jax` does."""

import re
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import nebula_jax
from ctxnet.cohort.checks import some
from ctxnet.cohort.commandline.folders import MODEL, REPORT, Result
from ctxnet.cohort.commandline.runs import Run, Tables, absolute, columns_of, model_path, survival_table
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.reading import Known, modalities_in, read_text_table, split_source
from ctxnet.cohort.tables import TableLike, as_table
from nebula_jax.estimators.nebula import Nebula
from nebula_jax.inputs.graph import Graph
from nebula_jax.inputs.modalities import MissingFeaturesWarning, has_categories

_EDGE_HEADER = r"(?i)source|target|gene|node|protein|feature|^from$|^to$"
_FIT_OUTPUTS = (
    "clusters.csv",
    "markers.csv",
    "selection.csv",
    "pathways.csv",
    "stability.csv",
    "levels.csv",
    "partitions.csv",
    "draws.csv",
    "diagnostics.csv",
    MODEL,
)
_SWEPT_SETTINGS = ("n_clusters", "concentration", "sparsity", "smoothness")
_OPTIONAL_SETTINGS = ("max_clusters", "cluster_by", "method", "n_chains", "n_warmup", "n_draws")


def _sources(run: Run) -> dict[str, str]:
    """Each modality's file. Its name is given, or is that of the file or of its part."""
    sources: dict[str, str] = {}
    for argument in run.arguments.tables:
        named = None if Path(argument).exists() else re.fullmatch(r"([\w-]+)=(.+)", argument)
        source = named[2] if named else argument
        path, part = split_source(source)
        parts = modalities_in(run.source(source))
        own = part.split("/")[0] if part and path.suffix != ".h5ad" else path.absolute().name.split(".")[0]
        found = {name: f"{source}#{name}" for name in parts} or {named[1] if named else own: source}
        for name in found:
            if name in sources:
                raise InputError(f"Two tables would both be the modality {name!r}. Name them, as in rna={source}.")
            sources[name] = found[name]
    return sources


def _read(run: Run, *others: str | None) -> tuple[dict[str, TableLike], pd.DataFrame | None, Tables]:
    """The modalities, the covariates, and every table by its source."""
    sources, arguments = _sources(run), run.arguments
    tables = run.read(*sources.values(), annotations=[arguments.covariates, *others])
    data = {name: tables[source] for name, source in sources.items()}
    for name, table in data.items():
        if not has_categories(table):
            as_table(table, sources[name])  # so that a message about its values names the file
    covariates, columns = tables.get(arguments.covariates), getattr(arguments, "covariate_columns", None)
    if columns and covariates is None:
        raise InputError("--covariate-columns needs --covariates.")
    return data, columns_of(covariates, columns, arguments.covariates) if columns else covariates, tables


def _graph(run: Run) -> Graph:
    graph = Graph.same_gene() if run.arguments.same_gene else Graph()
    if run.arguments.gene_sets:
        graph |= Graph.from_gene_sets(run.source(run.arguments.gene_sets))
    if run.arguments.graph:
        table = read_text_table(run.source(run.arguments.graph))
        is_from_r = table.shape[1] == 4 and table.stack().str.isdigit().all() and "source" not in table
        if table.shape[1] == 2 and not table.columns.str.contains(_EDGE_HEADER).any():
            table.loc[len(table)] = table.columns  # a bare list of pairs starts with an edge
        graph |= Graph.from_r_table(table) if is_from_r else Graph.from_edges(table)
    return graph


def _estimator(run: Run) -> Nebula:
    given = vars(run.arguments)
    settings = {name: given[name] for name in _OPTIONAL_SETTINGS if given.get(name) is not None}
    if wrong := [text for text in given["likelihood"] if "=" not in text]:
        raise InputError(f"--likelihood takes a modality and a kind, as in rna=poisson; got {some(wrong)}.")
    likelihoods = {name: kind.lower() for name, _, kind in (text.partition("=") for text in given["likelihood"])}
    make: Any = Nebula.paper if given["paper"] else Nebula
    return make(**settings, likelihoods=likelihoods, checkpoint=run.checkpoints, random_state=given["seed"])


def _assignments(labels: pd.Series, probs: pd.DataFrame) -> pd.DataFrame:
    print(f"{len(labels):,} samples are kept. The clusters have {', '.join(map(str, np.bincount(labels)))}.")
    table = probs.add_prefix("probability_").rename_axis("sample")
    table.insert(0, "cluster", labels.to_numpy())
    return table


def _results(model: Nebula) -> dict[str, Result]:
    print("Likelihoods: " + ", ".join(f"{name} is {kind}" for name, kind in model.likelihoods_.items()) + ".")
    for name, words in model.preparation_.items():
        print(f"{name}: {words}.")
    if model.unmatched_:
        print(f"{len(model.unmatched_):,} names in the graph match no feature: {some(model.unmatched_)}.")
    results = {
        "clusters.csv": _assignments(model.labels_, model.responsibilities_),
        "markers.csv": model.markers(),
        "selection.csv": pd.concat(model.selection_probs_, names=["modality", "feature"]).add_prefix("cluster_"),
        MODEL: model.set_params(checkpoint=None).save,
    }
    if hasattr(model, "levels_"):
        partitions = model.partitions_.add_prefix("level_").rename_axis(index="sample", columns=None)
        results |= {"levels.csv": model.levels_, "partitions.csv": partitions, "stability.csv": model.stability_}
    if model.graph_.gene_sets:
        results["pathways.csv"] = model.pathways()
    if model.method == "gibbs":
        results |= {"draws.csv": model.draws_, "diagnostics.csv": model.diagnostics_.rename_axis("quantity")}
    return results


def fit(arguments: Namespace) -> None:
    """Cluster, and describe the clusters."""
    with Run.start(arguments, _FIT_OUTPUTS) as run:
        data, covariates, _ = _read(run)
        model = _estimator(run).set_params(n_clusters=arguments.n_clusters)
        model.fit(data, graph=_graph(run), covariates=covariates)
        run.finish(_results(model), model)


def _known_names(model: Nebula) -> Known:
    features = [str(name) for table in model.selection_probs_.values() for name in table.index]
    return Known(() if model.samples_ is None else model.samples_, features)


def predict(arguments: Namespace) -> None:
    """Apply a saved model."""
    with Run.start(arguments, ["clusters.csv"]) as run:
        model = nebula_jax.load(run.source(model_path(arguments.model)))
        run.known = _known_names(model)
        data, covariates, _ = _read(run)
        given = next(iter(data.values())) if len(data) == len(model.likelihoods_) == 1 else data
        for name, counts in model.matched_features(given).iterrows():
            print(f"{name}: {counts['matched']:,} of the model's {counts['fitted']:,} features are matched.")
        with warnings.catch_warnings(action="ignore", category=MissingFeaturesWarning):
            probs = pd.DataFrame(model.predict_proba(given, covariates=covariates))
            densities = model.score_samples(given, covariates=covariates)
            table = _assignments(probs.idxmax(axis=1), probs).assign(log_density=densities)
            if hasattr(model, "stability_"):
                table["unfamiliar"] = model.flag_unfamiliar(given, covariates=covariates)
        run.finish({"clusters.csv": table})


def select(arguments: Namespace) -> None:
    """Without values to try, choose among levels or, for the published model, among the paper's 216 settings."""
    if bool(arguments.annotations) == bool(arguments.survival):
        raise InputError("Give either --annotations or --survival to choose by.")
    with Run.start(arguments, (*_FIT_OUTPUTS, "settings.csv")) as run:
        data, covariates, tables = _read(run, arguments.annotations, arguments.survival)
        grid = {name: values for name in _SWEPT_SETTINGS if (values := vars(arguments)[name])}
        if not grid and arguments.paper:
            if len(data) != 2:
                raise InputError("Give values to try with --concentration, --sparsity or --smoothness.")
            grid = nebula_jax.paper_grid(*data)
        chosen = nebula_jax.select(
            _estimator(run),
            data,
            grid or None,
            annotations=tables.get(arguments.annotations),
            survival=survival_table(tables.get(arguments.survival), arguments),
            graph=_graph(run),
            covariates=covariates,
        )
        print(f"The best of {len(chosen.table)} settings was kept. Its score chose it, and so is no evidence.")
        run.finish(_results(chosen.model) | {"settings.csv": chosen.table}, chosen.model)


def report(arguments: Namespace) -> None:
    """Add a page to the results of `fit` or `select`."""
    with Run.for_report(arguments, ("fit", "select"), "nebula-jax") as run:
        model = nebula_jax.load(arguments.results / MODEL)
        run.known = _known_names(model)
        annotations, survival = absolute(arguments.annotations), absolute(arguments.survival)
        data, covariates, tables = _read(run, annotations, survival)
        nebula_jax.write_report(
            model,
            data,
            arguments.results / REPORT,
            annotations=tables.get(annotations),
            survival=survival_table(tables.get(survival), arguments),
            covariates=covariates,
            time_unit=arguments.time_unit,
            n_resamples=arguments.resamples,
            overwrite=arguments.overwrite,
        )
    print(f"The report is {arguments.results / REPORT}.")
