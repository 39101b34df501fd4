"""`coachable explain`."""

import dataclasses
import json
import textwrap
from collections.abc import Iterator

from coachable.cli import options
lazy from coachable.advice.status import PolicyStatus
lazy from coachable.cli.console import notes, print_table, results
lazy from coachable.rules.rule import abbreviate_rule
lazy from coachable.runs import explanation
lazy from coachable.runs.advice_inputs import MissingFunctionsError
lazy from coachable.runs.explanation import RuleSummary, UsagePeriod
lazy from coachable.runs.feature_importance import ActionSummary

_BARS = "▁▂▃▄▅▆▇█"
_COLORS = {"kept": "green", "refined": "yellow", "dropped": "red"}


def explain(
    run: options.RunArgument,
    task: options.RunTask = None,
    functions: options.Functions = None,
    as_json: options.AsJson = False,
) -> None:
    """Show each rule's verdict, and summarize the agent's policy."""
    try:
        result = explanation.explain(options.load_run(run, task, functions))
    except MissingFunctionsError as error:
        notes.print(f"Using the training counts alone, since {error}.")
        result = explanation.explain_from_usage_log(run, len(error.names))
    if as_json:
        print(json.dumps(dataclasses.asdict(result)))
        return
    results.print(f"{result.task}, after {result.episodes:,} episodes and {result.steps:,} steps")
    if status := str(PolicyStatus(result.in_use, result.advice_return, result.agent_return)):
        results.print(status)
    for rule in result.rules:
        style = f"bold {_COLORS.get(rule.verdict, '')}"
        results.print(f"\n{rule.verdict.upper()}  {rule.location}", style=style)
        details = _format_details(rule, result.steps)
        results.print(textwrap.indent("\n".join([abbreviate_rule(rule.text), *details]), "  "))
    if result.actions:
        results.print()
        rows = [(x.action, f"{x.share or 0:.0%}", _format_features(x)) for x in result.actions]
        if result.actions[0].share is None:
            print_table(("action dimension", "raised by"), [row[::2] for row in rows])
        else:
            print_table(("action", "taken", "driven by"), rows)
    if result.policy:
        results.print(
            f"\nThese rules choose as the agent does {result.policy_agreement:.0%} of the time. "
            "Their return was not measured; `coachable refine` measures it."
        )
        results.print(textwrap.indent(result.policy, "  "))


def _format_details(rule: RuleSummary, step_count: int) -> Iterator[str]:
    if rule.binding is not None:
        fraction = rule.binding / max(step_count, 1)
        yield f"- binding in {rule.binding:,} of {step_count:,} decisions ({fraction:.1%})"
    if rule.fired and (rule.binding is None or rule.overruled):
        yield (
            f"- fired {rule.fired:,} times: followed {rule.followed:,}, overruled "
            f"{rule.overruled:,}. Followed over time: {''.join(map(_format_bar, rule.over_time))}"
        )
    if rule.overruled_now:
        yield f"- now overruled {rule.overruled_now:.0%} of the time, mostly by {rule.instead}"
    if rule.departure:
        yield f"- there the agent's action is {rule.departure:.0%} of its range away, on average"
    if rule.overruled_where:
        yield f"- overruled where {rule.overruled_where}"
    if rule.effect is not None and rule.effect_interval:
        yield (
            f"- following it changes the return by {rule.effect:+.3g} per decision "
            "(95% interval {:+.3g} to {:+.3g})".format(*rule.effect_interval)
        )
    if rule.trust is not None and rule.fired:
        yield f"- the learner's trust in it is {rule.trust:.2f}"


def _format_bar(period: UsagePeriod) -> str:
    if not period.fired:
        return " "
    return _BARS[round((len(_BARS) - 1) * period.followed / period.fired)]


def _format_features(summary: ActionSummary) -> str:
    return "; ".join(
        item.feature if item.direction == "mixed" else f"{item.direction} {item.feature}"
        for item in summary.drivers
    )
