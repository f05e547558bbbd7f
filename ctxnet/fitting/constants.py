"""The numbers behind the default fits, with the reason for each. docs/networks-model.md describes the stages.

Those of one stage alone stand at the top of its file in `statistics`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """Those called tuned are judgements, which the benchmarks `network_accuracy` and `family` measure."""

    # Many genes. Whole archetypes cost p**2 for every sample and step, and low-rank ones rank**2.
    most_dense_genes: int = 150
    rank: int = 96
    samples_per_component: int = 10  # fewer cannot estimate a component's variance

    # Of the cells, taken to share a network. It sets the ridge of the Markov count loss.
    context_share: float = 0.25

    # Screening. Smooth dependence is the likeliest, so only the first few curves of a column are offered.
    loss_curves: int = 6
    loss_rounds: int = 3
    most_screened_parameters: int = 1000  # evenly spaced ones stand for the rest, which bounds memory

    # Features reach the trainer on these scales, which give each part a step size that suits it. Tuned.
    context_scale: float = 2.0
    side_scale: float = 10.0

    # Candidates. Thresholds are in standard errors of a pooled edge. A ridge of one removes all noise.
    knee: float = 4.0  # an edge beyond so many standard errors is hardly shrunk
    base_threshold: float = 2.0
    thresholds: tuple[float, ...] = (0.7, 1.2)
    network_ridges: tuple[float, ...] = (0.45, 0.75, 1.1)
    loss_ridges: tuple[float, ...] = (0.02, 0.15, 0.5, 1e3)  # the last leaves one model for everyone
    archetypes_to_encoder: float = 1.5  # only the product of the two ridges shrinks; this balances their steps
    deep_encoder_ridge: float = 1 / 30  # it has far more weights than a linear one, and would die otherwise
    published_archetypes: int = 40  # Ellington et al. 2025
    convex_archetypes: int = 10
    most_network_archetypes: int = 32
    most_loss_archetypes: int = 24
    unscreened_archetypes: int = 16

    # Training. Budgets are in steps, since the step size decays to zero over them at any size of cohort. Tuned.
    network_steps: int = 350
    loss_steps: int = 600
    network_members: int = 4  # more gain little; with fewer, a candidate is half of the average or nothing
    loss_members: int = 2  # their candidates differ only in a ridge
    blow_up: float = 100.0  # a loss so many times that of an empty model has diverged


CONSTANTS = Constants()
