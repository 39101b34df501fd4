"""CPU time to each task's threshold: the default learner beside Stable-Baselines3.

    python benchmarks/peers.py [TASK...] [--seeds 3] [--timeout-factor 1.5]

The peers have RL Zoo's settings. A peer's run stops at the threshold, or once it has used
`--timeout-factor` times our median CPU time. Both times include the 20 episodes at the threshold.
"""

import argparse
import math
import statistics
import time

import torch
from deep import ZOO, Hyperparameters, ThresholdCallback, build_model
from default_learner import FIRST_SEED, TARGETS, run_timed, warm_up

CONFIGS = ZOO | {
    ("dqn", "LunarLander-v3"): ZOO["dqn", "Acrobot-v1"],
    ("ppo", "LunarLander-v3"): Hyperparameters(
        1_000_000,
        {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01},
        env_count=16,
    ),
}
BEST_ALGORITHMS = {
    "CartPole-v1": "ppo",
    "Acrobot-v1": "dqn",
    "MountainCar-v0": "ppo",
    "LunarLander-v3": "dqn",
}
"""By steps to the threshold."""


class DeadlineCallback(ThresholdCallback):
    def __init__(self, threshold: float, deadline: float) -> None:
        super().__init__(threshold, math.inf)
        self.deadline = deadline

    def _on_step(self) -> bool:
        return super()._on_step() and time.process_time() < self.deadline


def run_peer(algorithm: str, task: str, seed: int, max_seconds: float) -> str:
    config = CONFIGS[algorithm, task]
    model = build_model(algorithm, task, "plain", seed, config)
    started = time.process_time()
    monitor = DeadlineCallback(TARGETS[task].threshold, started + max_seconds)
    model.learn(config.steps, callback=monitor)
    prefix = "" if monitor.outcome.reached else "not within "
    return f"{prefix}{time.process_time() - started:.1f} s ({model.num_timesteps:,} steps)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tasks", nargs="*", default=list(TARGETS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--timeout-factor", type=float, default=1.5)
    parser.add_argument(
        "--algorithm", choices=["ppo", "dqn"], help="default: the one that needs the fewest steps"
    )
    args = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + args.seeds)
    torch.set_num_threads(1)
    warm_up()
    for task in args.tasks:
        target, algorithm = TARGETS[task], args.algorithm or BEST_ALGORITHMS[task]
        runs = [
            run_timed(task, seed, None, target.threshold, steps=target.max_steps) for seed in seeds
        ]
        median = statistics.median(run.seconds for run in runs)
        print(
            f"{task}: default {median:.1f} s, the median of",
            [round(run.seconds, 1) for run in runs],
        )
        for seed in seeds:
            print(f"  {algorithm}: {run_peer(algorithm, task, seed, args.timeout_factor * median)}")


if __name__ == "__main__":
    main()
