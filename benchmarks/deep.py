"""PPO and DQN with rough and wrong advice, beside plain Stable-Baselines3 at RL Zoo's settings.

    python benchmarks/deep.py steps --cache DIR   # steps to each task's threshold
    python benchmarks/deep.py speed               # the time that advice adds to a step
    python benchmarks/deep.py rules               # rules distilled from trained PPO models

`steps` stops each run at the threshold, or once it can no longer change the median. Runs are cached
in DIR, so the table can be computed incrementally: an incomplete cell shows bounds.
"""

import argparse
import itertools
import json
import math
import statistics
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

import coachable.deep
from coachable.rules.guide import Guide
from coachable.runs.evaluation import build_advice_policy, evaluate_policy
from coachable.runs.task import Task

EXAMPLES = Path(__file__).parents[1] / "examples"
THRESHOLDS = {"CartPole-v1": 475, "Acrobot-v1": -100, "MountainCar-v0": -110}
CONDITIONS = ("plain", "rough", "wrong", "silent")
SILENT_RULE = "IF FALSE THEN PREFER 0"  # It enables all that advice does, without any content.
SEEDS = range(1000, 1005)
WINDOW = 20
ROUNDS, WARM_UP_ROUNDS = 5, 2


class Hyperparameters(NamedTuple):
    steps: int
    arguments: dict[str, Any]
    env_count: int = 1
    normalize: bool = False


