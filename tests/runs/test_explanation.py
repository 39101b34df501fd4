import dataclasses
import json

import pytest

from coachable import Agent, explain, parse_advice
from tests.toys import Signpost

ADVICE = """
IF obs[0] > 0.2 THEN PREFER 1
IF obs[0] < -0.6 THEN PREFER 1
IF obs[0] < 0.5 AND obs[1] > 0 THEN PREFER 0
IF obs[1] > 5 THEN PREFER 0
"""


@pytest.fixture(scope="module")
def explanation():
    agent = Agent(Signpost(length=1), parse_advice(ADVICE), seed=0)
    agent.learn(episodes=1500)
    return explain(agent)


def test_each_rule_gets_its_verdict(explanation):
    verdicts = [rule.verdict for rule in explanation.rules]
    assert verdicts == ["kept", "dropped", "refined", "never fired"]


def test_effect_intervals_cover_the_true_effects(explanation):
    for rule, true_effect in zip(explanation.rules, [1, -1, 1 / 3], strict=False):
        low, high = rule.effect_interval
        assert low < true_effect < high < low + 1.5


def test_rule_is_undecided_until_it_has_been_overridden():
    agent = Agent(Signpost, parse_advice("ALWAYS PREFER 1"), seed=0)
    agent.learn(episodes=5)
    [rule] = explain(agent, induce=False).rules
    assert (rule.verdict, rule.effect, rule.trust) == ("undecided", None, 1)


def test_reports_where_a_rule_is_overruled(explanation):
    refined = explanation.rules[2]
    feature, sign, threshold = refined.overruled_where.split()
    assert (feature, sign[0], refined.instead) == ("obs[0]", ">", "1")
    assert float(threshold) == pytest.approx(0, abs=0.15)


def test_period_counts_sum_to_totals(explanation):
    for rule in explanation.rules[:3]:
        assert sum(period.fired for period in rule.over_time) == rule.fired
        assert rule.followed + rule.overruled == rule.fired
        assert rule.over_time[-1].step == 1500


def test_relevant_feature_ranks_first_and_appears_in_the_policy(explanation):
    top_features = [
        (summary.drivers[0].feature, summary.drivers[0].direction)
        for summary in explanation.actions
    ]
    assert top_features == [("obs[0]", "low"), ("obs[0]", "high")]
    assert "obs[0]" in str(parse_advice(explanation.policy))
    assert explanation.policy_agreement > 0.95


@pytest.mark.parametrize("steps", [0, 3, 40])
def test_explanation_is_valid_json_for_any_run_length(steps):
    agent = Agent(Signpost, parse_advice("ALWAYS AVOID 1"), seed=0)
    agent.learn(steps=steps)
    parsed = json.loads(json.dumps(dataclasses.asdict(explain(agent)), allow_nan=False))
    assert parsed["rules"][0]["fired"] == steps


def test_wrong_lower_bound_is_dropped():
    agent = Agent(Signpost, parse_advice("IF obs[0] < -0.2 THEN Q(1) >= 1000"), seed=0)
    agent.learn(episodes=200)
    assert explain(agent, induce=False).rules[0].verdict == "dropped"
