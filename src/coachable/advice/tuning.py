"""The constants of the advice controller."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EvidenceConstants:
    round_episodes: int = 10
    round_steps: tuple[int, int] = 32, 100  # Bounds on the length of those episodes.
    round_fraction: float = 0.005  # A round is also at least this much of all steps so far.
    min_segment_steps: int = 1_000  # An episode that does not end is measured in segments.
    prior_episodes: float = 2.0  # The weight of the pooled variance in a policy's own.
    fast_decay: float = 0.75  # Per round, of the returns of a policy that is changing.
    slow_decay: float = 0.92
    weak_z: float = 1.0
    significant_z: float = 1.7
    lead_round_factor: float = 3.0  # Advice that is ahead plays about √(this · rounds) rounds.
    rounds_before_trials: int = 6
    trial_fraction: float = 0.03  # A trial's maximum length, as a fraction of all steps so far.
    exploration_per_trial_step: float = 2.0
    growth_between_trials: float = 1.25  # In total steps, while the explorer is behind.
    tolerance: float = 0.01  # Values within this fraction of each other count as equal.


@dataclass(frozen=True)
class OverrideConstants:
    max_logit: float = 3.0  # From here the override rate is 1. Its negative is the minimum.
    gain: float = 0.5  # Per standard error of a round's return over that of the advice.
    optimism: float = 2.0  # In standard errors. It pays for data while the learner is new.
    proven_advice_steps: int = 6_000  # With proven advice, exploration is halved at this step.
    early_tolerance: float = 0.3  # Early on, losing this much of the advice's return is z = -1.
    no_signal_optimism: float = 10.0  # Spread over `optimism_steps` steps without reward.
    timeout_steps: int = 24  # A loop or a stall takes this long to detect.


EVIDENCE, OVERRIDE = EvidenceConstants(), OverrideConstants()
