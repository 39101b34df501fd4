"""Selection of the best checkpoint by measured return."""

from dataclasses import dataclass, field

from coachable.advice.returns import ReturnNoise, ReturnSample, RunningMoments
from coachable.advice.tuning import EVIDENCE


@dataclass
class Checkpoint:
    step: int  # When the policy was frozen. The learner stores the policy under this key.
    returns: ReturnSample = field(default_factory=ReturnSample)
    played_steps: int = 0

    @property
    def mean_episode_steps(self) -> float:
        return self.played_steps / max(self.returns.episode_count, 1)


@dataclass
class CheckpointSelector:
    """A challenger replaces the incumbent only on the evidence of its own episodes."""

    incumbent: Checkpoint | None = None
    challenger: Checkpoint | None = None
    pooled_returns: RunningMoments = field(default_factory=RunningMoments)  # Of recent ones.
    needs_remeasurement: bool = False
    last_trial_step: int = 0
    next_trial_step: float = 0.0

    @property
    def steps(self) -> list[int]:
        return [checkpoint.step for checkpoint in (self.incumbent, self.challenger) if checkpoint]

    @property
    def incumbent_returns(self) -> ReturnSample:
        return self.incumbent.returns if self.incumbent else ReturnSample()

    def update_trial(self, step_count: int, advice: ReturnSample, noise: ReturnNoise) -> bool:
        """End the trial if its result is clear or its budget spent. Return True on promotion."""
        challenger = self.challenger
        assert challenger is not None
        z = noise.compare(challenger.returns, self.incumbent_returns)
        advice_z = noise.compare(challenger.returns, advice)
        is_worse = min(z, advice_z) < -EVIDENCE.weak_z
        is_better = (z > EVIDENCE.weak_z or not self.incumbent) and (
            advice_z > EVIDENCE.significant_z or not advice
        )
        is_spent = challenger.played_steps > EVIDENCE.trial_fraction * step_count
        if not (is_worse or is_better or is_spent):
            return False
        # A near tie goes to the challenger, which has learned from more data.
        is_promoted = bool(challenger.returns) and z > -EVIDENCE.weak_z / 2
        # The incumbent may have won by luck, or the task may have changed since.
        self.needs_remeasurement = not is_promoted and advice_z >= -EVIDENCE.weak_z
        self.incumbent = challenger if is_promoted else self.incumbent
        self.challenger, self.last_trial_step = None, step_count
        pause = EVIDENCE.exploration_per_trial_step * challenger.played_steps
        self.next_trial_step = step_count + pause
        return is_promoted
