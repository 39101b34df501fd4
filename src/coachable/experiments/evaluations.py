"""What a run would deploy: its `predict`, measured during training on episodes of its own."""

from dataclasses import dataclass

import numpy as np
from pydantic import TypeAdapter

from coachable.experiments.scores import Measure
from coachable.runs.agent import Agent
from coachable.runs.evaluation import evaluate_policy
from coachable.runs.training import Budget

EVALUATIONS_FILE = "evaluations.json"
CHECKPOINT_FRACTIONS = 0.25, 0.5, 0.75, 1.0
_STEP_FRACTIONS = 0.05, 0.05, 0.05, 0.25  # Each evaluation's length, against that of the run.
_MIN_EPISODES, _MAX_EPISODES = 3, 1_000
_MIN_EPISODE_LIMIT = 1_000  # Steps. An episode may also be as long as the run's longest.


@dataclass(frozen=True)
class CheckpointEvaluation:
    step: int
    episodes: int
    scores: dict[Measure, float]


EVALUATIONS_ADAPTER = TypeAdapter(list[CheckpointEvaluation])


class CheckpointEvaluator:
    """A callback for `learn`. Training does not see its episodes, and is not changed by them."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.evaluations: list[CheckpointEvaluation] = []

    def __call__(self, agent: Agent) -> None:
        used = self._budget.get_fraction_used(agent)
        for fraction in CHECKPOINT_FRACTIONS[len(self.evaluations) :]:
            if used >= fraction:
                self.evaluations.append(self._evaluate(agent, used))

    def _evaluate(self, agent: Agent, used_fraction: float) -> CheckpointEvaluation:
        log, index = agent.episode_log, len(self.evaluations)
        steps = _STEP_FRACTIONS[index] * log.total_steps / used_fraction
        # Recent episodes predict the length of the next ones best.
        length = np.mean(log.steps[len(log.steps) * 3 // 4 :])
        count = int(np.clip(steps / max(length, 1), _MIN_EPISODES, _MAX_EPISODES))
        max_steps = (
            max(_MIN_EPISODE_LIMIT, *log.steps)
            if log.finished_count
            else max(int(steps) // count, 1)
        )
        agent.release_shared_env()
        history = evaluate_policy(
            agent.task, agent.policy, count, agent.seed, max_steps=max_steps
        ).history
        scores: dict[Measure, float] = {
            "return": float(history.returns.mean()),
            "success": float(np.nansum(history.successes) / count),
            "reward": float(history.returns.sum() / history.steps.sum()),
        }
        return CheckpointEvaluation(log.total_steps, count, scores)
