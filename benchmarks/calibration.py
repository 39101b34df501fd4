"""The difficulty of the soccer tasks, for a random policy and for the 2008 paper's learner.

python benchmarks/calibration.py [breakaway] [advice] [tasks] [bounds]
"""

import functools
import sys
from pathlib import Path

import numpy as np

import coachable
from coachable import soccer

ADVICE_PATH = Path(__file__).parents[1] / "examples" / "breakaway-plan.advice"
FIRST_SEED = 1000
TRAINING_EPISODES, EARLY_EPISODES, FINAL_EPISODES = 3000, 1000, 500


def evaluate_fixed_policy(task: str, policy_name: str = "random", episodes: int = 20_000) -> float:
    """Return the mean return of the random policy or of a scripted one."""
    env = soccer.make(task)
    rng = np.random.default_rng(FIRST_SEED)
    policy = env.policies.get(policy_name, lambda _: rng.integers(env.action_space.n))
    total_reward = 0.0
    for episode in range(episodes):
        observation, info = env.reset(seed=FIRST_SEED + episode)
        while "outcome" not in info:
            observation, reward, _, _, info = env.step(policy(observation))
            total_reward += reward
    return total_reward / episodes


@functools.cache
def train_agents(
    task: str, seed_count: int, episodes: int = TRAINING_EPISODES, advice: Path | None = None
) -> np.ndarray:
    """Return the training returns of `svr-2008`, with shape (seed_count, episodes)."""
    agents = (
        coachable.Agent(task, advice=advice, learner="svr-2008", seed=FIRST_SEED + seed)
        for seed in range(seed_count)
    )
    return np.array([agent.learn(episodes=episodes).returns for agent in agents])


def format_seed_range(returns: np.ndarray) -> str:
    means = returns.mean(axis=1)
    return f"{means.mean():.3f} (seeds {means.min():.3f} to {means.max():.3f})"


def compare_with_random(task: str, seed_count: int) -> tuple[float, float]:
    """Print and return the mean returns of the random policy and of `svr-2008` after training."""
    random_return = evaluate_fixed_policy(task)
    final_returns = train_agents(task, seed_count)[:, -FINAL_EPISODES:]
    summary = f"last {FINAL_EPISODES} games {format_seed_range(final_returns)}"
    print(f"{task}: random {random_return:.3f}; svr-2008, {summary}")
    return random_return, final_returns.mean()


def check_breakaway() -> bool:
    random_return, final_return = compare_with_random("breakaway-3v2", 10)
    return 0.005 <= random_return <= 0.03 and 0.4 <= final_return <= 0.6


def check_advice() -> bool:
    baseline = train_agents("breakaway-3v2", 10)[:, :EARLY_EPISODES]
    advised = train_agents("breakaway-3v2", 10, EARLY_EPISODES, ADVICE_PATH)
    ratio = advised.mean() / baseline.mean()
    print(f"first {EARLY_EPISODES} games: no advice {format_seed_range(baseline)}")
    print(f"  with the plan {format_seed_range(advised)}, ratio {ratio:.2f}")
    return ratio >= 1.5


def check_tasks() -> bool:
    passed = True
    for task in ["breakaway-2v1", "breakaway2005-3v2", "movedownfield-3v2", "keepaway-3v2"]:
        random_return, final_return = compare_with_random(task, 3)
        passed &= final_return > random_return + abs(random_return)
    hand_coded = evaluate_fixed_policy("keepaway-3v2", "hand-coded", 3000)
    print(f"  hand-coded {hand_coded:.1f}")
    return passed and train_agents("keepaway-3v2", 3)[:, -FINAL_EPISODES:].mean() >= hand_coded


def check_bounds() -> bool:
    """Check the observations of a million random steps, which are clipped to the upper bounds."""
    passed = True
    for family in soccer.FAMILIES:
        envs = soccer.SoccerVectorEnv(family, 1000)
        envs.reset(seed=FIRST_SEED)
        envs.action_space.seed(FIRST_SEED)
        batches = [envs.step(envs.action_space.sample())[0] for _ in range(1000)]
        observations = np.concatenate(batches)
        schema = envs.schema
        is_inside = bool(((observations >= schema.low) & (observations <= schema.high)).all())
        clipped = (observations == schema.high)[:, np.array(schema.features) != "timeLeft"].mean()
        print(f"{family}: inside its space {is_inside}; values at an upper bound {clipped:.5%}")
        passed &= is_inside
    return passed


def main() -> int:
    checks = {
        "breakaway": check_breakaway,
        "advice": check_advice,
        "tasks": check_tasks,
        "bounds": check_bounds,
    }
    failed = [name for name in sys.argv[1:] or checks if not checks[name]()]
    print(f"failed: {', '.join(failed)}" if failed else "all passed")
    return len(failed)


if __name__ == "__main__":
    sys.exit(main())
