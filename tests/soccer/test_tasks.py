import math
from typing import NamedTuple

import numpy as np
import pytest

from coachable import soccer


class EpisodeResult(NamedTuple):
    reward: float
    seconds: float
    outcome: str
    last_action: str
    last_succeeded: bool


def run_episodes(env, policy, episode_count):
    """Run `policy`, which maps a dict of features by name to an action name."""
    schema, results = env.schema, []
    for seed in range(1000, 1000 + episode_count):
        observation, info = env.reset(seed=seed)
        total_reward = cycles = 0
        while "outcome" not in info:
            action = policy(dict(zip(schema.features, observation.tolist(), strict=True)))
            observation, reward, _, _, info = env.step(schema.actions.index(action))
            total_reward, cycles = total_reward + reward, cycles + info["cycles"]
        results.append(
            EpisodeResult(
                total_reward, cycles / 10, info["outcome"], action, info["action_succeeded"]
            )
        )
    return results


def build_random_policy(env):
    rng = np.random.default_rng(0)
    return lambda _: env.schema.actions[rng.integers(env.action_space.n)]


def select_dribble_or_pass(state):
    angles = {name: state[f"angleDefinedBy({name}, a0, ClosestDefender)"] for name in ("a1", "a2")}
    if state["distBetween(a0, d0)"] > 5:
        return "move(ahead)"
    return "pass(a2)" if angles["a2"] > 35 else "pass(a1)"


def build_shooting_policy(fallback_policy):
    def select_action(state):
        angles = {
            part: state[f"angleDefinedBy({part}, a0, goalie)"]
            for part in ("goalLeft", "goalRight")
            if state[f"distBetween(a0, {part})"] < 13
        }
        return f"shoot({max(angles, key=angles.get)})" if angles else fallback_policy(state)

    return select_action


def compute_outcome_rate(episodes, outcome):
    return np.mean([episode.outcome == outcome for episode in episodes])


@pytest.mark.parametrize(
    ("name", "feature_count", "action_count"),
    [
        ("breakaway-3v2", 22, 9),
        ("breakaway-2v1", 13, 8),
        ("breakaway2005-3v2", 22, 7),
        ("breakaway2005-2v1", 13, 6),
        ("keepaway-3v2", 13, 3),
        ("keepaway-4v3", 19, 4),
    ],
)
def test_feature_and_action_counts_match_the_papers(name, feature_count, action_count):
    schema = soccer.make(name).schema
    assert (len(schema.features), len(schema.actions)) == (feature_count, action_count)


def test_features_are_sorted_and_geometrically_consistent():
    env = soccer.make("breakaway-4v3")
    states = []
    policy = build_random_policy(env)
    run_episodes(env, lambda state: states.append(state) or policy(state), 30)
    for state in states:
        distances = [state[f"distBetween(a0, {name})"] for name in ("a1", "a2", "a3", "d0", "d1")]
        assert distances[:3] == sorted(distances[:3])
        assert distances[3:] == sorted(distances[3:])
        to_teammate, to_goalie = state["distBetween(a0, a1)"], state["distBetween(a0, goalie)"]
        cosine = math.cos(math.radians(state["angleDefinedBy(a1, a0, goalie)"]))
        third_side = math.sqrt(to_teammate**2 + to_goalie**2 - 2 * to_teammate * to_goalie * cosine)
        assert state["distBetween(a1, goalie)"] == pytest.approx(third_side, abs=1e-3)


@pytest.mark.parametrize(
    ("policy_name", "expected_seconds"), [("hold", 2.9), ("random", 5.1), ("hand-coded", 10.9)]
)
def test_keepaway_episode_length_matches_real_server(policy_name, expected_seconds):
    env = soccer.make("keepaway-3v2")

    def select_scripted_action(state):
        return env.schema.actions[env.policies[policy_name](np.array(list(state.values())))]

    policy = build_random_policy(env) if policy_name == "random" else select_scripted_action
    episodes = run_episodes(env, policy, 300)
    assert np.mean([episode.seconds for episode in episodes]) == pytest.approx(
        expected_seconds, rel=0.25
    )
    assert all(episode.reward == round(10 * episode.seconds) for episode in episodes)
    assert {episode.outcome for episode in episodes} == {"out", "taken"}


def test_random_breakaway_goal_rate_matches_the_paper():
    env = soccer.make("breakaway-3v2")
    episodes = run_episodes(env, build_random_policy(env), 4000)
    assert 0.005 < compute_outcome_rate(episodes, "goal") < 0.03
    assert all(episode.reward == (episode.outcome == "goal") for episode in episodes)
    shots = [episode for episode in episodes if episode.last_action.startswith("shoot")]
    assert all(shot.last_succeeded == (shot.outcome == "goal") for shot in shots)


@pytest.mark.parametrize(
    ("policy", "min_rate", "max_rate"),
    [
        (build_shooting_policy(select_dribble_or_pass), 0.3, 1),
        (build_shooting_policy(lambda _: "move(ahead)"), 0, 0.05),
        (build_shooting_policy(lambda _: "pass(a2)"), 0, 0.25),
        (lambda _: "shoot(goalLeft)", 0, 0.05),
        (lambda _: "move(ahead)", 0, 0.05),
    ],
    ids=["dribble and pass", "dribble and shoot", "pass and shoot", "shoot only", "dribble only"],
)
def test_breakaway_goal_rate_is_high_only_with_dribbling_and_passing(policy, min_rate, max_rate):
    episodes = run_episodes(soccer.make("breakaway-3v2"), policy, 400)
    assert min_rate <= compute_outcome_rate(episodes, "goal") <= max_rate


def test_breakaway2005_rewards_distinguish_failed_shot_from_loss():
    env = soccer.make("breakaway2005-3v2")
    episodes = run_episodes(env, build_random_policy(env), 500)
    for episode in episodes:
        failure_reward = 0 if episode.last_action == "shoot" else -1
        assert episode.reward == (2 if episode.outcome == "goal" else failure_reward)
    assert {episode.reward for episode in episodes} == {2, 0, -1}


def test_movedownfield_rewards_progress_and_penalizes_retreat():
    env = soccer.make("movedownfield-3v2")
    episodes = run_episodes(env, select_dribble_or_pass, 1000)
    # Over 20,000 episodes this policy crosses the line at a rate of 0.463 (random actions: 0.024).
    # The standard error over 1,000 episodes is sqrt(0.463 * 0.537 / 1000) = 0.0158, and the
    # threshold is four standard errors below the rate.
    assert compute_outcome_rate(episodes, "crossed") > 0.40
    # The ball starts 26 to 30 m from the line.
    assert all(25 < episode.reward < 30 for episode in episodes if episode.outcome == "crossed")
    assert all(episode.reward <= 0 for episode in run_episodes(env, lambda _: "move(away)", 20))
