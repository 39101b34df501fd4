"""A verdict on each rule, and a summary of the agent's current policy."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from threadpoolctl import threadpool_limits

from coachable.advice.effects import RuleEffect
from coachable.advice.returns import MeasuredReturn
from coachable.arrays import Actions, Bools, Floats
from coachable.envs.masks import sample_actions
from coachable.envs.transitions import TransitionBatch
from coachable.induction.imitation import imitate, imitate_assignments
from coachable.induction.rule import learn_rule
from coachable.learning.protocols import MeasuresAdvice
from coachable.rules.schema import Schema
from coachable.runs.agent import Agent, PathLike
from coachable.runs.feature_importance import ActionSummary, summarize_actions
from coachable.runs.rule_usage import RuleUsageLog, compute_compliance

type Verdict = Literal[
    "kept", "refined", "dropped", "undecided", "enforced", "never fired", "withdrawn"
]

_REPORTED_PERIOD_COUNT = 16
_MIN_STATES = 20
_MAX_INDUCED_CONDITIONS = 20
_MAX_CLAUSES = 10_000
_MIN_F1, _MIN_F1_GAIN = 0.4, 0.03
# Compliance runs from 0, overruled as often as by a random policy, to 1, never overruled.
_MIN_KEPT_COMPLIANCE, _MAX_DROPPED_COMPLIANCE = 0.8, 0.15
_MAX_KEPT_REGRET, _MAX_REFINED_OVERRULE_RATE = 0.1, 0.9


@dataclass(frozen=True)
class UsagePeriod:
    """A rule's counts in training, from the previous period up to `step`."""

    step: int
    fired: int
    followed: int
    overruled: int


@dataclass(frozen=True)
class RuleSummary:
    text: str
    location: str
    verdict: Verdict
    fired: int
    followed: int
    overruled: int
    over_time: list[UsagePeriod]
    overruled_now: float | None = None
    """Among recent states where it fires, the fraction in which the greedy policy overrules it."""
    instead: str | None = None
    """The most frequent action in those states, or the quartiles of the change to a dimension."""
    overruled_where: str | None = None
    """A condition that describes those states, if a short one does."""
    trust: float | None = None
    """From 0 to 1, if the learner weights rules individually."""
    effect: float | None = None
    """The return that a decision gains from its actions, over the actions that it rejects."""
    effect_interval: tuple[float, float] | None = None
    """The 95% confidence interval of `effect`."""
    binding: int | None = None
    """For a FORBID, the training decisions at which it removed an action that the task allowed."""
    departure: float | None = None
    """For a SET, the mean distance to the greedy action where it is overruled, in ranges."""


@dataclass(frozen=True)
class Explanation:
    task: str
    episodes: int
    steps: int
    rules: list[RuleSummary]
    actions: list[ActionSummary]
    policy: str | None
    """A few rules that imitate the agent, as advice text."""
    policy_agreement: float | None
    """How often they select its action, in held-out recent states."""
    in_use: Literal["advice", "agent"] = "agent"
    """The policy that `predict` follows."""
    advice_return: MeasuredReturn | None = None
    agent_return: MeasuredReturn | None = None


def explain(agent: Agent, *, induce: bool = True) -> Explanation:
    """Explain an agent on the latest states of its training. This needs no environment.

    Args:
        induce: Learn the policy as rules, and where advice is overruled. This takes most time.
    """
    return _explain_on_states(agent, *agent.rule_usage.get_recent_states(), induce=induce)


def explain_from_usage_log(run: PathLike, function_count: int) -> Explanation:
    """Report training counts alone, for a run whose policy needs advice functions not given."""
    agent = Agent.load(run, advice=[lambda observation: None for _ in range(function_count)])
    states, masks = agent.rule_usage.get_recent_states()
    return _explain_on_states(agent, states[:0], masks[:0], induce=False)


def _explain_on_states(agent: Agent, states: Floats, masks: Bools, *, induce: bool) -> Explanation:
    action_summaries, policy, agreement = [], None, None
    masks = agent.guide.hard_constraints.restrict_stored_masks(states, masks)
    actions = TransitionBatch.empty(agent.schema).actions
    with threadpool_limits(1):
        if len(states):
            actions = agent.select_actions(states, masks)
        rules = _summarize_rules(agent, states, masks, actions, induce=induce)
        if len(states) >= _MIN_STATES:
            action_summaries = summarize_actions(
                agent.schema, agent.learner.values, states, actions
            )
            if induce:
                imitation = (
                    imitate_assignments(agent.schema, states, masks, actions)
                    if agent.schema.vector
                    else imitate(agent.schema, states, actions)
                )
                policy, agreement = str(imitation), imitation.agreement
    counts = agent.episode_log.finished_count, agent.episode_log.total_steps
    explanation = Explanation(agent.task.label, *counts, rules, action_summaries, policy, agreement)
    return replace(explanation, **agent.policy_status._asdict())


