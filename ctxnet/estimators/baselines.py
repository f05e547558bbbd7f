"""Networks per partition of the samples, behind the interface of the contextualized ones."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

from ctxnet.cohort.checks import check_choice, check_count, random_generator, some
from ctxnet.cohort.design import Design, as_text
from ctxnet.core.networks import NETWORK_CLASSES, NetworkClass
from ctxnet.estimators.inputs import TrainingData
from ctxnet.estimators.interface import NetworkEstimator
from ctxnet.statistics.archetypes import DenseArchetypes
from ctxnet.statistics.covariance import standard_form
from ctxnet.statistics.moments import remove_means
from ctxnet.statistics.partitions import NO_PART, part_covariances, part_means
from ctxnet.statistics.sample_networks import SampleNetworks


class _PartitionNetworks(NetworkEstimator):
    """A Gaussian for each part. A sample in no known part gets that of the whole population."""

    def __init__(self, *, network: str, means: str, shrink: bool, random_state: Any) -> None:
        self.network = network
        self.means = means
        self.shrink = shrink
        self.random_state = random_state

    @property
    def network_class(self) -> NetworkClass:
        check_choice("network", self.network, NETWORK_CLASSES)
        return NETWORK_CLASSES[self.network]

    def _fit_parts(self, data: TrainingData, rng: np.random.Generator) -> int:
        """Learn the partition, and return its number of parts."""
        return 0

    def _parts(self, design: Design, C: Any) -> np.ndarray:
        """(n,) part numbers."""
        return np.full(np.shape(C)[0], NO_PART)

    def _fit(self, data: TrainingData) -> None:
        check_choice("means", self.means, ["own", "context"])
        pairwise, rng, cohort = self.network_class.pairwise, random_generator(self.random_state), data.cohort
        n_parts = self._fit_parts(data, rng)
        parts = self._parts(data.design, data.frame)
        self.centers_, self.scales_ = data.centers, data.scales
        self.mean_surface_, x = remove_means(cohort, data.x, self.means == "context", rng)
        self.part_means_ = part_means(x, cohort.weights, parts, n_parts) * (self.means == "own")
        covariances = part_covariances(x - self.part_means_[parts], cohort, parts, n_parts, self.shrink, pairwise)
        if self.means == "own" and n_parts:  # a stranger's mean is unknown too
            covariances[NO_PART] += np.cov(self.part_means_[parts].T, aweights=cohort.weights, ddof=0)
        networks, self.part_spreads_ = standard_form(
            covariances if pairwise else np.linalg.inv(covariances), pairwise
        )
        self.archetypes_ = DenseArchetypes(networks.astype(np.float32))

    def _networks(self, C: Any) -> SampleNetworks:
        parts = self._parts(self.design_, C)
        means = self.mean_surface_(self.design_.transform(C)) + self.part_means_[parts]
        return SampleNetworks(
            self.network_class,
            self.archetypes_,
            np.eye(len(self.part_means_), dtype=np.float32)[parts],
            self.centers_ + self.scales_ * means,
            self.scales_ * self.part_spreads_[parts],
        )


class PopulationNetworks(_PartitionNetworks):
    """One network for everyone.

    Args:
        network: "markov", "neighborhood" or "correlation".
        means: "own" is one mean, as in the paper; "context" is the default fit's regression on context.
        shrink: whether to shrink the covariance's eigenvalues by cross-validation.
        random_state: a seed, used only to fill missing values.
    """

    def __init__(
        self, *, network: str = "markov", means: str = "own", shrink: bool = False, random_state: Any = None
    ) -> None:
        super().__init__(network=network, means=means, shrink=shrink, random_state=random_state)


class ClusterNetworks(_PartitionNetworks):
    """A network for each k-means cluster of the standardised contexts.

    Args:
        n_clusters: how many clusters.
        network, means, shrink, random_state: as for `CohortNetworks`.
    """

    def __init__(
        self,
        n_clusters: int = 25,
        *,
        network: str = "markov",
        means: str = "own",
        shrink: bool = False,
        random_state: Any = None,
    ) -> None:
        super().__init__(network=network, means=means, shrink=shrink, random_state=random_state)
        self.n_clusters = n_clusters

    def _fit_parts(self, data: TrainingData, rng: np.random.Generator) -> int:
        check_count("n_clusters", self.n_clusters)
        k_means = KMeans(self.n_clusters, random_state=rng.integers(2**31))
        self.cluster_centers_ = k_means.fit(
            data.cohort.context, sample_weight=data.cohort.weights
        ).cluster_centers_
        return self.n_clusters

    def _parts(self, design: Design, C: Any) -> np.ndarray:
        return pairwise_distances_argmin(design.transform(C), self.cluster_centers_)


class CohortNetworks(_PartitionNetworks):
    """A network for each cohort, such as each disease.

    Args:
        cohort: the column of C that names the cohort, or a list of columns (indicators, say) whose
            combinations do. Columns of an array go by position.
        network: "markov", "neighborhood" or "correlation".
        means: "own" is each cohort's mean, as in the paper; "context" is the default fit's regression.
        shrink: whether to shrink each cohort toward the pooled network, as far as cross-validation says.
            Without it, a cohort with too few samples for a covariance takes the pooled one.
        random_state: a seed, used only to fill missing values.
    """

    def __init__(
        self,
        cohort: Hashable | list[Hashable] = 0,
        *,
        network: str = "markov",
        means: str = "own",
        shrink: bool = False,
        random_state: Any = None,
    ) -> None:
        super().__init__(network=network, means=means, shrink=shrink, random_state=random_state)
        self.cohort = cohort

    def _labels(self, design: Design, C: Any) -> pd.Series:
        wanted = self.cohort if isinstance(self.cohort, list) else [self.cohort]
        positions = design.columns.get_indexer(wanted)
        if positions.min() < 0:
            raise ValueError(f"cohort={self.cohort!r} is not among the columns of C: {some(design.columns)}.")
        first, *others = (as_text(column) for _, column in design.select(C).iloc[:, positions].items())
        return (
            first.astype("string").str.cat([other.to_numpy() for other in others], sep=", ") if others else first
        )

    def _fit_parts(self, data: TrainingData, rng: np.random.Generator) -> int:
        self.cohorts_ = pd.Index(sorted(self._labels(data.design, data.frame).dropna().unique()))
        if len(self.cohorts_) > len(data.frame) / 2:
            raise ValueError(f"cohort={self.cohort!r} gives most samples a cohort of their own. Name a category.")
        return len(self.cohorts_)

    def _parts(self, design: Design, C: Any) -> np.ndarray:
        return self.cohorts_.get_indexer(self._labels(design, C))
