"""The default learner on actions that have dimensions, beside SAC and TQC.

    python benchmarks/continuous.py PART... [--seeds 10] [--cache DIR]

Runs are cached in DIR if it is given, so that the tables can be computed incrementally.
"""

import math
import time
from typing import NamedTuple

import control_tasks  # noqa: F401
import numpy as np
from default_learner import EXAMPLES, FIRST_SEED, Run, Runner, Target, run_parts, run_timed
from gymnasium.envs.box2d.bipedal_walker import BipedalWalkerHeuristics

from coachable import Agent

TARGETS = {
    "Pendulum-v1": Target(-200, 8_000),
    "Reacher-v5": Target(-6, 8_000),
    "MountainCarContinuous-v0": Target(90, 20_000),
    "LunarLanderContinuous-v3": Target(200, 40_000),
}
LONG_RUN_STEPS, LONG_RUN_SEEDS, PEER_SEEDS = 100_000, 3, 2
FIRST_EVALUATION_SEED = 900_000


class Budget(NamedTuple):
    steps: int
    best_return: float  # The best known, not a proven optimum.


ADVISED_TASKS = {
    "Pendulum-v1": Budget(3_000, -145),
    "Reacher-v5": Budget(4_000, -3.6),
    "LunarLanderContinuous-v3": Budget(12_000, 280),
    "Tanks-v0": Budget(4_000, -32.9),
}


class WalkerController:
    """Gymnasium's heuristic, which keeps the phase of its gait between steps."""

    def reset(self) -> None:
        self.heuristic = BipedalWalkerHeuristics()

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        return self.heuristic.step_heuristic(observation).copy()


def compute_step_seconds(run: Run) -> float:
    return run.seconds / sum(run.steps)


def report_thresholds(runner: Runner) -> None:
    for task, (threshold, max_steps) in TARGETS.items():
        runs = runner.run_seeds(task, threshold=threshold, steps=max_steps)
        steps = sorted(run.count_steps_to(threshold) for run in runs)
        last_return = np.median([np.mean(run.returns[-20:]) for run in runs])
        print(f"{task}: median {np.median(steps):,.0f} steps of {steps}; last 20 {last_return:.4g}")


def report_regret(runner: Runner) -> None:
    for name, (steps, best) in ADVISED_TASKS.items():
        stem = name.partition("-")[0].lower()
        untrained = Agent(name, EXAMPLES / f"{stem}-rough.advice")
        rule = best - untrained.evaluate(200, FIRST_EVALUATION_SEED).mean_return
        plain, rough, wrong = (
            np.median([best - np.average(run.returns, weights=run.steps) for run in runs])
            for advice in (None, f"{stem}-rough", f"{stem}-wrong")
            for runs in [runner.run_seeds(name, advice, steps=steps)]
        )
        print(
            f"{name}: regret of the rule {rule:.4g}, plain {plain:.4g}; "
            f"rough {rough / min(rule, plain):.2f}, wrong {wrong / plain:.2f}"
        )


def report_deployed(seeds: range, task: str, advice: object, steps: int) -> None:
    returns = []
    for seed in seeds:
        agent = Agent(task, advice, seed=seed)
        agent.learn(steps=steps)
        returns.append(round(agent.evaluate(20, FIRST_EVALUATION_SEED).mean_return))
    print(f"{task}: `predict` after {steps:,} steps, median {np.median(returns)} of {returns}")


def report_peers(_: Runner) -> None:
    """Steps to the threshold on Pendulum with RL Zoo's settings, and CPU time per step."""
    import sb3_contrib
    import stable_baselines3
    import torch
    from deep import ThresholdCallback

    torch.set_num_threads(1)
    task = "Pendulum-v1"
    threshold, max_steps = TARGETS[task]
    ours = compute_step_seconds(run_timed(task, FIRST_SEED, None, threshold, steps=max_steps))
    for algorithm in (stable_baselines3.SAC, sb3_contrib.TQC):
        for seed in range(FIRST_SEED, FIRST_SEED + PEER_SEEDS):
            model = algorithm("MlpPolicy", task, learning_rate=1e-3, seed=seed)
            monitor, started = ThresholdCallback(threshold, math.inf), time.process_time()
            model.learn(max_steps, monitor)
            seconds = (time.process_time() - started) / model.num_timesteps
            print(
                f"{algorithm.__name__}: {monitor.outcome}, {1e3 * seconds:.1f} ms a step, "
                f"and ours takes {ours / seconds:.3f} of that",
                flush=True,
            )


LONG_SEEDS = range(FIRST_SEED, FIRST_SEED + LONG_RUN_SEEDS)
PARTS = {
    "thresholds": report_thresholds,
    "regret": report_regret,
    "hopper": lambda _: report_deployed(LONG_SEEDS, "Hopper-v5", None, LONG_RUN_STEPS),
    "walker": lambda _: report_deployed(
        LONG_SEEDS, "BipedalWalker-v3", WalkerController(), LONG_RUN_STEPS
    ),
    "unseen": lambda runner: [
        report_deployed(range(FIRST_SEED, FIRST_SEED + runner.seed_count), task, None, 5_000)
        for task in ("Tanks-v0", "Staffing-v0")
    ],
    "peers": report_peers,
}

if __name__ == "__main__":
    run_parts(PARTS, __doc__)
