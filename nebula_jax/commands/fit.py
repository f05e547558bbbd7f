"""`nebula-jax fit`."""

import re
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from ctxnet.cohort.checks import some
from ctxnet.cohort.reading import read_table, read_text_table
from ctxnet.cohort.writing import claim_folder, write_tables
from nebula_jax.estimators.graph import Graph
from nebula_jax.estimators.nebula import Nebula


def _named_paths(given: list[str]) -> dict[str, Path]:
    paths = {}
    for argument in given:
        named = None if Path(argument).exists() else re.fullmatch(r"([\w-]+)=(.+)", argument)
        name, path = named.groups() if named else (Path(argument).name.split(".")[0], argument)
        if name in paths:
            raise ValueError(f"Two tables would both be the modality {name!r}. Name them, as in rna={path}.")
        paths[name] = Path(path).expanduser()
    return paths


def _graph(arguments: Namespace) -> Graph:
    graph = Graph.same_gene() if arguments.same_gene else Graph()
    if arguments.gene_sets:
        graph |= Graph.from_gene_sets(arguments.gene_sets)
    if arguments.graph:
        table = read_text_table(arguments.graph).drop(columns="", errors="ignore")  # R's row numbers
        is_from_r = table.shape[1] == 4 and table.stack().str.isdigit().all() and "source" not in table
        graph |= Graph.from_r_table(table) if is_from_r else Graph.from_edges(table)
    return graph


def _results(model: Nebula) -> dict[str, pd.DataFrame]:
    clusters = pd.DataFrame(model.responsibilities_, model.samples_).add_prefix("probability_")
    clusters.insert(0, "cluster", model.labels_)
    selection = pd.concat(model.selection_probs_, names=["modality", "feature"]).add_prefix("cluster_")
    tables = {
        "clusters": clusters.rename_axis("sample"),
        "markers": model.markers(),
        "selection": selection.reset_index(),
    }
    return tables | ({"pathways": model.pathways()} if model.graph_.gene_sets else {})


def fit(arguments: Namespace) -> None:
    """Read, fit, write and summarise."""
    claim_folder(arguments.out, arguments.overwrite)
    data = {name: read_table(path) for name, path in _named_paths(arguments.tables).items()}
    covariates = arguments.covariates and read_table(arguments.covariates)
    settings = {
        "likelihoods": {
            name: kind.lower() for name, _, kind in (text.partition("=") for text in arguments.likelihood)
        }
    }
    settings |= {} if arguments.max_clusters is None else {"max_clusters": arguments.max_clusters}
    model = (Nebula.paper if arguments.paper else Nebula)(random_state=arguments.seed, **settings)
    model.fit(data, graph=_graph(arguments), covariates=covariates)

    write_tables(arguments.out, _results(model))
    for name, table in data.items():
        print(f"{name}: {len(table):,} samples, {table.shape[1]:,} features, {model.likelihoods_[name]}")
    if model.unmatched_:
        print(f"{len(model.unmatched_):,} names in the graph match no feature: {some(model.unmatched_)}")
    sizes = ", ".join(map(str, np.bincount(model.labels_)))
    print(f"{len(model.labels_):,} samples fall into {model.n_clusters_} clusters, of {sizes}.")
    print(f"Results are in {arguments.out}.")
