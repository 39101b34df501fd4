"""Detection of constraints that apply in the same state and cannot all be satisfied."""

import graphlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.rules.effects import CompiledConstraint, GroundConstraint
from coachable.rules.graph import FALSE, Graph
from coachable.rules.guide import Guide
from coachable.rules.program import Program
from coachable.rules.regions import LinearRegionAnalyzer
from coachable.rules.satisfiability import is_satisfiable

_MAX_UNOBSERVED_PAIRS = 2_000
_MAX_CYCLE_SEARCH_STATES = 500


class Conflict(NamedTuple):
    constraints: tuple[GroundConstraint, ...]
    """One example of constraints that cannot all be satisfied."""
    rate: float
    """The fraction of sampled states affected, or 0 if only static analysis found the conflict."""


def find_conflicts(
    guide: Guide, states: Floats, analyzer: LinearRegionAnalyzer
) -> Iterator[Conflict]:
    """Yield at most one conflict per set of rules; lazily, as a large file may have millions."""
    applicable = guide.compute_applicable(states)
    yield from _find_opposite_pairs(guide, guide.build_columns(states), applicable, analyzer)
    yield from _find_preference_cycles(guide, applicable)


def _find_opposite_pairs(
    guide: Guide, columns: Floats, applicable: Bools, analyzer: LinearRegionAnalyzer
) -> Iterator[Conflict]:
    constraints, compiled = guide.constraints, guide.compiled_constraints
    index_lists = defaultdict(list)
    for index, constraint in enumerate(constraints):
        index_lists[constraint.key].append(index)
    indices_by_key = {key: np.array(indices) for key, indices in index_lists.items()}
    bitsets = np.packbits(np.ascontiguousarray(applicable.T), axis=1)
    pair_budget = _MAX_UNOBSERVED_PAIRS
    for _, group in itertools.groupby(range(len(constraints)), lambda i: constraints[i].rule_index):
        # The other rule's index -> conflict node -> an example pair of constraints.
        examples_by_rule: dict[int, dict[int, tuple[GroundConstraint, ...]]] = defaultdict(dict)
        for first in group:
            opposites = indices_by_key.get(constraints[first].opposite_key, np.zeros(0, int))
            opposites = opposites[opposites > first]
            overlaps = (bitsets[opposites] & bitsets[first]).any(axis=1)
            for second in [*opposites[overlaps], *opposites[~overlaps][: max(pair_budget, 0)]]:
                node = _build_conflict_node(guide.graph, compiled[first], compiled[second])
                if node != FALSE:
                    pair = constraints[first], constraints[second]
                    examples_by_rule[constraints[second].rule_index].setdefault(node, pair)
            pair_budget -= int(np.count_nonzero(~overlaps))
        for _, examples in sorted(examples_by_rule.items()):
            in_conflict = Program(guide.graph, list(examples)).compute_booleans(columns)
            if in_conflict.any():
                modal_example = list(examples.values())[in_conflict.sum(axis=0).argmax()]
                yield Conflict(modal_example, float(in_conflict.any(axis=1).mean()))
            elif witness := next((n for n in examples if is_satisfiable(analyzer, n)), None):
                yield Conflict(examples[witness], 0.0)


def _build_conflict_node(graph: Graph, left: CompiledConstraint, right: CompiledConstraint) -> int:
    """Return the node that is true where two opposite constraints cannot both be satisfied."""
    both_apply = graph.add_and(left.guard_node, right.guard_node)
    if left.constraint.kind == "preference":
        # Equal Q-values satisfy opposite preferences whose margins are both 0.
        return FALSE if left.constraint.margin == right.constraint.margin == 0 else both_apply
    lower, upper = (left, right) if left.constraint.sign > 0 else (right, left)
    return graph.add_and(both_apply, graph.add_comparison(lower.value_node, ">", upper.value_node))


def _find_preference_cycles(guide: Guide, applicable: Bools) -> Iterator[Conflict]:
    """Yield the preference cycles of three or more actions that occur in the sample."""
    unique_rows = {row.tobytes(): row for row in applicable[:_MAX_CYCLE_SEARCH_STATES]}
    constraints, reported_rule_sets = guide.constraints, set()
    for row in unique_rows.values():
        active = {constraints[index].key: index for index in np.flatnonzero(row).tolist()}
        if any(constraints[index].opposite_key in active for index in active.values()):
            continue
        sorter = graphlib.TopologicalSorter[int]()
        for better, worse, sign in active:
            if not sign:
                sorter.add(worse, better)
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            _, actions = error.args
            cycle = [active[better, worse, 0] for better, worse in itertools.pairwise(actions)]
            rule_set = frozenset(constraints[index].rule_index for index in cycle)
            if rule_set not in reported_rule_sets:
                reported_rule_sets.add(rule_set)
                rate = float(applicable[:, cycle].all(axis=1).mean())
                yield Conflict(tuple(constraints[index] for index in cycle), rate)
