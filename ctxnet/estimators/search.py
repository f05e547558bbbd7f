"""Plan and run the fits of an ensemble: try candidates on validation rows, then train the winners."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from ctxnet.core import Penalties, Settings, Split, Trainer, TrainState
from ctxnet.estimators.ensemble import Job, Workshop
from ctxnet.estimators.resampling import bootstrap, hold_out, padded_splits
from ctxnet.statistics.cohort import Cohort

_VALIDATION_ROWS = 500
_MOST_FOLDS = 3
_AVERAGED_FITS = 2
_VOTES = 1000
Candidate = Any  # a dataclass, whose fields become columns of the search's table


class Trained(NamedTuple):
    """A member of the ensemble, with the job that trained it."""

    job: Job
    state: TrainState


@dataclass(frozen=True)
class Plan:
    """Everything that the fits of one ensemble share.

    Attributes:
        trainer: the trainer of a candidate.
        penalties: those of a candidate, given the rows that it may look at and their effective number.
        settings: completed for each job with those penalties.
        searches: whether there are candidates to choose between.
    """

    cohort: Cohort
    workshop: Workshop
    trainer: Callable[[Candidate], Trainer]
    penalties: Callable[[Candidate, np.ndarray, float], Penalties]
    settings: Settings
    searches: bool
    validation_fraction: float
    rng: np.random.Generator

    def _job(self, candidate: Candidate, split: Split) -> Job:
        rows = np.asarray(split.train.numbers)[np.asarray(split.train.weights) > 0]
        weights = np.bincount(self.cohort.groups[np.unique(rows)], self.cohort.weights[np.unique(rows)])
        penalties = self.penalties(candidate, rows, weights.sum() ** 2 / (weights @ weights))
        settings = jax.tree.map(
            lambda leaf: np.asarray(leaf, np.float32), self.settings._replace(penalties=penalties)
        )
        return Job(self.trainer(candidate), self.rng.integers(2**32, size=2, dtype=np.uint32), split, settings)

    def run(self, fits: list[tuple[Candidate, Split]]) -> list[Trained]:
        """Train each candidate on its split, all together."""
        jobs = [self._job(*fit) for fit in fits]
        return list(map(Trained, jobs, self.workshop.train(jobs)))

    def search_rows(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """(train, validation) rows to compare candidates on. Small cohorts get several folds."""
        expected = self.validation_fraction * len(self.cohort.groups)
        n_folds = int(np.clip(round(_VALIDATION_ROWS / expected), 1, _MOST_FOLDS))
        masks = hold_out(self.cohort.groups, self.validation_fraction, n_folds, self.rng)
        return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]

    def member_rows(self, validated: bool, resampled: bool) -> tuple[np.ndarray, np.ndarray]:
        """(train, validation) rows of one member. Resampling follows the split, so no copy crosses it."""
        groups = self.cohort.groups
        held = np.zeros(len(groups), bool)
        if validated:
            (held,) = hold_out(groups, self.validation_fraction, 1, self.rng)
        rows = np.flatnonzero(~held)
        return bootstrap(rows, groups, self.rng) if resampled else rows, np.flatnonzero(held)


def _validation_losses(plan: Plan, tried: list[Candidate], splits: list[Split]) -> np.ndarray:
    """(candidates, validation groups) weighted losses; infinite for a candidate that diverged."""
    groups = plan.cohort.groups
    losses = np.zeros((len(tried), groups.max() + 1))
    for number, (job, state) in enumerate(plan.run(list(product(tried, splits)))):
        rows = job.split.validation
        shares = np.where(state.diverged, np.inf, state.kept_losses * rows.weights)
        np.add.at(losses[number // len(splits)], groups[rows.numbers], shares)
    return losses[:, np.unique([groups[split.validation.numbers] for split in splits])]


def _win_rates(losses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How often each candidate's row of losses has the least total when the groups are resampled."""
    finite = np.isfinite(losses).all(1)
    if not finite.any():
        return np.eye(len(losses))[0]  # its divergence is reported when it is trained again
    centred = losses[finite] - losses[finite].mean(1, keepdims=True)
    totals = rng.multivariate_normal(losses[finite].sum(1), centred @ centred.T, _VOTES, check_valid="ignore")
    return np.bincount(np.flatnonzero(finite)[totals.argmin(1)], minlength=len(losses)) / _VOTES


def _apportion(rates: np.ndarray, seats: int) -> np.ndarray:
    """Which candidate each of `seats` members is, by D'Hondt's rule."""
    quotients = rates[:, None] / np.arange(1, seats + 1)
    return np.argsort(-quotients, axis=None, kind="stable")[:seats] // seats


def fit_ensemble(
    plan: Plan, tried: list[Candidate], n_bootstraps: int, validated: bool
) -> tuple[list[Trained], pd.DataFrame | None]:
    """The trained members and, if the plan searches, the table of the search that chose them.

    Members go to candidates in proportion to how often each wins on resampled validation rows, so a
    close call is averaged and not decided.
    """
    n_members = _AVERAGED_FITS if plan.searches and n_bootstraps == 1 else n_bootstraps
    member_rows = [plan.member_rows(validated, resampled=n_bootstraps > 1) for _ in range(n_members)]
    splits = padded_splits(member_rows + (plan.search_rows() if plan.searches else []), plan.cohort.weights)
    if not plan.searches:
        return plan.run([(tried[0], split) for split in splits]), None

    losses = _validation_losses(plan, tried, splits[n_members:])
    chosen = _apportion(_win_rates(losses, plan.rng), n_members)
    table = pd.DataFrame(map(asdict, tried)).assign(
        validation_loss=losses.mean(1), members=np.bincount(chosen, minlength=len(tried))
    )
    return plan.run([(tried[number], split) for number, split in zip(chosen, splits)]), table


def history(members: list[Trained]) -> pd.DataFrame:
    """Every member's losses by epoch, and which epoch it kept."""
    tables = []
    for member, (job, state) in enumerate(members):
        epochs = np.arange(1, int(state.epoch) + 1)
        losses = {"train_loss": state.train_losses[epochs - 1]}
        if job.trainer.early_stopping:
            losses["validation_loss"] = state.validation_losses[epochs - 1]
        tables.append(
            pd.DataFrame({"member": member, "epoch": epochs, **losses, "kept": epochs == state.kept_epoch})
        )
    return pd.concat(tables, ignore_index=True)
