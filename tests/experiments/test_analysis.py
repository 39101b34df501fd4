from array import array

import numpy as np
import pytest

from coachable import CoachableError
from coachable.envs.episode_log import EpisodeLog
from coachable.experiments.analysis import ConditionScores, compare_conditions
from coachable.experiments.config import MetricOptions
from coachable.experiments.scores import Scores
from coachable.experiments.verdicts import build_verdicts
from tests.experiments.synthetic import build_scores, sample_condition, sample_run


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_verdict(plain, advised, rules=None):
    conditions = {"plain": plain, "advice": advised} | ({"rules": rules} if rules else {})
    comparison = compare_conditions(conditions, "plain", MetricOptions())
    (verdict,) = build_verdicts(comparison, {"advice": "rules"} if rules else {})
    return verdict


def analyze_run(run, **options):
    comparison = compare_conditions({"a": ConditionScores([run])}, "a", MetricOptions(**options))
    return comparison.metric_config, comparison.standings["a"].runs[0]


def convert_episode_log(steps, returns, rewards):
    episode_log = EpisodeLog(steps, returns, [np.nan] * len(steps))
    episode_log.rewards = array("d", rewards)
    return Scores.from_episode_log(episode_log)


def test_run_metrics_match_manual_calculation():
    run = build_scores([0] * 10 + [1] * 20 + [2] * 10, lengths=3)
    _, metrics = analyze_run(run, window=10, threshold=1, streak=5)
    assert metrics == pytest.approx((0, 1, 2, 10, 30))


def test_step_axis_aligns_runs_with_different_episode_counts():
    short = build_scores([10] * 50 + [250] * 2, lengths=[10] * 50 + [250] * 2)
    long = build_scores([250] * 3, lengths=250, total_steps=1000)
    conditions = {"short": ConditionScores([short]), "long": ConditionScores([long])}
    comparison = compare_conditions(conditions, "short", MetricOptions(), "steps")
    assert comparison.metric_config.horizon == 1000
    assert comparison.standings["short"].runs[0][:3] == pytest.approx((10, 130, 250))
    assert comparison.standings["long"].runs[0][:3] == pytest.approx((250, 250, 250))


def test_scores_stop_at_first_unfinished_episode():
    assert convert_episode_log([5, 9, 1], [5.0, np.nan, 1.0], [1] * 15).returns.tolist() == [5]


def test_run_without_finished_episode_defaults_to_reward_per_step():
    run = convert_episode_log([4000], [np.nan], np.repeat([0.0, 2.0], 2000))
    config, metrics = analyze_run(run, threshold=2)
    assert (config.measure, config.axis) == ("reward", "steps")
    assert metrics == pytest.approx((0, 1, 2, np.nan, 2000), nan_ok=True)
    with pytest.raises(CoachableError, match="finished no episode"):
        analyze_run(run, measure="return")


def test_task_with_success_flag_defaults_to_success_rate():
    _, metrics = analyze_run(build_scores([5, 5, 5, 5], successes=[0, 0, np.nan, 1]))
    assert metrics.area == pytest.approx(0.25)


@pytest.mark.parametrize(("run_count", "contrast_count"), [(3, 1), (5, 1), (5, 4)])
def test_false_positive_rate_matches_alpha(rng, run_count, contrast_count):
    runs = [sample_run(rng) for _ in range(500)]
    trial_count, false_positive_count = 200, 0
    for _ in range(trial_count):
        indices = rng.choice(len(runs), (contrast_count + 1, run_count), replace=False)
        conditions = {
            str(name): ConditionScores([runs[index] for index in row])
            for name, row in enumerate(indices)
        }
        contrasts = compare_conditions(conditions, "0", MetricOptions()).contrasts.values()
        false_positive_count += any(contrast.outcome != "unclear" for contrast in contrasts)
    assert 0 < false_positive_count / trial_count < 0.08


def test_runs_from_one_source_are_one_observation(rng):
    runs = [sample_run(rng, asymptote=value) for value in (0.8, 1.4, 2.0) for _ in range(10)]
    plain, sources = sample_condition(rng, 30), np.repeat(range(3), 10)
    assert compute_verdict(plain, ConditionScores(runs)).outcome == "better"
    assert compute_verdict(plain, ConditionScores(runs, sources)).outcome == "unclear"
    assert compute_verdict(plain, ConditionScores(runs, [0] * 30)).outcome == "better"


def test_faster_learning_is_better_with_bounded_lead(rng):
    plain = sample_condition(rng, 8, episode_count=200)
    verdict = compute_verdict(plain, sample_condition(rng, 8, episode_count=200, rate=4))
    assert verdict.headline == "The agent did better with advice than with plain."
    assert "ahead until episode" in verdict.details


def test_headline_reports_higher_area_and_lower_final_level(rng):
    plain = sample_condition(rng, 20, rate=0.5)
    headline = compute_verdict(plain, sample_condition(rng, 20, rate=20, asymptote=0.72)).headline
    assert headline == "The agent did better with advice than with plain, but it ended worse."


def test_identical_distributions_give_no_clear_difference(rng):
    verdict = compute_verdict(sample_condition(rng), sample_condition(rng))
    assert verdict.headline == "There is no clear difference between advice and plain."


def test_two_runs_give_unclear_outcome(rng):
    verdict = compute_verdict(sample_condition(rng, 2), sample_condition(rng, 2, asymptote=100))
    assert verdict.outcome == "unclear"
    assert "at least 3" in verdict.details


@pytest.mark.parametrize(
    ("rules_score", "expected"),
    [(0.3, "so learning improved"), (1, "no clear sign"), (2, "more than the learner")],
)
def test_verdict_compares_learner_with_rules_only_policy(rng, rules_score, expected):
    runs = [build_scores(rng.normal(rules_score, 0.1, 20)) for _ in range(5)]
    rules = ConditionScores(runs, is_learner=False)
    verdict = compute_verdict(sample_condition(rng), sample_condition(rng, rate=4), rules)
    assert expected in verdict.details