ZOO = {
    ("ppo", "CartPole-v1"): Hyperparameters(
        100_000,
        {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
        | {"learning_rate": LinearSchedule(1e-3, 0, 1), "clip_range": LinearSchedule(0.2, 0, 1)},
        env_count=8,
    ),
    ("ppo", "Acrobot-v1"): Hyperparameters(
        1_000_000, {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4}, env_count=16, normalize=True
    ),
    ("ppo", "MountainCar-v0"): Hyperparameters(
        1_000_000, {"n_steps": 16, "gae_lambda": 0.98, "n_epochs": 4}, env_count=16, normalize=True
    ),
    ("dqn", "CartPole-v1"): Hyperparameters(
        50_000,
        {"learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1000}
        | {"target_update_interval": 10, "train_freq": 256, "gradient_steps": 128}
        | {"exploration_fraction": 0.16, "exploration_final_eps": 0.04},
    ),
    ("dqn", "Acrobot-v1"): Hyperparameters(
        100_000,
        {"learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0}
        | {"target_update_interval": 250, "train_freq": 4, "gradient_steps": -1}
        | {"exploration_fraction": 0.12, "exploration_final_eps": 0.1},
    ),
    ("dqn", "MountainCar-v0"): Hyperparameters(
        120_000,
        {"learning_rate": 4e-3, "batch_size": 128, "buffer_size": 10_000, "learning_starts": 1000}
        | {"target_update_interval": 600, "train_freq": 16, "gradient_steps": 8, "gamma": 0.98}
        | {"exploration_fraction": 0.2, "exploration_final_eps": 0.07},
    ),
}


class Outcome(NamedTuple):
    steps: int
    """Steps before the first window that reached the threshold, or that still can."""
    reached: bool


class ThresholdCallback(BaseCallback):
    """Orders episodes by their start, since ordering by their end would favor short ones."""

    def __init__(self, threshold: float, limit: float) -> None:
        super().__init__()
        self.threshold, self.limit = threshold, limit
        self.episodes: list[tuple[int, float] | None] = []
        self.outcome = Outcome(0, False)
        self._window_start = 0

    def _on_training_start(self) -> None:
        self._active_indices = list(range(self.training_env.num_envs))
        self.episodes += [None] * len(self._active_indices)

    def _on_step(self) -> bool:
        for env_index in np.flatnonzero(self.locals["dones"]):
            episode = self.locals["infos"][env_index]["episode"]
            self.episodes[self._active_indices[env_index]] = (episode["l"], episode["r"])
            self._active_indices[env_index] = len(self.episodes)
            self.episodes.append(None)
            self._advance_window()
        return not self.outcome.reached and self.outcome.steps < self.limit

    def _advance_window(self) -> None:
        while (
            all(window := self.episodes[self._window_start :][:WINDOW]) and not self.outcome.reached
        ):
            if statistics.fmean(episode_return for _, episode_return in window) >= self.threshold:
                self.outcome = self.outcome._replace(reached=True)
            else:
                self.outcome = Outcome(self.outcome.steps + window[0][0], False)
                self._window_start += 1


def build_model(
    algorithm: str, task: str, condition: str, seed: int, config: Hyperparameters | None = None
) -> Any:
    config = config or ZOO[algorithm, task]
    env = make_vec_env(task, config.env_count, seed=seed)
    # Fused Adam is the same optimizer in less time.
    policy_kwargs: dict[str, Any] = {"optimizer_kwargs": {"fused": True, "eps": 1e-5}}
    if algorithm == "dqn":
        layers = [256, 256] if config.arguments else None
        policy_kwargs = {"optimizer_kwargs": {"fused": True}, "net_arch": layers}
    arguments = config.arguments | {"policy_kwargs": policy_kwargs, "seed": seed}
    library = stable_baselines3 if condition == "plain" else coachable.deep
    if condition == "silent":
        arguments["advice"] = coachable.parse_advice(SILENT_RULE)
    elif condition != "plain":
        arguments["advice"] = EXAMPLES / f"{task.partition('-')[0].lower()}-{condition}.advice"
    return getattr(library, algorithm.upper())(
        "MlpPolicy", VecNormalize(env) if config.normalize else env, **arguments
    )


class TableCell:
    """One algorithm on one task in one condition, over the seeds."""

    def __init__(self, cache: Path, algorithm: str, task: str, condition: str) -> None:
        self.key = algorithm, task, condition
        self._paths = {seed: cache / f"{'-'.join(self.key)}-{seed}.json" for seed in SEEDS}

    def load_outcome(self, seed: int) -> Outcome:
        path = self._paths[seed]
        if not path.exists():
            return Outcome(0, False)
        return Outcome(*json.loads(path.read_text())["outcome"])

    def compute_median_bounds(self) -> tuple[float, float]:
        outcomes = [self.load_outcome(seed) for seed in SEEDS]
        lower = statistics.median(steps for steps, _ in outcomes)
        return lower, statistics.median(steps if done else math.inf for steps, done in outcomes)

    def run(self, seed: int, limit: float) -> None:
        algorithm, task, _ = self.key
        budget = ZOO[algorithm, task].steps
        limit = min(limit, self.compute_median_bounds()[1], budget)
        if (cached := self.load_outcome(seed)).reached or cached.steps >= limit:
            return
        monitor, model = ThresholdCallback(THRESHOLDS[task], limit), build_model(*self.key, seed)
        started = time.process_time()
        model.learn(budget, callback=monitor)
        seconds = time.process_time() - started
        record = {"outcome": monitor.outcome, "seconds": seconds, "episodes": monitor.episodes}
        self._paths[seed].write_text(json.dumps(record))
        print(*self.key, seed, monitor.outcome, f"{seconds:.0f} s", file=sys.stderr)

    def __str__(self) -> str:
        lower, upper = self.compute_median_bounds()
        if upper == math.inf:
            return f"more than {lower:,}" if lower else "not run"
        return f"{upper:,}" if lower == upper else f"{lower:,} to {upper:,}"


def report_steps(args: argparse.Namespace) -> None:
    args.cache.mkdir(parents=True, exist_ok=True)
    rows = list(itertools.product(args.algorithms, args.tasks))
    for row, condition, seed in itertools.product(rows, args.conditions, args.seeds):
        TableCell(args.cache, *row, condition).run(seed, args.limit)
    print(f"{'':20}", *(f"{condition:>20}" for condition in CONDITIONS))
    for row in rows:
        cells = (f"{TableCell(args.cache, *row, condition)!s:>20}" for condition in CONDITIONS)
        print(f"{' '.join(row):20}", *cells)


def report_speed(args: argparse.Namespace) -> None:
    """Interleave the two models, so that both run under the same machine load."""
    for algorithm in args.algorithms:
        configs = [(task, "Zoo", ZOO[algorithm, task]) for task in args.tasks]
        for task, name, config in [*configs, ("CartPole-v1", "defaults", Hyperparameters(0, {}))]:
            models = [
                build_model(algorithm, task, condition, SEEDS[0], config)
                for condition in CONDITIONS[:2]
            ]
            round_steps = 512 if algorithm == "dqn" and config.arguments else 4096
            seconds = np.zeros((ROUNDS, len(models)))
            for row, column in np.ndindex(seconds.shape):
                started = time.process_time()
                models[column].learn(round_steps, reset_num_timesteps=False)
                seconds[row, column] = time.process_time() - started
            plain, advised = 1e6 * seconds[WARM_UP_ROUNDS:].mean(axis=0) / round_steps
            print(
                f"{algorithm} {task:15} {name:9}{plain:6.0f} µs a step, "
                f"and {advised / plain - 1:+.0%} with advice"
            )


def report_rules(args: argparse.Namespace) -> None:
    task = Task.create("CartPole-v1")
    for seed in args.seeds:
        model = build_model("ppo", task.label, "plain", seed)
        model.learn(
            ZOO["ppo", task.label].steps, ThresholdCallback(THRESHOLDS[task.label], math.inf)
        )
        distilled = coachable.transfer(model, to=task, seed=seed)
        guide = Guide(task.schema, [distilled.advice])
        history = evaluate_policy(task, build_advice_policy(guide, seed), 100, seed + 1000).history
        print(f"{distilled}{len(guide.rules)} rules, mean return {history.returns.mean():.1f}\n")


def main() -> None:
    parts = {"steps": report_steps, "speed": report_speed, "rules": report_rules}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--cache", type=Path, default=Path("runs/deep-benchmark"))
    parser.add_argument("--algorithms", nargs="+", default=["ppo", "dqn"])
    parser.add_argument("--tasks", nargs="*", default=list(THRESHOLDS))
    parser.add_argument("--conditions", nargs="+", default=CONDITIONS)
    parser.add_argument("--seeds", nargs="*", type=int, default=SEEDS)
    parser.add_argument("--limit", type=float, default=math.inf, help="maximum steps per run")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.distributions.Distribution.set_default_validate_args(False)
    parts[args.part](args)


if __name__ == "__main__":
    main()
