"""Selection between a short and a long horizon by measured return."""

import math
from dataclasses import dataclass, field

from coachable.advice.returns import ReturnNoise, RunningMoments
from coachable.advice.reward_statistics import RewardStatistics
from coachable.advice.tuning import EVIDENCE

_MIN_PROBE_INTERVAL, _MAX_Z = 3, 4.0
_LONG_PRIOR_Z = 3.0  # A probe also disturbs the shared layers, so a favored long horizon gets few.
_WARMUP_ROUNDS = 2  # The short horizon's head trains only this long before a probe.


@dataclass
class HorizonSelector:
    """Explores one round with the other horizon now and then, less often the more that loses."""

    gains: RunningMoments = field(default_factory=RunningMoments)  # Of the long one, per probe.
    z: float = 0.0
    last_return: float = 0.0
    rounds_since_probe: int = 0
    is_long_favored: bool = False

    @property
    def is_long(self) -> bool:
        return self._posterior_z > 0

    @property
    def is_probing(self) -> bool:
        return self._rounds_to_probe <= 0

    @property
    def needs_short(self) -> bool:
        return not self.is_long or self._rounds_to_probe <= _WARMUP_ROUNDS

    def set_prior(self, rewards: RewardStatistics) -> None:
        """Termination bounds a long horizon's noise. But if goals alone pay, only haste matters."""
        self.is_long_favored = rewards.has_terminated and not rewards.rewards_goals_only

    def update(self, returns: RunningMoments, noise: ReturnNoise) -> None:
        """Account for one round of exploration."""
        if not returns:
            return
        if self.is_probing:
            gain = self.last_return - returns.mean
            self.gains.decay(EVIDENCE.slow_decay)
            self.gains.add(gain if self.is_long else -gain)
            error = self.gains.compute_standard_error(2 * noise.variance / returns.weight)
            self.z, self.rounds_since_probe = self.gains.mean / error if error else 0.0, 0
        self.last_return = returns.mean
        self.rounds_since_probe += 1

    @property
    def _posterior_z(self) -> float:
        return self.z + (_LONG_PRIOR_Z if self.is_long_favored else -EVIDENCE.weak_z)

    @property
    def _rounds_to_probe(self) -> float:
        interval = _MIN_PROBE_INTERVAL * math.exp(min(abs(self._posterior_z), _MAX_Z))
        return interval - self.rounds_since_probe
