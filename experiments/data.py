"""The real cohorts, from a folder laid out as docs/data.md describes."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats

from ctxnet import shared_samples
from nebula_jax import Graph


class Clustering(NamedTuple):
    """Modalities, and reference labels by name. Samples with a missing label are not scored."""

    data: dict[str, Any]
    labels: pd.DataFrame
    graph: Graph | None = None


def table(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / f"{name}.csv.gz", index_col=0)


def tcga_networks(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """Context, metagenes, and which rows train."""
    context, metagenes, split = (table(folder / "tcga_networks", n) for n in ("context", "metagenes", "split"))
    return context, metagenes, (split.iloc[:, 0] == "train").to_numpy()


def mutations_and(folder: Path, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Cancer type, TP53 and PIK3CA; and one of the pan-cancer tables, as supplied."""
    tables = {own: table(folder / "tcga_pancancer", own) for own in ("clinical", "driver_alterations", name)}
    clinical, alterations, X = (pd.DataFrame(own) for own in shared_samples(tables).values())
    return clinical[["cancer_type"]].join(alterations[["TP53", "PIK3CA"]]), X


def counts(path: Path) -> pd.DataFrame:
    import anndata

    cells = anndata.read_h5ad(path)
    return pd.DataFrame(sparse.csr_array(cells.X).toarray(), cells.obs_names, cells.var_names, dtype="f4")


def log_normalized(raw: pd.DataFrame, n_genes: int = 2000, also: Any = ()) -> pd.DataFrame:
    """log1p of counts per 10,000, on the genes of highest variance and any named `also`."""
    logs = np.log1p(raw.div(raw.sum(axis=1), axis=0) * 1e4)
    return logs[logs.var().nlargest(n_genes).index.union(logs.columns.intersection(also), sort=False)]


def pbmc_facs(folder: Path, raw: bool = False, n_genes: int = 2000, also: Any = ()) -> Clustering:
    umis = counts(folder / "pbmc_facs" / "pbmc_facs.h5ad")
    logs, labels = log_normalized(umis, n_genes, also), table(folder / "pbmc_facs", "labels").loc[umis.index]
    is_cd8 = labels["subpopulation"].str.contains("CD8")
    split = labels["cell_type"].where(~is_cd8, "CD8")
    return Clustering({"rna": umis[logs.columns] if raw else logs}, labels.assign(cd4_and_cd8=split))


def pbmc_citeseq(folder: Path, modalities: tuple[str, ...] = ("rna", "protein")) -> Clustering:
    folder = folder / "pbmc_citeseq"
    data = {"rna": log_normalized(counts(folder / "rna.h5ad")), "protein": table(folder, "protein")}
    labels = table(folder, "labels").loc[data["rna"].index].replace("unknown", np.nan)
    return Clustering({name: data[name].loc[labels.index] for name in modalities}, labels.iloc[:, :1])


def expression_panel(folder: Path) -> Clustering:
    genes = table(folder / "tcga_pancancer", "expression_panel").iloc[:, :68].dropna()
    return Clustering(
        {"rna": genes}, table(folder / "tcga_pancancer", "clinical")[["cancer_type"]].reindex(genes.index)
    )


def tcga_colon(folder: Path) -> Clustering:
    folder = folder / "tcga_colon"
    data = {name: table(folder, name) for name in ("expression", "alterations")}
    graph = Graph.from_r_table(pd.read_csv(folder / "network.csv.gz"))
    return Clustering(data, pd.DataFrame(index=data["expression"].index), graph)


def colon_edges(folder: Path) -> np.ndarray:
    """The R package's edge table for the simple graph of `tcga_colon`: each edge both ways, and no loops."""
    edges = pd.read_csv(folder / "tcga_colon" / "network.csv.gz").to_numpy()
    edges = edges[(edges[:, :2] != edges[:, 2:]).any(1)]
    return np.unique(np.r_[edges, np.roll(edges, 2, axis=1)], axis=0)


def pancancer(folder: Path) -> Clustering:
    """Standardised panel genes and driver alterations, with the pathway and immune graph."""
    rna, dna = expression_panel(folder).data["rna"], table(folder / "tcga_pancancer", "driver_alterations")
    data = shared_samples({"rna": (rna - rna.mean()) / rna.std(), "dna": dna})
    sets = folder / "gene_sets"
    graph = Graph.from_gene_sets(sets / "oncogenic_pathways.gmt") | Graph.same_gene()
    graph |= Graph.from_gene_sets(sets / "immune_signatures.gmt", "rna")
    return Clustering(data, table(folder / "tcga_pancancer", "clinical").loc[data["rna"].index], graph)


def survival(folder: Path, endpoint: str = "os") -> pd.DataFrame:
    return table(folder / "tcga_pancancer", "survival")[[f"{endpoint}_days", f"{endpoint}_event"]]


class NetworkTask(NamedTuple):
    """Context, expression on a log scale, and the column that names the baselines' cohorts."""

    C: pd.DataFrame
    X: pd.DataFrame
    cohort: str


def network_tasks(folder: Path) -> dict[str, NetworkTask]:
    """Signalling, single cells and tissues, each on the scale that its SOURCE.txt advises."""
    names = "sachs", "bcrxl", "kang_ifn", "hesc", "semrau", "tissues"
    C, X = (
        {name: table(folder / "network_cohorts" / name, part) for name in names}
        for part in ("context", "expression")
    )
    per_2000 = X["kang_ifn"].div(C["kang_ifn"]["total_count"], axis=0) * 2000
    hesc, semrau = (C[name][["hours"]].assign(stage=C[name]["hours"].astype(str)) for name in ("hesc", "semrau"))
    tissues = NetworkTask(C["tissues"][["tissue", "state", "study"]], np.log2(1 + X["tissues"]), "tissue")
    return {
        "sachs": NetworkTask(C["sachs"][["condition"]], np.log(X["sachs"]), "condition"),
        "bcrxl": NetworkTask(C["bcrxl"], np.arcsinh(X["bcrxl"] / 5), "condition"),
        "kang_ifn": NetworkTask(
            C["kang_ifn"][["condition", "donor"]], np.log1p(per_2000).iloc[:, :60], "condition"
        ),
        "hesc": NetworkTask(hesc, X["hesc"], "stage"),
        "semrau": NetworkTask(semrau, np.log1p(X["semrau"]), "stage"),
        "tissues": tissues._replace(X=tissues.X.iloc[:, :100]),
        "tissues_all": tissues,
    }


class Labelled(NamedTuple):
    """A cohort's modalities as stored, the same as its SOURCE.txt would transform them, and its classes."""

    stored: dict[str, pd.DataFrame]
    prepared: dict[str, pd.DataFrame]
    labels: pd.Series


def _labelled(folder: Path) -> Labelled:
    names = sorted(path.name.split(".")[0] for path in folder.glob("*.csv.gz"))
    stored = {name: table(folder, name) for name in names}
    labels = stored.pop("labels")["label"]
    advice = (folder / "SOURCE.txt").read_text()
    prepared = dict(stored)
    if "take logs" in advice:
        prepared["mrna"] = np.log2(stored["mrna"])
    if "take ranks" in advice:
        prepared["rna"] = (stored["rna"].rank() / (len(labels) + 1)).apply(stats.norm.ppf)
    return Labelled(stored, prepared, labels)


def labelled_cohorts(folder: Path) -> dict[str, Labelled]:
    return {
        path.parent.name: _labelled(path.parent) for path in sorted(folder.glob("clustering_cohorts/*/SOURCE.txt"))
    }
