"""The strongest edges of every group and sample, as a page's script reads them."""

from typing import Any

import numpy as np
import pandas as pd

from ctxnet.cohort.page.parts import Grouping, numbers, packed
from ctxnet.cohort.pictures.layout import LEAST_SCALE, WIDTH_OF_GAP, modules
from ctxnet.cohort.tables.design import as_text
from ctxnet.estimators.contextualized import ContextualizedNetworks
from ctxnet.statistics.limits import ENTRIES_AT_ONCE

_N_EDGES = 60
_GENES_OF_A_SAMPLE = 150  # its edges are sought among so many hubs, since each sample costs their square
_STEPS = 10_000  # in an edge of one
_MEANINGS = {
    True: ("correlations", "Positive means that two genes rise together."),
    False: ("partial correlations", "Positive means that two genes rise together when all others are held fixed."),
}


def _of_samples(model: ContextualizedNetworks, context: pd.DataFrame, count: int) -> tuple[np.ndarray, np.ndarray]:
    """(n, count, 2) positions of the genes of each sample's strongest edges, and their (n, count) weights."""
    genes = np.sort(model.genes_.get_indexer(model.hubs(context).index[:_GENES_OF_A_SAMPLE]))
    pairs = np.transpose(np.triu_indices(len(genes), 1))
    size = 16 * ENTRIES_AT_ONCE // len(genes) ** 2
    ends, weights = [], []
    for start in range(0, len(context), size):
        edges = model.edges_among(context.iloc[start : start + size], model.genes_[genes])[:, *pairs.T]
        best = np.argsort(-np.abs(edges), axis=1)[:, :count]
        ends.append(genes[pairs][best])
        weights.append(np.take_along_axis(edges, best, 1))
    return np.concatenate(ends), np.concatenate(weights)


def network_view(
    model: ContextualizedNetworks, context: pd.DataFrame, groupings: list[Grouping]
) -> dict[str, Any]:
    """What network.js draws. Genes are numbered by their place on one ring."""
    names, usual = model.genes_, model.mean_network(context).to_numpy()

    def strongest(network: np.ndarray) -> pd.DataFrame:
        table = model._edge_table({"weight": network}, "weight", _N_EDGES)
        table = table.assign(**{end: names.get_indexer(table[end]) for end in ("source", "target")})
        return table.assign(usual=usual[table["source"], table["target"]])

    cohort, groups = strongest(usual), {}
    for grouping in groupings:
        members = context.groupby(as_text(grouping.labels).to_numpy()).indices
        groups[grouping.name] = dict(zip(members, map(strongest, model._mean_networks(context, members.values()))))
    every = pd.concat([cohort, *(table for levels in groups.values() for table in levels.values())])
    totals = every["weight"].abs().groupby([every["source"], every["target"]]).sum().reset_index()
    ring = modules(totals["source"], totals["target"], totals["weight"])
    ends, weights = _of_samples(model, context, len(cohort))
    ring = ring.reindex(pd.unique(np.r_[ring.index, ends.ravel()]), fill_value=ring.max() + 1)

    def listed(table: pd.DataFrame) -> list[tuple]:
        table = table[table["weight"] != 0]
        places = (ring.index.get_indexer(table[end]).tolist() for end in ("source", "target"))
        return list(zip(*places, numbers(table["weight"]), numbers(table["usual"])))

    edge_name, meaning = _MEANINGS[model.network_class.pairwise]
    is_limited = len(names) > _GENES_OF_A_SAMPLE
    return {
        "genes": list(map(str, names[ring.index])),
        "modules": ring.tolist(),
        "gap": WIDTH_OF_GAP,
        "scale": float(max(every["weight"].abs().max(), LEAST_SCALE)),
        "nEdges": len(cohort),
        "cohort": listed(cohort),
        "groups": {name: {level: listed(own) for level, own in levels.items()} for name, levels in groups.items()},
        "sampleEnds": packed(ring.index.get_indexer(ends.ravel()).astype("<u2")),
        "sampleWeights": packed(np.rint(_STEPS * weights).astype("<i2")),
        "steps": _STEPS,
        "sampleLimit": f", among the {_GENES_OF_A_SAMPLE} genes with the strongest edges" if is_limited else "",
        "edgeName": edge_name,
        "edgeMeaning": meaning,
    }
