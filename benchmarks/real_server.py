"""The same policies in the simulator and on a running rcssserver (see docs/server.md).

python benchmarks/real_server.py HOST:PORT [PID]

Given the process id of a server on this Linux machine, the throughput includes its CPU time.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import coachable
from coachable.runs import evaluation
from coachable.runs.task import Task

POLICIES = {
    "keepaway-3v2": ["random", "hand-coded", "learned"],
    "breakaway-3v2": ["random", "learned"],
}
SERVER_EPISODES, SIMULATOR_EPISODES, TRAINING_EPISODES = 500, 2000, 1500
SEED = 1000
LENGTH_TOLERANCE, GOAL_TOLERANCE = 0.15, 0.07


class Measurement(NamedTuple):
    cycles: np.ndarray
    goals: np.ndarray
    cpu_seconds: float


def build_cpu_clock(pid: str | None) -> Callable[[], float]:
    def read_server_seconds() -> float:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        user, system = map(int, fields[11:13])
        return (user + system) / os.sysconf("SC_CLK_TCK")

    return lambda: time.process_time() + (read_server_seconds() if pid else 0.0)


def measure_policy(
    task: Task, policy: evaluation.Policy, episode_count: int, clock: Callable[[], float]
) -> Measurement:
    rollout = evaluation.PolicyRollout(task, policy, SEED, task.make_env())
    start_time = clock()
    cycles = [
        sum(rollout.slot.info["cycles"] for _ in rollout.run_episode())
        for _ in range(episode_count)
    ]
    successes = rollout.episode_log.get_history().successes
    return Measurement(np.array(cycles), successes, clock() - start_time)


def format_mean(values: np.ndarray) -> str:
    return f"{values.mean():5.1f} ± {values.std(ddof=1) / np.sqrt(len(values)):.1f}"


def compare_measurements(name: str, local: Measurement, remote: Measurement) -> bool:
    """Print both measurements, and return whether they agree within the tolerances."""
    length_error = local.cycles.mean() / remote.cycles.mean() - 1
    line = f"  {name:11}cycles {format_mean(local.cycles)} | {format_mean(remote.cycles)}"
    line += f" {length_error:+.1%}"
    goal_error = 0.0
    if not np.isnan(remote.goals).any():
        goal_error = local.goals.mean() - remote.goals.mean()
        line += f"   goals % {format_mean(100 * local.goals)} | "
        line += f"{format_mean(100 * remote.goals)} {100 * goal_error:+.1f}"
    print(line, flush=True)
    return abs(length_error) <= LENGTH_TOLERANCE and abs(goal_error) <= GOAL_TOLERANCE


def compute_throughput(measurements: list[Measurement]) -> float:
    cycle_count = sum(measurement.cycles.sum() for measurement in measurements)
    return cycle_count / sum(measurement.cpu_seconds for measurement in measurements)


def main(address: str, pid: str | None = None) -> int:
    local, remote, passed = [], [], True
    cpu_clock = build_cpu_clock(pid)
    for name, policy_names in POLICIES.items():
        agent = coachable.Agent(name, learner="svr-2008", seed=SEED)
        agent.learn(episodes=TRAINING_EPISODES)
        task = agent.task
        print(f"{name}: simulator | server")
        for policy_name in policy_names:
            policy = (
                agent.select_actions
                if policy_name == "learned"
                else evaluation.build_named_policy(policy_name, task, SEED)
            )
            local.append(measure_policy(task, policy, SIMULATOR_EPISODES, time.process_time))
            with task.connect_server(address) as remote_task:
                remote.append(measure_policy(remote_task, policy, SERVER_EPISODES, cpu_clock))
            passed &= compare_measurements(policy_name, local[-1], remote[-1])
    local_rate, remote_rate = compute_throughput(local), compute_throughput(remote)
    speedup = local_rate / remote_rate
    print(f"cycles per CPU second: {local_rate:,.0f} | {remote_rate:,.0f}, ratio {speedup:.0f}")
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
