"""The contextualized network estimators."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ctxnet import core
from ctxnet.cohort.checks import check_between, check_choice, check_count, random_generator
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.jobs.execution import Execution
from ctxnet.cohort.storage.records import saved_as
from ctxnet.cohort.tables import SampleOrder, TableLike
from ctxnet.estimators.inputs import prior_matrix, training_data
from ctxnet.estimators.interface import NetworkEstimator
from ctxnet.estimators.settings import ENCODERS, Encoder, TrainingSettings
from ctxnet.fitting.network_records import FittedNetworks
from ctxnet.fitting.networks import NetworkSettings, fit_networks
from ctxnet.statistics.edge_intervals import edge_limits
from ctxnet.statistics.graphs import existing_edges
from ctxnet.statistics.intervals import Intervals

# The estimator of each network class, by that class's name. Defining a subclass adds it.
ESTIMATORS: dict[str, type[ContextualizedNetworks]] = {}
_PUBLISHED: dict[str, Any] = {
    "n_archetypes": 40,
    "mixing": "unconstrained",
    "encoder": "mlp",
    "penalty": None,
    "means": "mixed",
    "variances": "equal",
    "screen_context": False,
    "standardize": False,
    "rank": None,
    "learning_rate": 1e-3,
    "batch_size": 10,
    "max_epochs": 100,
    "patience": 5,
}


@dataclass(kw_only=True, eq=False, repr=False)
class ContextualizedNetworks(TrainingSettings[FittedNetworks], NetworkEstimator[FittedNetworks]):
    """A network for every sample, mixed from archetypes by an encoder of the sample's context.

    A subclass sets `network_class` to a `core.NetworkClass`, and needs nothing else.

    Args:
        encoder: "linear" (the default), "mlp", "additive", or a function from the number of archetypes to a
            Flax module.
        n_archetypes: how many each member of the ensemble mixes. By default the search chooses, or 40 without one.
        mixing: "convex" or "unconstrained" weights. By default, "auto", the search tries both.
        penalty: by default, "auto", validation rows choose the shrinkage, and may choose one pooled network.
            `None` has no shrinkage and no search.
        prior_network: (p, p) correlations or partial correlations to start from and to shrink toward. A DataFrame
            may lack genes, whose edges are then zero, and may have others.
        means: "context" (the default) removes a regression on context first. "mixed" mixes intercepts from
            archetypes.
        variances: "context" (the default) gives each gene a variance that depends on context. "equal" gives
            all genes one.
        screen_context: whether the encoder sees only the lines, curves and products that score tests pick.
            Default true.
        standardize: whether X, and an unscreened C, are scaled to unit variance while fitting. Default true.
        rank: of the archetypes. `None` leaves them whole. The default, "auto", is up to 96 above 150 genes.
            Single edges move beside those.

    Attributes:
        relevant_context_: the columns of C that the networks depend on, and that no other column stands in for.
        logged_: whether X was on a linear scale. Edges, coefficients and precisions are then those of log X.
    """

    mixing: str = "auto"
    encoder: str | Encoder = "linear"
    penalty: str | None = "auto"
    prior_network: TableLike | None = None
    means: str = "context"
    variances: str = "context"
    screen_context: bool = True
    standardize: bool = True
    rank: int | str | None = "auto"

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if isinstance(network_class := vars(cls).get("network_class"), core.NetworkClass):
            ESTIMATORS.setdefault(network_class.name, cls)

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The recipe of Ellington et al. 2025, with one member unless `n_bootstraps` is given.

        Args:
            **overrides: any of the constructor's arguments, in the place of the published values.

        Returns:
            An unfitted estimator.
        """
        return cls(**_PUBLISHED | overrides)

    def _settings(self, genes: pd.Index) -> NetworkSettings:
        check_choice("mixing", self.mixing, ["auto", "convex", "unconstrained"])
        check_choice("penalty", self.penalty, ["auto", None])
        check_choice("means", self.means, ["context", "mixed"])
        check_choice("variances", self.variances, ["context", "equal"])
        if self.means == "mixed" and self.variances == "context":
            raise InputError('means="mixed" needs variances="equal": variances are fitted to centred genes.')
        check_count("rank", None if self.rank == "auto" else self.rank, least=2, optional=True)
        return NetworkSettings(
            network_class=self.network_class,
            mixing=self.mixing,
            penalized=self.penalty is not None,
            prior_network=prior_matrix(self.prior_network, genes),
            means_follow_context=self.means == "context",
            variances_follow_context=self.variances == "context",
            screen_context=self.screen_context,
            standardize=self.standardize,
            rank=self.rank,
        )

    def fit(
        self,
        C: TableLike,
        X: TableLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        size_factors: ArrayLike | None = None,
    ) -> Self:
        """Learn how the network depends on the context.

        Args:
            C: (n, m) contexts: numbers, strings or categories, which may have gaps.
            X: (n, p) expression, which may have gaps. Values on a linear scale are logged.
            sample_weight: (n,) non-negative weights.
            groups: (n,) labels, such as patients. A group never straddles a split or a resample.
            size_factors: (n,) depths, such as each cell's total count. With them X is raw counts, and the networks
                are those of the expression behind the counts.

        Returns:
            This estimator, fitted.
        """
        data = training_data(C, X, sample_weight, groups, size_factors, rescale=self.variances == "context")
        settings, recipe = self._settings(data.genes.features), self._recipe(ENCODERS)
        title = f"{self.network_class.name} networks"
        with Execution.of(self, (C, X, sample_weight, groups, size_factors), title, "fit") as execution:
            self.fitted_ = fit_networks(data, settings, recipe, random_generator(self.random_state), execution)
        return self

    @property
    def relevant_context_(self) -> pd.Index:
        return self._record.relevant_context

    @property
    def logged_(self) -> bool:
        return self._record.function.logarithm is not None

    @property
    def of_counts_(self) -> bool:
        return self._record.function.of_counts

    def _intervals(self, C: TableLike, for_graphs: bool = False) -> tuple[Intervals, np.ndarray]:
        """The fitted intervals, and their inputs for these contexts."""
        intervals = self._record.intervals
        if intervals is None or (for_graphs and intervals.q_values is None):
            raise InputError(
                'This needs a whole ensemble, fitted by this release with variances="context" and not of counts. '
                "Otherwise fit with n_bootstraps and compare `members()`."
            )
        return intervals, self._record.function.interval_inputs(C, self.sample_networks(C))

    def predict_graphs(self, C: TableLike, false_discovery_rate: float = 0.1) -> np.ndarray:
        """Which correlations or partial correlations each sample has.

        Args:
            C: (n, m) contexts.
            false_discovery_rate: the expected share of a sample's edges that do not exist. Default 0.1.

        Returns:
            (n, p, p) symmetric edges, freed of shrinkage. Those that are not shown to exist are zero.
        """
        check_between("false_discovery_rate", false_discovery_rate, 0, 1)
        intervals, inputs = self._intervals(C, for_graphs=True)
        return self._stack(
            C, partial(existing_edges, intervals, rate=false_discovery_rate), np.float32, also=[inputs]
        )[0]

    def significant_edges(self, C: TableLike, false_discovery_rate: float = 0.1) -> pd.DataFrame:
        """Which edges a group has on average, as `predict_graphs` decides for one sample.

        Args:
            C: (n, m) contexts of one sample or of a group.
            false_discovery_rate: the expected share of the listed edges that do not exist. Default 0.1.

        Returns:
            A row for each edge, strongest first: source, target, and its weight freed of shrinkage.
        """
        check_between("false_discovery_rate", false_discovery_rate, 0, 1)
        intervals, inputs = self._intervals(C, for_graphs=True)
        average = self.sample_networks(C).average()
        (graph,) = existing_edges(intervals, average, inputs.mean(0, keepdims=True), false_discovery_rate)
        n_edges = int(np.count_nonzero(graph)) // 2
        return self._edge_table({"weight": graph}, "weight", max(n_edges, 1))[:n_edges]

    def predict_intervals(self, C: TableLike, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Confidence limits for each correlation or partial correlation of each sample.

        They are centred on an estimate freed of shrinkage, and so not on the predicted network.

        Args:
            C: (n, m) contexts.
            level: the share of true edges that the intervals should cover.

        Returns:
            The (n, p, p) lower limits, and the upper ones.
        """
        check_between("level", level, 0, 1)
        intervals, inputs = self._intervals(C)
        lower, upper = self._stack(C, partial(edge_limits, intervals, level=level), np.float32, 2, also=[inputs])
        return lower, upper

    def flag_unfamiliar(self, C: TableLike) -> np.ndarray | pd.Series:
        """Find the contexts that are unlike any in training: a new category, or far from the training rows.

        Args:
            C: (n, m) contexts.

        Returns:
            (n,) flags: a Series if `C` names its samples.
        """
        flags = self.design_.has_new_level(C) | self._record.novelty.is_novel(self.design_.transform(C))
        return SampleOrder.of(C).label(flags, "unfamiliar")


@saved_as("markov_networks")
class ContextualizedMarkovNetworks(ContextualizedNetworks):
    """An undirected network of conditional dependence for every sample: the usual choice.

    Each sample's network is mixed from archetypes by an encoder of its context. The defaults need no tuning,
    and `paper()` gives the published recipe.

    Examples:
        >>> from ctxnet.cohort.simulated import sliding_correlation
        >>> C, X = sliding_correlation(1000)  # two genes, whose correlation is the context
        >>> model = ContextualizedMarkovNetworks(random_state=0).fit(C, X)
        >>> np.sign(model.predict_partial_correlations([[-0.6], [0.6]])[:, 0, 1]).tolist()
        [-1.0, 1.0]
    """

    network_class = core.MARKOV


@saved_as("neighborhood_networks")
class ContextualizedNeighborhoodNetworks(ContextualizedNetworks):
    """For every sample, a regression of each gene on all the others: the lowest prediction error.

    Each sample's network is mixed from archetypes by an encoder of its context. The defaults need no tuning,
    and `paper()` gives the published recipe.

    Examples:
        >>> from ctxnet.cohort.simulated import sliding_correlation
        >>> C, X = sliding_correlation(1000)
        >>> ContextualizedNeighborhoodNetworks(random_state=0).fit(C, X).predict_networks(C[:3]).shape
        (3, 2, 2)
    """

    network_class = core.NEIGHBORHOOD


@saved_as("correlation_networks")
class ContextualizedCorrelationNetworks(ContextualizedNetworks):
    """For every sample, a regression of each gene on each other gene alone: co-expression, direct or not.

    Each sample's network is mixed from archetypes by an encoder of its context. The defaults need no tuning,
    and `paper()` gives the published recipe.

    Examples:
        >>> from ctxnet.cohort.simulated import sliding_correlation
        >>> C, X = sliding_correlation(1000)
        >>> model = ContextualizedCorrelationNetworks(random_state=0).fit(C, X)
        >>> bool(abs(model.predict_correlation([[0.5]])[0, 0, 1] - 0.5) < 0.15)
        True
    """

    network_class = core.CORRELATION
