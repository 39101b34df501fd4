"""The entry point `refine`."""

import difflib
import math
from dataclasses import dataclass, replace
from typing import Any

from scipy import stats
from threadpoolctl import threadpool_limits

from coachable.arrays import Floats
from coachable.errors import CoachableError
from coachable.induction.lists.draft import Draft
from coachable.refinement.rollouts import Simulator
from coachable.refinement.search import RuleSearch
from coachable.refinement.text import format_revision
from coachable.rules.parser import parse_advice
from coachable.rules.schema import Schema
from coachable.rules.syntax import Advice, Name, replace_names
from coachable.runs.agent import Agent, parse_count
from coachable.runs.evaluation import build_advice_policy

DEFAULT_RULES = 8
DEFAULT_STEPS = 300_000
_MIN_SECONDS, _SECONDS_PER_TRAINING_STEP = 27.0, 4e-4
_MIN_REPORT_EPISODES, _MAX_REPORT_EPISODES = 10, 2_000


@dataclass(frozen=True)
class Refinement:
    """`str` of it is advice text. Returns are on common seeds, which the search did not use."""

    text: str
    diff: str
    rule_count: int
    mean_return: float
    agent_return: float
    advice_return: float | None
    """Of the original advice alone."""
    mean_return_interval: tuple[float, float]
    """95%, like the other intervals."""
    agent_return_interval: tuple[float, float]
    advice_return_interval: tuple[float, float] | None
    episodes: int
    """Behind each return."""
    steps: int
    """All that were taken in the environment, those of the report included."""

    def __str__(self) -> str:
        return self.text


def refine(
    agent: Agent, rules: int | None = None, *, steps: int | None = None, seed: int = 0
) -> Refinement:
    """Return the agent's policy as a few rules, starting from its advice. The agent is unchanged.

    Args:
        rules: The most branches to write, constraints included. The default is 8, or as many as
            the advice has.
        steps: The budget in environment steps, by default 300,000. Slow steps reduce that default.
    """
    texts = [source.text for source in agent.guide.sources if isinstance(source, Advice)]
    original = parse_advice("\n".join(texts), "<the run's advice>")
    start = Draft.from_advice(original)
    max_rules = (
        max(DEFAULT_RULES, start.rule_count) if rules is None else parse_count("rules", rules)
    )
    if max_rules <= (constraint_count := start.keep_constraints().rule_count):
        raise CoachableError(
            f"rules must be more than the {constraint_count} that hold constraints, got {max_rules}"
        )
    max_steps = DEFAULT_STEPS if steps is None else parse_count("steps", steps)
    max_seconds = max(_MIN_SECONDS, _SECONDS_PER_TRAINING_STEP * agent.episode_log.total_steps)
    max_seconds = max_seconds if steps is None else math.inf
    simulator = Simulator(agent.task, parse_count("seed", seed), max_steps, max_seconds)
    agent.release_shared_env()
    with threadpool_limits(1):
        draft = RuleSearch(agent, simulator, max_rules, seed).run(start)
        refined, own, advised = _measure_policies(agent, simulator, draft.advice)
    # Only rules can be handed back in place of a result that is worse.
    if (
        advised is not None
        and len(texts) == len(agent.guide.sources)
        and refined.mean() < advised.mean()
    ):
        if start.rule_count > max_rules:
            raise CoachableError(
                f"found no {max_rules} rules as good as the advice's {start.rule_count}: allow more"
            )
        draft, refined = start, advised
    text = format_revision(original, _use_aliases(agent.schema, draft).advice)
    diff = difflib.unified_diff(
        original.text.splitlines(), text.splitlines(), "advice", "refined", lineterm=""
    )
    return Refinement(
        text,
        "\n".join(diff),
        draft.rule_count,
        float(refined.mean()),
        float(own.mean()),
        None if advised is None else float(advised.mean()),
        _compute_interval(refined),
        _compute_interval(own),
        None if advised is None else _compute_interval(advised),
        len(refined),
        simulator.step_count,
    )


def _use_aliases(schema: Schema, draft: Draft) -> Draft:
    """Write `obs[2]` as `fare` in the new conditions, if the advice has `LET fare = obs[2]`."""
    aliases: dict[int | None, Name] = {}
    for let in draft.definitions:
        if (
            isinstance(let.body, Name)
            and let.body.predicate.startswith("obs[")
            and not let.name.arguments
        ):
            aliases[schema.find_feature(let.body.predicate)] = let.name

    def rename(name: Name) -> Name:
        is_new = not name.location.line and name.predicate.startswith("obs[")
        return aliases.get(schema.find_feature(name.predicate), name) if is_new else name

    conditions: list[Any] = [
        x.condition and replace_names(x.condition, rename) for x in draft.branches
    ]
    branches = (replace(x, condition=y) for x, y in zip(draft.branches, conditions, strict=True))
    return replace(draft, branches=tuple(branches))


def _measure_policies(
    agent: Agent, simulator: Simulator, advice: Advice
) -> tuple[Floats, Floats, Floats | None]:
    """Return the returns of `advice`, of the agent, and of its own advice if it has any."""
    seed, has_advice = simulator.draw_seed(), any(rule.is_soft for rule in agent.guide.rules)
    steps = (simulator.budget - simulator.step_count) / (2 + has_advice)
    count = min(simulator.count_episodes(steps, _MIN_REPORT_EPISODES), _MAX_REPORT_EPISODES)
    advised = (
        simulator.run(build_advice_policy(agent.guide, seed), seed, count).returns
        if has_advice
        else None
    )
    return (
        simulator.measure(advice, seed, count),
        simulator.run(agent.policy, seed, count).returns,
        advised,
    )


def _compute_interval(returns: Floats) -> tuple[float, float]:
    margin = float(stats.t.ppf(0.975, len(returns) - 1) * stats.sem(returns))
    return float(returns.mean()) - margin, float(returns.mean()) + margin
