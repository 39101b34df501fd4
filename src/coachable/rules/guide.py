"""Advice bound to one task: each rule's votes and constraints on the actions, in any state."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from coachable.arrays import Actions, Bools, Floats, Ints
from coachable.errors import CoachableError
from coachable.rules.action_groups import ActionGroups, Signs
from coachable.rules.effects import BranchEffects, CompiledConstraint, GroundConstraint
from coachable.rules.graph import FALSE, TRUE, Graph
from coachable.rules.grounding import Grounder
from coachable.rules.hard_constraints import HardConstraints
from coachable.rules.program import Program
from coachable.rules.regions import AffineFunction, LinearRegionAnalyzer
from coachable.rules.rule import Rule, compute_digest, format_branch
from coachable.rules.schema import Schema
from coachable.rules.scope import Scope
from coachable.rules.states import to_state_batch
from coachable.rules.syntax import Advice

MAX_CONSTRAINTS = 1_000_000
MAX_VOTES = 1_000_000


class FunctionAdvice(NamedTuple):
    """A Python function that acts as one rule."""

    name: str
    select_actions: Callable[[Floats], Actions]
    """Returns the preferred action in each state. None is -1 for an index, and NaN for a value."""
    consult: Callable[[Floats, Iterable[int], Iterable[bool]], None] | None = None
    """For a function with state. `Guide.consult` calls it."""


class ValuedAdvice(NamedTuple):
    """Rules that may also use extra named values, such as `source(hold)`."""

    advice: Advice
    names: Sequence[str]
    compute_values: Callable[[Floats], Floats]
    """Maps (states, features) to (states, names). Comparisons of NaN are neither true nor false."""


type AdviceSource = Advice | FunctionAdvice | ValuedAdvice


class Bounds(NamedTuple):
    """Parallel arrays of the bounds that apply: sign * Q(state, action) >= sign * value."""

    state_indices: Ints
    rule_indices: Ints
    constraint_indices: Ints
    actions: Ints
    signs: Ints
    values: Floats


class Guide:
    """Advice that is validated against `schema` and compiled to evaluate batches of states."""

    def __init__(self, schema: Schema, sources: Sequence[AdviceSource] = ()) -> None:
        self.schema = schema
        self.sources = tuple(sources)
        self.graph = Graph(schema.precisions)
        self.effects: list[BranchEffects] = []
        """Each rule's nodes in `graph`."""
        self._rules: list[Rule] = []
        self._key_counts = Counter[str]()
        self._column_functions: list[Callable[[Floats], np.ndarray]] = []
        self._column_count = len(schema.features)
        for source in self.sources:
            if isinstance(source, FunctionAdvice):
                self._add_function(source)
            elif isinstance(source, ValuedAdvice):
                self._add_advice(source.advice, source.names)
                self._column_functions.append(source.compute_values)
            else:
                self._add_advice(source)
        self.rules = tuple(self._rules)
        self.hard_constraints = HardConstraints(
            schema, self.graph, self.rules, self.effects, self.build_columns
        )
        for effects in self.effects:
            effects.select_candidates(self.hard_constraints.forbidden_nodes)
        functions = (source for source in self.sources if isinstance(source, FunctionAdvice))
        self._consultations = [function.consult for function in functions if function.consult]
        self.is_stateful = bool(self._consultations)
        self.has_bounds = any(effects.has_bounds for effects in self.effects)

    def __bool__(self) -> bool:
        return bool(self.rules)

    def consult(self, states: Floats, indices: Iterable[int], starts: Iterable[bool]) -> None:
        """Ask the functions that keep state. Call it once before each real step.

        Args:
            indices: For each state, which of the concurrent episodes it is in.
            starts: Whether it is that episode's first.
        """
        for consult in self._consultations:
            consult(states, indices, starts)

    def votes(self, states: Floats, masks: Bools | None = None) -> Signs:
        """Return (states, rules, actions) votes: +1 for an action, -1 against it, otherwise 0.

        A lower bound on Q is a vote for its action, and an upper bound or a FORBID a vote against.
        Opposite votes of one rule on one action cancel.

        Args:
            masks: (states, actions): those that SET and objectives select among. The default is
                all. Forbidden actions are excluded in any case.
        """
        votes = self.compute_group_votes(states, masks)
        return votes.take(self.action_groups.group_indices, axis=1)

    def compute_group_votes(self, states: Floats, masks: Bools | None = None) -> Signs:
        """Return (states, groups) votes, one for each of `action_groups`."""
        return self.action_groups.program.compute_signs(*self._build_inputs(states, masks))

    @cached_property
    def action_groups(self) -> ActionGroups:
        return ActionGroups(self.graph, self.effects, len(self.schema.actions))

    def compute_fired(self, states: Floats) -> Bools:
        """Return the (states, rules) mask of the rules that fire."""
        return self._firing_program.compute_booleans(self.build_columns(states))

    def select_actions(self, states: Floats, masks: Bools, rng: np.random.Generator) -> Actions:
        """Select the allowed action with the fewest negative votes, then the most positive votes.

        Ties are broken at random, so the policy is uniform where no rule fires.
        """
        masks = self.hard_constraints.restrict_masks(states, masks)
        if vector := self.schema.vector:
            advised = self.compute_advised(states, masks)
            sampled = vector.sample(masks, rng, self.hard_constraints.compute_bounds(states))
            return np.where(np.isnan(advised), sampled, advised)
        scores = self.action_groups.compute_scores(self.compute_group_votes(states, masks))
        actions: Ints = np.where(masks, scores + rng.random(scores.shape), -np.inf).argmax(axis=1)
        return actions

    @cached_property
    def advised_nodes(self) -> list[int]:
        """For each dimension of the action, its value by the first rule that sets it, or NaN."""
        return self._build_advised_nodes(self.effects)

    def compute_advised(self, states: Floats, masks: Bools | None) -> Floats:
        """Return (states, dimensions): the allowed values nearest to those of `advised_nodes`."""
        return np.asarray(self._project(self._advised_program, states, masks)[0])

    def compute_assignments(self, states: Floats, masks: Bools | None) -> Floats:
        """Return (rules, states, dimensions): `compute_advised` for each rule alone."""
        return self._project(self._assignment_program, states, masks)

    def _project(self, program: Program, states: Floats, masks: Bools | None) -> Floats:
        vector, bounds = self.schema.vector, self.hard_constraints.compute_bounds(states)
        assert vector is not None
        values = program.compute_values(self.build_columns(states))
        starts = range(0, values.shape[1], len(vector))
        blocks = [vector.project(values[:, i : i + len(vector)], masks, bounds) for i in starts]
        return np.array(blocks).reshape(len(starts), len(values), len(vector))

    def _build_advised_nodes(self, rules: Sequence[BranchEffects]) -> list[int]:
        entries = [*rule.assignments.items() for rule in rules]
        return [
            self.graph.add_first((key[1], guard) for key, guard in entries if key[0] == dimension)
            for dimension in range(len(self.schema.actions))
        ]

    @cached_property
    def _advised_program(self) -> Program:
        return Program(self.graph, self.advised_nodes)

    @cached_property
    def _assignment_program(self) -> Program:
        return Program(self.graph, [*self._build_advised_nodes([rule]) for rule in self.effects])

    @cached_property
    def compiled_constraints(self) -> tuple[CompiledConstraint, ...]:
        if (count := sum(rule.max_constraint_count for rule in self.effects)) > MAX_CONSTRAINTS:
            raise CoachableError(
                f"the advice has {count:,} pairs of actions, over the limit of {MAX_CONSTRAINTS:,}"
            )
        by_rule = (rule.compile_constraints(index) for index, rule in enumerate(self.effects))
        return tuple(itertools.chain.from_iterable(by_rule))

    @cached_property
    def constraints(self) -> tuple[GroundConstraint, ...]:
        return tuple(compiled.constraint for compiled in self.compiled_constraints)

    def compute_applicable(self, states: Floats, masks: Bools | None = None) -> Bools:
        """Return the (states, constraints) mask of the constraints that apply."""
        return self._applicability_program.compute_booleans(*self._build_inputs(states, masks))

    def compute_bounds(self, states: Floats) -> Bounds:
        """Return the bounds that apply in `states`, except those whose value is not finite."""
        fields, condition_program, value_program = self._compiled_bounds
        columns = self.build_columns(states)
        values = value_program.compute_values(columns)
        applicable = condition_program.compute_booleans(columns) & np.isfinite(values)
        state_indices, bound_indices = np.nonzero(applicable)
        return Bounds._make((state_indices, *fields[bound_indices].T, values[applicable]))

    def find_affine_bound(self, constraint_index: int) -> AffineFunction | None:
        """Return the right-hand side of a bound, or None unless it is affine in the features."""
        constraint, _, node = self.compiled_constraints[constraint_index]
        return self._analyzer.find_affine_function(node) if constraint.kind == "bound" else None

    def build_columns(self, states: Floats) -> Floats:
        """Return the input of programs over `graph`: the features, then the sources' values."""
        states = to_state_batch(states, len(self.schema.features))
        if not self._column_functions:
            return states
        extra_columns = (function(states) for function in self._column_functions)
        return to_state_batch(np.column_stack([states, *extra_columns]), self._column_count)

    def _build_inputs(self, states: Floats, masks: Bools | None) -> tuple[Floats, Bools | None]:
        columns = self.build_columns(states)
        if masks is not None:
            masks, shape = np.asarray(masks, np.bool_), (len(columns), self.schema.mask_size)
            if masks.shape != shape:
                raise CoachableError(f"masks: expected shape {shape}, got {masks.shape}")
        return columns, masks

    @cached_property
    def _analyzer(self) -> LinearRegionAnalyzer:
        return LinearRegionAnalyzer(self.graph, self.schema)

    @cached_property
    def _firing_program(self) -> Program:
        return Program(self.graph, [effects.firing_node for effects in self.effects])

    @cached_property
    def _applicability_program(self) -> Program:
        return Program(self.graph, [compiled.guard_node for compiled in self.compiled_constraints])

    @cached_property
    def _compiled_bounds(self) -> tuple[Ints, Program, Program]:
        """Each bound's state-independent fields of `Bounds`, its condition and its value."""
        fields, condition_nodes, value_nodes = [], [], []
        for index, (bound, condition_node, value_node) in enumerate(self.compiled_constraints):
            if bound.kind == "bound":
                fields.append((bound.rule_index, index, bound.action, bound.sign))
                condition_nodes.append(condition_node)
                value_nodes.append(value_node)
        field_array = np.array(fields, np.int64).reshape(-1, 4)
        return field_array, Program(self.graph, condition_nodes), Program(self.graph, value_nodes)

    def _add_function(self, function: FunctionAdvice) -> None:
        graph, action_count = self.graph, len(self.schema.actions)
        column_count = action_count if self.schema.vector else 1
        nodes = [graph.add_column(self._column_count + index) for index in range(column_count)]
        self._column_functions.append(function.select_actions)
        self._column_count += column_count
        effects = BranchEffects(graph, action_count)
        for index in range(action_count):
            if self.schema.vector:
                effects.assignments[index, nodes[index]] = TRUE
            else:
                guard = graph.add_comparison(nodes[0], "==", graph.add_constant(index))
                effects.add_preference(index, guard)
        minimum = graph.add_constant(-np.inf if self.schema.vector else 0)
        has_action = graph.add_any(graph.add_comparison(node, ">=", minimum) for node in nodes)
        effects.condition_node = effects.firing_node = has_action
        # "f #2" has the key of the second function named "f", whether or not the first is present.
        text = f"function {function.name}"
        base_text, _, number = text.partition(" #")
        key = "-".join(filter(None, [compute_digest(base_text), number]))
        self._add_rule(Rule(key, text, function.name, None), effects)

    def _add_advice(self, advice: Advice, extra_names: Sequence[str] = ()) -> None:
        scope = Scope(self.schema, advice.definitions, extra_names, self._column_count)
        self._column_count += len(extra_names)
        grounder, action_count = Grounder(scope, self.graph), len(self.schema.actions)
        branches = [branch for statement in advice.statements for branch in statement.branches]
        if (vote_count := (len(self._rules) + len(branches)) * action_count) > MAX_VOTES:
            problem = f"rules times actions is {vote_count:,}, over the limit of {MAX_VOTES:,}"
            raise CoachableError(f"{advice.source}: {problem}")
        grounder.check_grounding_limits(branch.condition for branch in branches if branch.condition)
        for statement in advice.statements:
            earlier_branches, earlier_digest = FALSE, ""
            for index, branch in enumerate(statement.branches):
                effects = BranchEffects(self.graph, action_count, branch.condition)
                effects.add_branch(grounder, branch, earlier_branches)
                formulas = filter(None, [branch.condition, *branch.expressions])
                definitions = scope.find_used_definitions(formulas)
                key = compute_digest(earlier_digest, branch, *definitions)
                location = str(branch.location) if branch.location.line else advice.source
                text = format_branch(statement, index)
                hard_count = len(branch.hard_consequences)
                kinds = hard_count < len(branch.consequences), hard_count > 0
                self._add_rule(Rule(key, text, location, branch.max_margin, *kinds), effects)
                earlier_branches = self.graph.add_or(earlier_branches, effects.condition_node)
                earlier_digest = compute_digest(earlier_digest, branch.condition, *definitions)

    def _add_rule(self, rule: Rule, effects: BranchEffects) -> None:
        self._key_counts[rule.key] += 1
        count = self._key_counts[rule.key]
        self._rules.append(rule._replace(key=f"{rule.key}-{count}") if count > 1 else rule)
        self.effects.append(effects)
