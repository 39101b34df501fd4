"""Conjunctions of literals: their coverage, and their conversion to advice conditions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.induction.examples import LabeledExamples
from coachable.induction.templates import LiteralTemplate, generate_variable_names, get_type_name
from coachable.rules.precision import find_threshold_alias
from coachable.rules.schema import Schema
from coachable.rules.syntax import (
    Comparison,
    Condition,
    Name,
    Not,
    Number,
    build_conjunction,
    build_disjunction,
)

_NEGATED_OPERATORS = {"<": ">=", ">": "<=", "==": "!=", "!=": "=="}

type GroupKey = tuple[int, int]
"""Literals with the same key bind their shared variable, if any, to the same object."""
type Clause = tuple[Literal, ...]


class Literal(NamedTuple):
    template: LiteralTemplate
    threshold: float
    group: GroupKey


def is_below(values: Floats, threshold: float, precision: int) -> Bools:
    """Return `values < threshold`, as advice evaluates it on features of that `precision`."""
    return np.asarray((values < threshold) & (values != find_threshold_alias(threshold, precision)))


def evaluate_clause(
    clause: Clause, values: Sequence[Floats], example_count: int
) -> tuple[Bools, dict[GroupKey, Bools]]:
    """Return the covered examples and, per group, the (objects, examples) that satisfy it."""
    groups = {(0, 0): np.ones((1, example_count), np.bool_)}
    for (template, threshold, key), literal_values in zip(clause, values, strict=True):
        is_true = is_below(literal_values, threshold, template.precision)
        groups[key] = groups.get(key, True) & is_true
    return np.logical_and.reduce([group.any(axis=0) for group in groups.values()]), groups


def compute_coverage(clauses: Sequence[Clause], examples: LabeledExamples) -> Bools:
    """Return which examples satisfy at least one of `clauses`."""
    covered = np.zeros(len(examples), np.bool_)
    for clause in clauses:
        values = [literal.template.compute_values(examples) for literal in clause]
        covered |= evaluate_clause(clause, values, len(examples))[0]
    return covered


def build_condition(
    schema: Schema, clauses: Sequence[Clause], head_variables: Sequence[str]
) -> Condition:
    """Return the disjunction of `clauses`, with a new variable for each independent object."""
    unused = {name: generate_variable_names(schema, name, head_variables) for name in schema.types}
    disjuncts = []
    for clause in clauses:
        shared_names: dict[GroupKey, str] = {}
        comparisons = []
        for literal in sorted(clause, key=lambda item: (item.group, item.template.columns.max())):
            names = {}
            for index, variable in enumerate(literal.template.free_variables):
                new_names = unused[get_type_name(schema, variable)]
                if index == 0 and literal.template.is_shared:
                    name = shared_names.get(literal.group) or next(new_names)
                    names[variable] = shared_names[literal.group] = name
                else:
                    names[variable] = next(new_names)
            comparisons.append(_build_comparison(literal, names))
        disjuncts.append(build_conjunction(*comparisons))
    return build_disjunction(*disjuncts)


def _build_comparison(literal: Literal, variable_names: dict[str, str]) -> Condition:
    template, subject = literal.template, literal.template.subject
    if isinstance(subject, Name):
        subject = replace(subject, arguments=subject.term.substitute(variable_names).arguments)
    if template.category is None:
        operator, value = "<" if template.sign > 0 else ">", template.sign * literal.threshold + 0.0
    else:
        operator, value = "!=" if template.sign > 0 else "==", template.category
    if template.is_universal:
        return Not(Comparison(subject, _NEGATED_OPERATORS[operator], Number(value)))
    return Comparison(subject, operator, Number(value))