def _summarize_rules(
    agent: Agent, states: Floats, masks: Bools, actions: Actions, *, induce: bool
) -> list[RuleSummary]:
    guide, log = agent.guide, agent.rule_usage
    random_actions = sample_actions(agent.schema, masks, np.random.default_rng(0))
    assignments = guide.compute_assignments(states, masks) if agent.schema.vector else None
    compliance = compute_compliance(guide, states, masks, actions)
    random_overruled = compute_compliance(guide, states, masks, random_actions).overruled
    trust, effects = {}, None
    if isinstance(agent.learner, MeasuresAdvice) and len(states):
        trust, effects = agent.learner.trust(), agent.learner.estimate_rule_effects()
    by_overrule_count = np.argsort(-compliance.overruled.sum(axis=0), kind="stable")
    summaries = []
    for index, rule in enumerate(guide.rules):
        summary = _summarize_usage(log, rule.key, rule.text, rule.location)
        if rule.is_hard:
            summary = replace(summary, binding=log.binding_counts[rule.key])
        if not rule.is_soft:
            summaries.append(replace(summary, verdict="enforced"))
            continue
        fired, overruled = compliance.fired[:, index], compliance.overruled[:, index]
        if fired.sum() >= _MIN_STATES or (fired.any() and not summary.fired):
            rate, random_rate = overruled[fired].mean(), random_overruled[fired, index].mean()
            verdict = _judge_compliance(rate, random_rate)
            summary = replace(summary, verdict=verdict, overruled_now=float(rate))
        if effects is not None and summary.verdict != "never fired":
            summary = _judge_effect(summary, effects.get(rule.key))
        if overruled.any() and assignments is not None:
            summary = _describe_departure(
                summary, agent.schema, assignments[index, overruled], actions[overruled]
            )
        elif overruled.any():
            instead = agent.schema.actions[np.bincount(actions[overruled]).argmax()]
            summary = replace(summary, instead=instead)
        if induce and index in by_overrule_count[:_MAX_INDUCED_CONDITIONS]:
            condition = _induce_condition(agent.schema, states[fired], overruled[fired])
            summary = replace(summary, overruled_where=condition)
        summaries.append(replace(summary, trust=trust.get(rule.key)))
    active_keys = {rule.key for rule in guide.rules}
    return summaries + [
        replace(
            _summarize_usage(log, key, usage.text, usage.location),
            verdict="withdrawn",
            binding=log.binding_counts.get(key),
        )
        for key, usage in log.rules.items()
        if key not in active_keys
    ]


def _describe_departure(
    summary: RuleSummary, schema: Schema, assigned: Floats, actions: Floats
) -> RuleSummary:
    """Name the dimension in which the agent's `actions` are furthest from the rule's."""
    assert schema.vector is not None
    distances = schema.vector.compute_distances(assigned, actions)
    dimension = int(distances.mean(axis=0).argmax())
    name, rows = schema.actions[dimension], distances[:, dimension] > 0
    if schema.vector.is_categorical:
        values, counts = np.unique(actions[rows, dimension], return_counts=True)
        instead = f"{name} = {values[counts.argmax()]:g}"
    else:
        low, high = np.quantile((actions - assigned)[rows, dimension], [0.25, 0.75])
        instead = f"changing {name} by {low:+.2g} to {high:+.2g}"
    return replace(summary, instead=instead, departure=float(distances.max(axis=1).mean()))


def _summarize_usage(log: RuleUsageLog, key: str, text: str, location: str) -> RuleSummary:
    """Summarize a rule's training counts, with a verdict from the last times that it fired."""
    usage = log.rules.get(key)
    if usage is None or not usage.counts.any():
        return RuleSummary(text, location, "never fired", 0, 0, 0, [])
    period_count = -(-log.steps // log.period)
    starts = np.arange(0, period_count, -(-period_count // _REPORTED_PERIOD_COUNT))
    counts = np.add.reduceat(usage.counts[:period_count], starts)
    ends = [*(starts[1:] * log.period).tolist(), log.steps]
    suffix_sums = counts[::-1].cumsum(axis=0)
    index = min(int(np.searchsorted(suffix_sums[:, 0], _MIN_STATES)), len(suffix_sums) - 1)
    recently_fired, _, recently_overruled = suffix_sums[index]
    verdict = _judge_compliance(recently_overruled / recently_fired)
    fired, followed, overruled = suffix_sums[-1].tolist()
    over_time = [UsagePeriod(end, *row) for end, row in zip(ends, counts.tolist(), strict=True)]
    return RuleSummary(text, location, verdict, fired, followed, overruled, over_time)


def _judge_compliance(rate: float, random_rate: float = 0.5) -> Verdict:
    """Compare the rate at which the agent overrules a rule with that of a random policy."""
    compliance = 1 - rate / random_rate if rate and random_rate else 1 - rate
    if compliance < _MAX_DROPPED_COMPLIANCE:
        return "dropped"
    return "kept" if compliance >= _MIN_KEPT_COMPLIANCE else "refined"


def _judge_effect(summary: RuleSummary, effect: RuleEffect | None) -> RuleSummary:
    """Replace a verdict on compliance, which near ties decide, with one on the rule's effect."""
    if effect is None:
        return replace(summary, verdict="undecided")
    (low, high), is_followed = effect.interval, summary.verdict == "kept"
    verdict: Verdict = "undecided"
    if high < 0 and not is_followed:
        verdict = "dropped"
    elif low > 0 and (is_followed or effect.relative_regret <= _MAX_KEPT_REGRET):
        verdict = "kept"
    elif low > 0:
        is_ignored = (summary.overruled_now or 0) > _MAX_REFINED_OVERRULE_RATE
        verdict = "dropped" if is_ignored else "refined"
    return replace(summary, verdict=verdict, effect=effect.mean, effect_interval=(low, high))


def _induce_condition(schema: Schema, states: Floats, overruled: Bools) -> str | None:
    """Return a short condition for where a rule is overruled, if one beats "always"."""
    if min(overruled.sum(), (~overruled).sum()) < _MIN_STATES / 2:
        return None
    rule = learn_rule(schema, states, overruled, literals=2, disjuncts=1, clauses=_MAX_CLAUSES)
    baseline_f1 = 2 * overruled.mean() / (1 + overruled.mean())
    return str(rule) if rule.f1 >= max(_MIN_F1, baseline_f1 + _MIN_F1_GAIN) else None
