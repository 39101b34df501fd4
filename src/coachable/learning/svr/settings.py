"""The settings of both papers. "Tuned" marks a value that the paper does not specify."""

import math
from typing import Annotated, Literal

from pydantic import Field

from coachable.storage.config import ConfigModel

type Fraction = Annotated[float, Field(ge=0, le=1)]
type PositiveFraction = Annotated[float, Field(gt=0, le=1)]
type Positive = Annotated[float, Field(gt=0, le=1e12)]
type Penalty = Annotated[float, Field(ge=0, le=1e12)]
type Count = Annotated[int, Field(ge=1, le=1_000_000)]
type TileCount = Annotated[int, Field(ge=0, le=1024)]
type AdviceForm = Literal["regions", "samples"]


class SvrSettings(ConfigModel):
    """The learner's hyperparameters. Each preset cites the sources of its defaults."""

    solver: Literal["default", "highs"] = "default"
    """`highs` solves each program exactly, as the papers did with CPLEX."""
    tolerance: PositiveFraction = 0.03
    """The default solver's relative duality gap. The true error is about a third of it."""
    tiles: TileCount
    """Tiles per feature; 0 uses only the scaled features."""
    batch_games: Count
    """Episodes between fits."""
    epsilon: Fraction
    """The probability of a random action."""

    gamma: Fraction
    """The discount factor."""
    trace: Fraction
    """λ for the newest batch."""
    trace_games: Positive = 1000
    """The time constant, in episodes, with which λ decays as a transition ages. Tuned."""
    alpha: PositiveFraction
    """The step size from the old value to the λ-return."""
    examples: Count
    """The maximum number of stored examples per action."""
    memory_games: Positive = 500
    """The time constant, in episodes, with which an example's odds of retention decay. Tuned."""

    C: Positive
    """The final penalty on residuals, before division by the number of features."""
    C_start: PositiveFraction
    """The initial fraction of C."""
    C_games: Positive = 10_000
    """The remainder of C is added as 1 − e^(−episodes / C_games). 2005 paper, section 6."""
    C_sharing: Fraction
    """An action's C is also divided by (its example count / 1000) to this power."""
    count_tiles: bool = True
    """Whether tiles count as features when C is divided. Tuned."""
    nu: Penalty
    """ν: the penalty on the offset."""

    advice_form: AdviceForm
    """Preference-KBKR over whole regions, or constraints on sampled states."""
    mu1: Penalty
    """μ1: the penalty on z in a region. Sampled constraints use μ = min(μ1, μ2)."""
    mu2: Penalty
    """μ2: the penalty on ζ in a region."""
    mu_games: Positive
    """The time constant, in episodes, with which μ1 and μ2 decay as a rule ages."""
    margin: Positive = 0.1
    """β for a rule without BY, as a fraction of the range of the targets. Tuned."""
    advice_samples: Count = 100
    """The maximum number of sampled states per condition. Tuned."""

    def compute_c(self, episode_count: int, feature_count: int) -> float:
        progress = 1 - math.exp(-episode_count / self.C_games)
        return self.C * (self.C_start + (1 - self.C_start) * progress) / feature_count


class Svr2005Settings(SvrSettings):
    """Torrey, Walker, Shavlik and Maclin (2005): one-step SARSA and Preference-KBKR.

    The paper prints μ1 = 0.01 and μ2 = 1. Weights have a penalty of 1 in this program, so advice
    with those penalties never changes a weight. Set `mu1` and `mu2` to reproduce that.
    """

    tiles: TileCount = 64  # Section 2.
    batch_games: Count = 100  # Section 3.
    epsilon: Fraction = 0.025  # Section 3: from 0.01 to 0.05.
    gamma: Fraction = 0.96  # Tuned.
    trace: Fraction = 0.0  # Section 3: a one-step look-ahead.
    alpha: PositiveFraction = 0.6  # Tuned.
    examples: Count = 2000  # Tuned.
    C: Positive = 2500  # Section 6.
    C_start: PositiveFraction = 0.1  # Section 6.
    C_sharing: Fraction = 0.0  # Section 6: one C for all actions.
    nu: Penalty = 100  # Section 6.
    advice_form: AdviceForm = "regions"  # Equation 4.
    mu1: Penalty = 2.0  # Not the paper's value: see above.
    mu2: Penalty = 200.0  # Section 6: 100 times μ1.
    mu_games: Positive = 2500  # Section 6.


class Svr2008Settings(SvrSettings):
    """Torrey, Shavlik, Walker and Maclin (2008): SARSA(λ) in batches of 25 episodes."""

    tiles: TileCount = 16  # Tuned.
    batch_games: Count = 25  # "Reinforcement Learning in RoboCup".
    epsilon: Fraction = 0.015  # Tuned, within the 2005 paper's range.
    gamma: Fraction = 0.98  # Tuned.
    trace: Fraction = 0.9  # Tuned.
    alpha: PositiveFraction = 0.5  # Tuned.
    examples: Count = 1500  # Tuned.
    C: Positive = 130  # Tuned.
    C_start: PositiveFraction = 0.5  # Tuned.
    C_sharing: Fraction = 0.5  # Tuned.
    nu: Penalty = 1.0  # Tuned.
    advice_form: AdviceForm = "samples"  # Tuned: the paper has one μ, as this form does.
    mu1: Penalty = 3.0  # Tuned.
    mu2: Penalty = 3.0  # Tuned.
    mu_games: Positive = 250  # Tuned.
