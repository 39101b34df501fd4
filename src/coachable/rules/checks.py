"""The report of `coachable check`: each rule's firing rate, and warnings about probable errors."""

import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.rules import syntax
from coachable.rules.conflicts import Conflict, find_conflicts
from coachable.rules.effects import GroundConstraint
from coachable.rules.graph import FALSE
from coachable.rules.guide import Guide
from coachable.rules.hard_constraints import NoAllowedActionError
from coachable.rules.ineffective import find_ineffective_rules
from coachable.rules.precision import is_exact
from coachable.rules.regions import LinearRegionAnalyzer
from coachable.rules.rule import Rule
from coachable.rules.satisfiability import is_satisfiable
from coachable.rules.schema import Schema

MAX_CONTRADICTIONS = 20
_MAX_RANGES_SHOWN = 3
_MAX_SEARCH_STEPS = 100_000


class RuleFiringRate(NamedTuple):
    rule: Rule
    rate: float


class Diagnostic(NamedTuple):
    """A warning. `unsatisfiable` and `shadowed` are proved; `unobserved` is about the sample."""

    kind: Literal[
        "unsatisfiable",
        "shadowed",
        "unobserved",
        "no effect",
        "no action",
        "contradiction",
        "aliasing",
    ]
    rules: tuple[Rule, ...]
    message: str

    def __str__(self) -> str:
        locations = dict.fromkeys(rule.location for rule in self.rules)
        return f"{' and '.join(locations)}: {self.message}"


class CheckReport(NamedTuple):
    firing_rates: tuple[RuleFiringRate, ...]
    coverage: float
    """The fraction of states in which at least one rule fires."""
    diagnostics: tuple[Diagnostic, ...]
    has_more_contradictions: bool
    """Whether contradictions beyond the first `MAX_CONTRADICTIONS` were omitted."""


def check_advice(guide: Guide, states: Floats, masks: Bools | None = None) -> CheckReport:
    """Evaluate the rules on a sample of states, and statically analyze what it does not cover."""
    fired = guide.compute_fired(states)
    masks = np.ones((len(fired), guide.schema.mask_size), np.bool_) if masks is None else masks
    state_count = max(len(fired), 1)
    rates = (fired.sum(axis=0) / state_count).tolist()
    analyzer = LinearRegionAnalyzer(guide.graph, guide.schema, _MAX_SEARCH_STEPS)
    unfired_indices = [index for index, rate in enumerate(rates) if not rate]
    diagnostics = [_diagnose_unfired_rule(guide, index, analyzer) for index in unfired_indices]
    diagnostics += _find_states_without_action(guide, states, masks, analyzer)
    diagnostics += [
        Diagnostic("no effect", (guide.rules[index],), f"has no effect: {reason}")
        for index, reason in find_ineffective_rules(guide, states, masks, fired)
    ]
    conflicts = iter(()) if guide.schema.vector else find_conflicts(guide, states, analyzer)
    reported_conflicts = itertools.islice(conflicts, MAX_CONTRADICTIONS)
    diagnostics += [_describe_conflict(guide, conflict) for conflict in reported_conflicts]
    return CheckReport(
        tuple(map(RuleFiringRate, guide.rules, rates, strict=True)),
        float(fired.any(axis=1).sum() / state_count),
        (*diagnostics, *_find_aliased_variables(guide)),
        next(conflicts, None) is not None,
    )


def _diagnose_unfired_rule(guide: Guide, index: int, analyzer: LinearRegionAnalyzer) -> Diagnostic:
    effects, rules = guide.effects[index], (guide.rules[index],)
    if effects.condition_node == FALSE:
        empty_types = [name for name, objects in guide.schema.types.items() if not objects]
        reason = f"this task has no {' and no '.join(empty_types)}" if empty_types else ""
        reason = reason or "its condition is always false, or it names no pair of actions"
    elif is_satisfiable(analyzer, effects.condition_node) is False:
        ranges = _format_feature_ranges(guide, analyzer, effects.condition_node)
        reason = f"no state satisfies its condition{ranges}"
    elif is_satisfiable(analyzer, effects.firing_node) is False:
        return Diagnostic("shadowed", rules, "can never fire: earlier branches cover its states")
    else:
        return Diagnostic("unobserved", rules, "did not fire in the sample")
    return Diagnostic("unsatisfiable", rules, f"can never fire: {reason}")


