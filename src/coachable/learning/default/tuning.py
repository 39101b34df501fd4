"""The default learner's constants."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReplayConstants:
    batch_steps: tuple[int, int] = 32, 256  # Between these, a batch is 1% of all steps so far.
    ratios: tuple[int, int] = 32, 128  # Replayed steps per new step.
    decay_start_step: int = 5_000  # From here the ratio falls with the square root of the steps.
    noise_factor: float = 2.0  # The early ratio is this much higher without noise, and lower with.
    averaging_rates: tuple[float, float] = 0.15, 0.04  # Of the weights: at first, and with noise.
    epochs: tuple[int, int] = 2, 3  # Per sample: with one view, and with several to evaluate.
    min_minibatches: int = 4
    growth_between_rescales: float = 0.2


@dataclass(frozen=True)
class TargetConstants:
    gammas: tuple[float, float] = 0.9, 0.995
    short_horizon_mix: float = 0.1  # The long horizon's first weight in the short one.
    horizon_growth_steps: int = 8_000
    lambdas: tuple[float, float] = 0.3, 0.95  # A high λ propagates rewards fast, but adds noise.
    lambda_noise_gain: float = 1.5
    trace_cut_gaps: float = 4.0  # An action this many mean gaps below the best cuts λ to λ/e.
    gap_scale: float = 5.0  # Advantage learning: gaps are enlarged to exceed approximation error.
    high_noise_fraction: float = 0.15  # Of the variance of the values, left unexplained.
    additive_change_rate: float = 0.25  # Rewards that change this often may be sums over objects.
    smoothing: float = 0.1


@dataclass(frozen=True)
class ExplorationConstants:
    initial_epsilon: float = 0.1
    epsilon_halving_steps: int = 1_000
    bonus_halving_steps: int = 4_000
    discount: float = 0.95  # Of future novelty, and also its λ.
    terminal_fraction: float = 0.9  # Of the mean intrinsic value. At 0, it would avoid termination.
    coefficients: tuple[float, float] = 0.6, 2.0  # For very noisy and for noiseless returns.
    midpoint_noise_fraction: float = 0.08
    dense_reward_factor: float = 0.15
    untried_bonus: float = 2.0
    repeat_penalty: float = 0.3
    risk_aversion: float = 3.0
    min_scale_penalties: float = 5.0
    termination_rate_ramp: tuple[float, float] = 1 / 14, 1 / 5  # The minimum scale phases in.


@dataclass(frozen=True)
class LassoConstants:
    noise_gain: float = 8.0
    max_noise_penalty: float = 0.09
    max_sampling_penalty: float = 0.3
    useful_norm: float = 0.6  # An input with this fraction of the largest weight norm is useful.
    min_factors: tuple[float, float] = 0.12, 0.6  # Of the penalty, for a useful input.
    noise_input_count: float = 12.0


@dataclass(frozen=True)
class ActorConstants:
    step: float = 0.2  # Of a code, along the critic's gradient, whose root mean square is made 1.
    advice_pull: float = 0.4
    bound_margin: float = 0.1  # A code may pass a bound by this, so that the action rests on it.
    category_trials: int = 4  # Per replayed step.
    code_std: float = 3**-0.5  # That of a uniform code.
    replay_gain: float = 13_500.0  # The ratio is this over the square root of the steps.
    replay_ratios: tuple[int, int] = 96, 384


@dataclass(frozen=True)
class Regime:
    """A long horizon needs long traces, hence recent steps, and gives the actor noisy gradients."""

    lambdas: tuple[float, float]
    recency: float  # A step is replayed in proportion to this power of its position.
    center_pull: float  # It keeps a weak gradient from driving an action to a bound.
    learning_rate: float
    smoothing_std: float  # Of the noise on the actor's codes, where the critic judges them.
    ignores_advice: bool  # With short traces, the actor's own policy can be learned off-policy.


@dataclass(frozen=True)
class NoiseConstants:
    stds: tuple[float, float] = 0.12, 0.5  # At last, and at first.
    halving_steps: int = 2_000
    max_cost: float = 0.008  # Per step, in stds of the values.
    correlations: tuple[float, float] = 0.4, 0.97  # Of successive steps: usually, and in a search.
    categorical_factor: float = 2.0
    signal_tolerance: float = 1e-4


ACTOR, NOISE = ActorConstants(), NoiseConstants()
SHORT_REGIME, LONG_REGIME = (
    Regime((0.3, 0.65), 0, 0.02, 1.5e-3, 0, ignores_advice=True),
    Regime((0.9, 0.95), 2, 0.1, 7e-4, 0.25, ignores_advice=False),
)
VECTOR_TARGETS = TargetConstants(gammas=(0.93, 0.99), trace_cut_gaps=20.0, gap_scale=1.0)
REPLAY, TARGETS = ReplayConstants(), TargetConstants()
EXPLORATION, LASSO = ExplorationConstants(), LassoConstants()
