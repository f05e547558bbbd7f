"""The three contextualized network estimators."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from flax import linen as nn
from sklearn.utils.validation import check_is_fitted

from ctxnet import core
from ctxnet.cohort.checks import check_between, check_choice, check_count, check_memory, random_generator
from ctxnet.cohort.design import Design
from ctxnet.cohort.progress import progress_bar
from ctxnet.cohort.tables import labelled
from ctxnet.estimators.candidates import Candidate, candidates
from ctxnet.estimators.ensemble import Workshop, check_converged
from ctxnet.estimators.inputs import TrainingData, prior_matrix
from ctxnet.estimators.interface import NetworkEstimator
from ctxnet.estimators.members import Member, joint_archetypes, joint_weights, mean_side
from ctxnet.estimators.problem import (
    Problem,
    as_archetypes,
    encoder_inputs,
    low_rank_problem,
    pooled_network,
    scaled_problem,
    screen_network,
    side_inputs,
    unscaled_problem,
)
from ctxnet.estimators.search import Plan, fit_ensemble, history
from ctxnet.estimators.settings import ENCODERS, TrainingSettings
from ctxnet.statistics.familiarity import Familiarity
from ctxnet.statistics.influence import EdgeIntervals
from ctxnet.statistics.moments import Surface, remove_means
from ctxnet.statistics.sample_networks import SampleNetworks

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
_MOST_DENSE_GENES = 150
_AUTOMATIC_RANK = 96
_STEPS = 350


@dataclass(kw_only=True, eq=False, repr=False)
class ContextualizedNetworks(TrainingSettings, NetworkEstimator):
    """A network for every sample, mixed from archetypes by an encoder of the sample's context.

    The defaults need no tuning, and `paper()` gives the published recipe.

    Args:
        n_archetypes: per member of the ensemble. `None` leaves it to the search, or is 40 without one.
        mixing: "convex", "unconstrained", or "auto" to let the search try both.
        encoder: "linear", "mlp", "additive", or a function from the number of archetypes to a Flax module.
        penalty: "auto" chooses shrinkage on validation rows, and may choose one pooled network. `None`
            has none.
        l1: the paper's lambda, on every sample's network.
        prior_network: (p, p) standardised edges to start from and to shrink toward.
        means: "context" removes a regression on context first; "mixed" mixes intercepts from archetypes.
        variances: "context" gives each gene a variance that depends on context; "equal" gives all one.
        screen_context: whether the encoder sees only the lines, curves and products that score tests pick.
        standardize: whether to scale X, and an unscreened C, to unit variance while fitting.
        rank: of the archetypes. `None` leaves them whole; "auto" is 96 above 150 genes.
        max_epochs: `None` is about 350 steps, and 3 epochs where that stays near 1,000 steps.
        patience: stop after so many epochs without a new best on validation rows, and keep the best.
            `None` trains on all rows while the learning rate decays to zero.

    `TrainingSettings` describes the other arguments.

    Attributes:
        archetypes_: the ensemble's standardised archetypes, in the order of `mixing_weights`.
        relevant_context_: the columns of C that the networks depend on.
        search_: each candidate's validation loss and number of members, if there was a search.
        history_: the loss of every member in every epoch.
    """

    mixing: str = "auto"
    encoder: str | Callable[[int], nn.Module] = "linear"
    penalty: str | None = "auto"
    prior_network: Any = None
    means: str = "context"
    variances: str = "context"
    screen_context: bool = True
    standardize: bool = True
    rank: int | str | None = "auto"

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The recipe of Ellington et al. 2025, with one member unless `n_bootstraps` is given."""
        return cls(**_PUBLISHED | overrides)

    def _check_settings(self) -> None:
        check_choice("mixing", self.mixing, ["auto", "convex", "unconstrained"])
        check_choice("penalty", self.penalty, ["auto", None])
        check_choice("means", self.means, ["context", "mixed"])
        check_choice("variances", self.variances, ["context", "equal"])
        if self.means == "mixed" and self.variances == "context":
            raise ValueError('means="mixed" needs variances="equal": variances are fitted to centred genes.')
        check_count("rank", None if self.rank == "auto" else self.rank, least=2, optional=True)
        self._check_training(ENCODERS)

    def _rank(self, n: int, p: int) -> int | None:
        separable = self.variances == "context" and self.prior_network is None
        rank = self.rank
        if isinstance(rank, str):
            rank = min(_AUTOMATIC_RANK, max(2, n // 10)) if separable and p > _MOST_DENSE_GENES else None
        if rank is not None and not separable:
            raise ValueError('rank needs variances="context" and no prior_network.')
        if rank is None:
            stacks = (self.n_archetypes or 40) * (self.n_bootstraps + 8) + 4 * max(self.batch_size, 256)
            check_memory(8 * stacks * p**2, f"Fitting whole archetypes of {p:,} genes", "Use the default rank.")
            return None
        check_memory(24 * p * (p + n), f"Fitting {p:,} genes in {n:,} samples", "Keep fewer genes.")
        return min(rank, p)

    def _plan(self, data: TrainingData, problem: Problem, rng: np.random.Generator, bar: Any) -> Plan:
        cohort, prior = data.cohort, prior_matrix(self.prior_network, data.genes)
        encoder = self.encoder if callable(self.encoder) else ENCODERS[self.encoder]

        def trainer(candidate: Candidate) -> core.Trainer:
            mixer = encoder(candidate.n_archetypes) if candidate.n_archetypes else None
            has_base = self.penalty is not None or mixer is None
            model = core.Contextualized(problem.sample_model, mixer, candidate.convex, has_base)
            epochs, stops = self._epochs(len(problem.x), _STEPS), self.patience is not None
            return core.Trainer(model, self.batch_size, epochs, self.optimizer, stops, cosine_decay=not stops)

        def origin(candidate: Candidate, rows: np.ndarray) -> np.ndarray | None:
            if candidate.from_pooled and problem.side is not None:
                return pooled_network(problem.x[rows], cohort.groups[rows], self.network_class.pairwise)[0]
            # Zeros give all candidates one shape, and so one compiled program.
            return np.zeros(2 * problem.x.shape[1:]) if prior is None and self.penalty else prior

        def penalties(candidate: Candidate, rows: np.ndarray, n: float) -> core.Penalties:
            shrinkage = candidate.penalties(n, problem.x.shape[1], samples.context.shape[1])
            start = origin(candidate, rows)
            return (shrinkage if self.penalty else core.Penalties())._replace(
                l1=self.l1 or None, origin=None if start is None else {"network": start}
            )

        side = None if self.side_ is None else side_inputs(self.side_, cohort.context)
        samples = core.Samples(self._encoder_inputs(data.design, data.frame, cohort.context), problem.x, side)
        settings, workshop = (
            core.Settings(None, self.learning_rate, self.patience or 0),
            Workshop.of(self, samples, bar),
        )
        return Plan(
            cohort, workshop, trainer, penalties, settings, self.penalty is not None, self.validation_fraction, rng
        )

    def _fit(self, data: TrainingData) -> None:
        self._check_settings()
        cohort, rng, rank = data.cohort, random_generator(self.random_state), self._rank(*data.x.shape)
        self.centers_, self.scales_ = data.centers, data.scales
        self.mean_surface_, x = remove_means(cohort, data.x, self.means == "context", rng)
        if not self.standardize:
            x, self.scales_ = x * data.scales.astype(np.float32), np.ones_like(data.scales)
            self.mean_surface_ = self.mean_surface_.times(data.scales)
            if self.means == "mixed":
                x += self.mean_surface_.intercepts + data.centers.astype(np.float32)
                self.mean_surface_, self.centers_ = Surface.constant(0 * x[0]), np.zeros_like(data.centers)
        if rank is not None:
            problem = low_rank_problem(cohort, x, self.network_class, rank)
        elif self.variances == "context":
            problem = scaled_problem(cohort, x, self.network_class)
        else:
            problem = unscaled_problem(cohort, x, core.NetworkModel(self.network_class, self.means == "mixed"))
        x = x[cohort.independent]  # all that is needed of the residuals from here on
        self.spread_surface_, self.side_, self.subspace_ = problem.log_spreads, problem.side, problem.subspace
        self.features_ = screen_network(cohort, problem, self.mean_surface_) if self.screen_context else None

        with progress_bar(None, f"{self.network_class.name} networks", "fit", self.progress) as bar:
            plan = self._plan(data, problem, rng, bar)
            n_features = plan.workshop.samples.context.shape[1]
            tried = [Candidate(n_features and (self.n_archetypes or 40), convex=self.mixing == "convex")]
            if plan.searches:
                tried = candidates(self.n_archetypes, self.mixing, n_features, rank is not None)
            trained, self.search_ = fit_ensemble(
                plan, tried, self.n_bootstraps, validated=self.patience is not None
            )
        empty_loss = np.einsum("np,np->", problem.x, problem.x, dtype=float) / len(problem.x)
        for member in trained:
            check_converged(member.state, empty_loss * (problem.x.shape[1] if self.network_class.pairwise else 1))
        self.history_ = history(trained)
        self._set_members([Member.of(member) for member in trained])
        self._describe(data, x)

    def _set_members(self, members: list[Member]) -> None:
        archetypes = joint_archetypes(members)
        self.members_, self.intercepts_ = members, archetypes.get("intercepts")
        self.archetypes_ = as_archetypes(archetypes["network"], self.subspace_)
        self.intervals_: EdgeIntervals | None = None

    def _describe(self, data: TrainingData, residuals: np.ndarray) -> None:
        """What the training rows say of the finished model: its noise, intervals and familiar contexts."""
        rows, context = data.cohort.independent, data.cohort.context
        self.noise_ = 1.0
        networks = self._networks_of(data.design, data.frame.iloc[rows])
        z = (residuals * self.scales_ / networks.spreads).astype(np.float32)
        if not self.network_class.pairwise:
            self.noise_ = float(np.mean(networks[:2000].joint_errors(z[:2000]) ** 2))
        if self.side_ is not None:
            self.intervals_ = EdgeIntervals.fit(networks, z)

        everything = np.arange(context.shape[1])
        relevant = everything if self.features_ is None else self.features_.columns
        varying = any(member.params.archetypes for member in self.members_)
        self.relevant_context_ = data.design.columns[np.unique(data.design.sources[relevant if varying else []])]
        others = (self.mean_surface_.features, self.spread_surface_.features, self.side_)
        used = np.concatenate([relevant, *(features.columns for features in others if features is not None)])
        self.familiarity_ = Familiarity.fit(context, rows, np.unique(used))

    def _encoder_inputs(self, design: Design, C: Any, context: np.ndarray) -> np.ndarray:
        if self.features_ is not None:
            return encoder_inputs(self.features_, context)
        return context if self.standardize else design.transform(C, standardize=False)

    def _networks_of(self, design: Design, C: Any) -> SampleNetworks:
        context = design.transform(C)
        weights = joint_weights(self.members_, self._encoder_inputs(design, C, context))
        if not np.isfinite(weights).all():
            raise FloatingPointError("Some contexts are so far from those of training that the encoder overflows.")
        log_spreads = self.spread_surface_(context)
        if self.side_ is not None:
            log_spreads = log_spreads - mean_side(self.members_, "log_scales", side_inputs(self.side_, context))
        spreads = self.scales_ * np.exp(log_spreads.clip(-30, 30)) * self.archetypes_.spread_factors(weights)
        means = self.centers_ + self.scales_ * self.mean_surface_(context)
        return SampleNetworks(
            self.network_class, self.archetypes_, weights, means, spreads, self.intercepts_, self.noise_
        )

    def _networks(self, C: Any) -> SampleNetworks:
        return self._networks_of(self.design_, C)

    def members(self) -> list[Self]:
        """Each bootstrap, or each of the averaged fits, as a fitted estimator of its own."""
        check_is_fitted(self, "genes_")
        singles = [copy(self) for _ in self.members_]
        for single, member in zip(singles, self.members_):
            single._set_members([member])
        return singles

    def predict_intervals(self, C: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """(n, p, p) lower and upper confidence limits for each (partial) correlation.

        They are centred on an estimate freed of shrinkage, and so not on the predicted network.
        """
        check_is_fitted(self, "genes_")
        check_between("level", level, 0, 1)
        intervals = self.intervals_
        if intervals is None:
            raise ValueError(
                'Intervals need a whole ensemble of full rank with variances="context". '
                "Otherwise fit with n_bootstraps and compare `members()`."
            )
        return self._stack(C, lambda networks: intervals.bounds(networks, level), np.float32, copies=2)

    def flag_unfamiliar(self, C: Any) -> Any:
        """(n,) flags of contexts unlike any in training: a new category, or far from the training rows."""
        check_is_fitted(self, "genes_")
        flags = self.design_.has_new_level(C) | self.familiarity_.is_strange(self.design_.transform(C))
        return labelled(flags, C, "unfamiliar")


class ContextualizedMarkovNetworks(ContextualizedNetworks):
    """Undirected networks of conditional dependence. See `ContextualizedNetworks` for the arguments."""

    network_class = core.MARKOV


class ContextualizedNeighborhoodNetworks(ContextualizedNetworks):
    """Each gene regressed on all the others. See `ContextualizedNetworks` for the arguments."""

    network_class = core.NEIGHBORHOOD


class ContextualizedCorrelationNetworks(ContextualizedNetworks):
    """Each gene regressed on each other gene alone. See `ContextualizedNetworks` for the arguments."""

    network_class = core.CORRELATION


ESTIMATORS: dict[str, type[ContextualizedNetworks]] = {
    "markov": ContextualizedMarkovNetworks,
    "neighborhood": ContextualizedNeighborhoodNetworks,
    "correlation": ContextualizedCorrelationNetworks,
}
