"""Training curves for TensorBoard."""

import importlib.util
import math
from pathlib import Path
from typing import Any

lazy from tensorboard.summary import Writer

from coachable.envs.episode_log import EpisodeLog
from coachable.errors import CoachableError
from coachable.learning.protocols import Learner, MeasuresAdvice
from coachable.rules.guide import Guide

_MIN_INTERVAL_STEPS, _INTERVAL_FRACTION = (
    500,
    0.02,
)  # Estimating trust takes a pass over many steps.
_MAX_LOGGED_RULES = 50


class TensorBoardLogger:
    """Writes what `log` gains from now on, against the step count."""

    def __init__(self, directory: Path, log: EpisodeLog, active_episodes: list[int]) -> None:
        if importlib.util.find_spec("tensorboard") is None:
            raise CoachableError(
                "TensorBoard logs need an extra: pip install 'coachable[tensorboard]'"
            )
        directory.mkdir(parents=True, exist_ok=True)
        self._writer: Any = Writer(str(directory))
        self._log, self._pending, self._episode_count = log, active_episodes, len(log.steps)
        self._next_step = 0.0

    def close(self) -> None:
        self._writer.close()

    def record(self, learner: Learner, guide: Guide, *, is_final: bool = False) -> None:
        log, step = self._log, self._log.total_steps
        episodes = [*self._pending, *range(self._episode_count, len(log.steps))]
        self._pending, self._episode_count = [], len(log.steps)
        for episode in episodes:
            if math.isnan(log.returns[episode]):
                self._pending.append(episode)
            else:
                values = {"return": log.returns[episode], "success": log.successes[episode]}
                self._add_scalars("episode", values | {"steps": log.steps[episode]})
        if is_final or step >= self._next_step:
            self._next_step = step + max(_MIN_INTERVAL_STEPS, _INTERVAL_FRACTION * step)
            self._add_scalars("loss", learner.get_losses())
            if isinstance(learner, MeasuresAdvice):
                self._record_advice(learner, guide)

    def _record_advice(self, learner: MeasuresAdvice, guide: Guide) -> None:
        status, trust = learner.get_policy_status(), learner.trust()
        returns = {"advice": status.advice_return, "agent": status.agent_return}
        self._add_scalars("measured_return", {key: x.mean for key, x in returns.items() if x})
        for number, rule in enumerate(guide.rules[:_MAX_LOGGED_RULES], start=1):
            if rule.key in trust:
                # As an indented block, the rule is not read as Markdown.
                arguments = f"trust/rule_{number}", trust[rule.key], self._log.total_steps
                self._writer.add_scalar(*arguments, description=f"    {rule.text}")

    def _add_scalars(self, group: str, values: dict[str, float]) -> None:
        for name, value in values.items():
            if not math.isnan(value):
                self._writer.add_scalar(f"{group}/{name}", value, self._log.total_steps)
