"""The simulator's speed on one core, as a ratio to stepping Gymnasium's CartPole-v1.

python benchmarks/simulator.py
"""

import sys
import time
from collections.abc import Callable

import gymnasium
import numpy as np

GAMES = ["KeepAway", "BreakAway", "MoveDownfield"]
TEAM_SIZES = [(2, 1), (3, 2), (6, 5)]
ENV_COUNT = 256
REPEAT_COUNT = 5
MIN_VECTOR_RATIO, MIN_SINGLE_RATIO = 4, 1 / 3


def build_single_workload(env: gymnasium.Env, step_count: int = 5_000) -> Callable[[], int]:
    """Return a function that takes random steps, resets included, and returns their count."""
    actions = np.random.default_rng(1000).integers(env.action_space.n, size=step_count).tolist()
    env.reset(seed=1000)

    def run_steps() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return step_count

    return run_steps


def build_vector_workload(
    envs: gymnasium.vector.VectorEnv, step_count: int = 100
) -> Callable[[], int]:
    action_count = envs.single_action_space.n
    actions = np.random.default_rng(1000).integers(action_count, size=(step_count, envs.num_envs))
    envs.reset(seed=1000)
    return lambda: sum(int(envs.step(row)[-1]["cycles"].sum()) for row in actions)


def measure_rates(*workloads: Callable[[], int]) -> np.ndarray:
    """Return each workload's best count per CPU second. Interleaving equalizes the machine load."""
    rates = np.zeros((REPEAT_COUNT, len(workloads)))
    for row in rates:
        for column, run_workload in enumerate(workloads):
            start = time.process_time()
            count = run_workload()
            row[column] = count / (time.process_time() - start)
    return rates.max(axis=0)


def main() -> int:
    cartpole = build_single_workload(gymnasium.make("CartPole-v1"))
    print(f"{'':18}{'CartPole steps/s':>17}{'vector cycles/s':>23}{'single steps/s':>22}")
    failed = False
    for game in GAMES:
        for size in TEAM_SIZES:
            env_id = f"coachable.soccer:coachable/{game}-v0"
            baseline, vector_rate, single_rate = measure_rates(
                cartpole,
                build_vector_workload(gymnasium.make_vec(env_id, num_envs=ENV_COUNT, players=size)),
                build_single_workload(gymnasium.make(env_id, players=size)),
            )
            print(
                f"{game:14}{size[0]}v{size[1]} {baseline:17,.0f}"
                f"{vector_rate:15,.0f} ({vector_rate / baseline:4.1f}x)"
                f"{single_rate:14,.0f} ({single_rate / baseline:4.2f}x)"
            )
            if size == (3, 2):
                failed |= vector_rate < MIN_VECTOR_RATIO * baseline
                failed |= single_rate < MIN_SINGLE_RATIO * baseline
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
