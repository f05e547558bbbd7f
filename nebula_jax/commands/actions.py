"""What each subcommand of `nebula-jax` does."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import nebula_jax
from ctxnet.cohort.checks import some
from ctxnet.cohort.files import check_new
from ctxnet.cohort.reading import modalities_in, read_text_table, split_source
from ctxnet.cohort.runs import MODEL, Run, columns_of, model_path, survival_table
from ctxnet.cohort.tables import as_table
from nebula_jax.estimators.graph import Graph
from nebula_jax.estimators.inputs import Inputs
from nebula_jax.estimators.modalities import has_categories
from nebula_jax.estimators.nebula import Nebula

_EDGE_HEADER = r"(?i)source|target|gene|node|protein|feature|^from$|^to$"
_OPTIONAL_SETTINGS = ("max_clusters", "method", "n_chains", "n_warmup", "n_draws")


def _sources(run: Run) -> dict[str, str]:
    """Each modality's file. Its name is given, or is that of the file or of its part."""
    sources: dict[str, str] = {}
    for argument in run.arguments.tables:
        named = None if Path(argument).exists() else re.fullmatch(r"([\w-]+)=(.+)", argument)
        source = named[2] if named else argument
        (path, part), parts = split_source(source), modalities_in(run.source(source))
        own = part.split("/")[0] if part and path.suffix != ".h5ad" else path.name.split(".")[0]
        found = {name: f"{source}#{name}" for name in parts} or {named[1] if named else own: source}
        for name in found:
            if name in sources:
                raise ValueError(f"Two tables would both be the modality {name!r}. Name them, as in rna={source}.")
            sources[name] = found[name]
    return sources


def _read(run: Run, *others: Any) -> tuple[dict[str, Any], Any, dict[Any, Any]]:
    """The modalities, the covariates, and every table by its source."""
    sources, arguments = _sources(run), run.arguments
    tables = run.read(*sources.values(), arguments.covariates, *others)
    data = {name: tables[source] for name, source in sources.items()}
    for name, table in data.items():
        if not has_categories(table):
            as_table(table, sources[name])  # so that a message about its values names the file
    covariates, columns = tables.get(arguments.covariates), getattr(arguments, "covariate_columns", None)
    if columns and covariates is None:
        raise ValueError("--covariate-columns needs --covariates.")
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
        raise ValueError(f"--likelihood takes a modality and a kind, as in rna=poisson; got {some(wrong)}.")
    likelihoods = {name: kind.lower() for name, _, kind in (text.partition("=") for text in given["likelihood"])}
    make: Any = Nebula.paper if given["paper"] else Nebula
    return make(**settings, likelihoods=likelihoods, checkpoint=run.checkpoints, random_state=given["seed"])


def _assignments(labels: np.ndarray, probs: np.ndarray, samples: Any) -> pd.DataFrame:
    print(f"{len(labels):,} samples are kept. The clusters have {', '.join(map(str, np.bincount(labels)))}.")
    table = pd.DataFrame(probs, samples).add_prefix("probability_").rename_axis("sample")
    table.insert(0, "cluster", labels)
    return table


def _results(model: Nebula) -> dict[str, Any]:
    print("Likelihoods: " + ", ".join(f"{name} is {kind}" for name, kind in model.likelihoods_.items()) + ".")
    if model.unmatched_:
        print(f"{len(model.unmatched_):,} names in the graph match no feature: {some(model.unmatched_)}.")
    results = {
        "clusters.csv": _assignments(model.labels_, model.responsibilities_, model.samples_),
        "markers.csv": model.markers(),
        "selection.csv": pd.concat(model.selection_probs_, names=["modality", "feature"]).add_prefix("cluster_"),
        MODEL: model.set_params(checkpoint=None).save,
    }
    if model.graph_.gene_sets:
        results["pathways.csv"] = model.pathways()
    if model.method == "gibbs":
        results |= {"draws.csv": model.draws_, "diagnostics.csv": model.diagnostics_.rename_axis("quantity")}
    return results


def fit(arguments: Namespace) -> None:
    """Cluster, and describe the clusters."""
    run = Run.start(arguments)
    data, covariates, _ = _read(run)
    model = _estimator(run).fit(data, graph=_graph(run), covariates=covariates)
    run.finish(_results(model), model)


def predict(arguments: Namespace) -> None:
    """Apply a saved model."""
    run = Run.start(arguments)
    model, (data, covariates, _) = nebula_jax.load(run.source(model_path(arguments.model))), _read(run)
    given = next(iter(data.values())) if len(data) == len(model.modalities_) == 1 else data
    probs = model.predict_proba(given, covariates=covariates)
    table = _assignments(probs.argmax(1), probs, Inputs.of(data, None, None).samples)
    run.finish({"clusters.csv": table.assign(log_density=model.score_samples(given, covariates=covariates))})


def select(arguments: Namespace) -> None:
    """Choose among priors. Without values to try, two modalities get the paper's 216 settings."""
    run = Run.start(arguments)
    data, covariates, tables = _read(run, arguments.annotations, arguments.survival)
    grid = {
        name: values for name in ("concentration", "sparsity", "smoothness") if (values := vars(arguments)[name])
    }
    if not grid and len(data) != 2:
        raise ValueError("Give values to try with --concentration, --sparsity or --smoothness.")
    if bool(arguments.annotations) == bool(arguments.survival):
        raise ValueError("Give either --annotations or --survival to choose by.")
    chosen = nebula_jax.select(
        _estimator(run),
        data,
        grid or nebula_jax.paper_grid(*data),
        annotations=tables.get(arguments.annotations),
        survival=survival_table(tables.get(arguments.survival), arguments),
        graph=_graph(run),
        covariates=covariates,
    )
    print(f"The best of {len(chosen.table)} settings was kept. Its score chose it, and so is no evidence.")
    run.finish(_results(chosen.model) | {"settings.csv": chosen.table}, chosen.model)


def report(arguments: Namespace) -> None:
    """Add a page to the results of `fit` or `select`."""
    run, path = Run.recall(arguments.results, ("fit", "select"), "nebula-jax"), arguments.results / "report.html"
    check_new(path, arguments.overwrite)
    model = nebula_jax.load(arguments.results / MODEL)
    annotations, survival = (
        given and str(Path(given).absolute()) for given in (arguments.annotations, arguments.survival)
    )
    data, covariates, tables = _read(run, annotations, survival)
    options = {"annotations": tables.get(annotations), "survival": survival_table(tables.get(survival), arguments)}
    nebula_jax.write_report(
        model, data, path, covariates=covariates, n_resamples=arguments.resamples, overwrite=True, **options
    )
    print(f"The report is {path}.")