def _find_states_without_action(
    guide: Guide, states: Floats, masks: Bools, analyzer: LinearRegionAnalyzer
) -> Iterator[Diagnostic]:
    constraints = guide.hard_constraints
    try:
        constraints.restrict_masks(states, masks)
    except NoAllowedActionError as error:
        yield Diagnostic("no action", constraints.rules, f"a run would stop, since {error}")
        return
    if guide.schema.vector:
        try:
            points = _sample_within_bounds(guide.schema, states)
            constraints.restrict_masks(points, np.ones_like(masks))
        except NoAllowedActionError as error:
            yield Diagnostic("no action", constraints.rules, f"outside the sample, {error}")
        return
    node = guide.graph.add_all(constraints.forbidden_nodes)
    is_possible = is_satisfiable(analyzer, node)
    if is_possible is None and len(states):
        forbidden = constraints.compute_forbidden(_sample_within_bounds(guide.schema, states))
        is_possible = bool(forbidden.all(axis=1).any())
    if is_possible:
        ranges = _format_feature_ranges(guide, analyzer, node)
        message = f"constraints leave no action in some states outside the sample{ranges}"
        yield Diagnostic("no action", constraints.rules, message)


def _sample_within_bounds(schema: Schema, states: Floats) -> Floats:
    """Draw each feature alone. `states` replace infinite bounds, and show which are integers."""
    low = np.where(np.isfinite(schema.low), schema.low, np.min(states, axis=0))
    high = np.where(np.isfinite(schema.high), schema.high, np.max(states, axis=0))
    points = low + (high - low) * np.random.default_rng(0).random(np.shape(states))
    return np.asarray(np.where((np.round(states) == states).all(axis=0), points.round(), points))


def _format_feature_ranges(guide: Guide, analyzer: LinearRegionAnalyzer, condition: int) -> str:
    schema = guide.schema
    ranges = [
        _format_range(schema, index)
        for index in map(analyzer.find_feature_index, guide.graph.find_reachable([condition]))
        if index is not None
    ]
    return f" ({'; '.join(ranges)})" if 0 < len(ranges) <= _MAX_RANGES_SHOWN else ""


def _format_range(schema: Schema, index: int) -> str:
    format_bound = syntax.format_number if is_exact(schema.precisions[index]) else "{:g}".format
    low, high = map(format_bound, (schema.low[index], schema.high[index]))
    return f"{schema.features[index]} ranges from {low} to {high}"


def _describe_conflict(guide: Guide, conflict: Conflict) -> Diagnostic:
    constraints, rate = conflict
    indices = sorted({constraint.rule_index for constraint in constraints})
    verb = "contradict each other" if len(indices) > 1 else "contradicts itself"
    extent = f"{100 * rate:.3g}% of the sample" if rate else "states outside the sample"
    texts = [_format_constraint(guide.schema, constraint) for constraint in constraints]
    rules = tuple(guide.rules[index] for index in indices)
    return Diagnostic("contradiction", rules, f"{verb} in {extent}: {', but '.join(texts)}")


def _format_constraint(schema: Schema, constraint: GroundConstraint) -> str:
    action = schema.actions[constraint.action]
    if constraint.kind == "preference":
        return f"{action} over {schema.actions[constraint.worse_action]}"
    return f"{'a lower' if constraint.sign > 0 else 'an upper'} bound on Q({action})"


def _find_aliased_variables(guide: Guide) -> Iterator[Diagnostic]:
    """Warn of `d(Opponent) < 5 AND d(Opponent2) < 5`, which a single opponent satisfies."""
    for rule, effects in zip(guide.rules, guide.effects, strict=True):
        nodes = list(syntax.walk_tree(effects.condition)) if effects.condition else []
        names = [node for node in nodes if isinstance(node, syntax.Name)]
        comparisons = {node for node in nodes if isinstance(node, syntax.Comparison)}
        arguments = dict.fromkeys(argument for name in names for argument in name.arguments)
        variable_types = {
            argument: variable.type
            for argument in arguments
            if (variable := guide.schema.find_variable(argument))
        }
        # A variable appears as a predicate only in an == or != between objects.
        predicates = {name.predicate for name in names}
        for first, second in itertools.combinations(variable_types, 2):
            if variable_types[first] != variable_types[second] or {first, second} <= predicates:
                continue
            unified = {_rename_variable(comparison, second, first) for comparison in comparisons}
            if len(unified) < len(comparisons):
                message = f"{second} may be the same object as {first}; add {first} != {second}"
                yield Diagnostic("aliasing", (rule,), message)


def _rename_variable(formula: syntax.Formula, old: str, new: str) -> syntax.Formula:
    renaming = {old: new}
    return syntax.replace_names(formula, lambda name: syntax.Name(*name.term.substitute(renaming)))
