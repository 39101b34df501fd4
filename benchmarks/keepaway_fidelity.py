"""KeepAway's mean episode length, compared with the benchmark's players on rcssserver 19.

python benchmarks/keepaway_fidelity.py
"""

import sys
from typing import NamedTuple

import numpy as np

import coachable.soccer

EPISODE_COUNT = 2000
FIRST_SEED = 1000
TOLERANCE = 0.25


class Scenario(NamedTuple):
    task: str
    sensor_noise: bool
    server_seconds: dict[str, float]
    """The mean episode length on the real server, by policy name."""


FITTED_SCENARIO = Scenario(
    "keepaway-3v2", True, {"hold": 2.88, "random": 5.10, "hand-coded": 10.91}
)
VALIDATION_SCENARIOS = [
    Scenario("keepaway-3v2", False, {"random": 6.32, "hold": 14.70, "hand-coded": 22.72}),
    Scenario("keepaway-4v3", True, {"hold": 3.32, "random": 4.56, "hand-coded": 6.70}),
]


def measure_episode_seconds(scenario: Scenario, policy_name: str) -> np.ndarray:
    env = coachable.soccer.make(scenario.task, sensor_noise=scenario.sensor_noise)
    rng = np.random.default_rng(FIRST_SEED)
    policy = env.policies.get(policy_name, lambda _: rng.integers(env.action_space.n))
    cycles = np.zeros(EPISODE_COUNT)
    for episode in range(EPISODE_COUNT):
        observation, _ = env.reset(seed=FIRST_SEED + episode)
        terminated = truncated = False
        while not (terminated or truncated):
            observation, _, terminated, truncated, info = env.step(policy(observation))
            cycles[episode] += info["cycles"]
    return cycles / 10


def check_scenario(scenario: Scenario) -> bool:
    """Print the mean lengths; return whether they match the server's in value and in order."""
    print(f"{scenario.task}, sensor_noise={scenario.sensor_noise}")
    expected = scenario.server_seconds
    means, is_close = {}, True
    for name in expected:
        seconds = measure_episode_seconds(scenario, name)
        means[name] = mean = seconds.mean()
        standard_error = seconds.std() / np.sqrt(EPISODE_COUNT)
        relative_error = mean / expected[name] - 1
        is_close &= abs(relative_error) <= TOLERANCE
        print(
            f"  {name:11}{mean:6.2f} ± {standard_error:.2f} s"
            f"   real {expected[name]:5.2f}  {relative_error:+.0%}"
        )
    return is_close and sorted(means, key=means.get) == sorted(means, key=expected.get)


def main() -> int:
    passed = check_scenario(FITTED_SCENARIO)
    print("Not fitted:")
    for scenario in VALIDATION_SCENARIOS:
        check_scenario(scenario)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
