"""The FORBID rules of a guide, which remove actions from the environment's masks."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.errors import CoachableError
from coachable.rules.effects import BranchEffects
from coachable.rules.graph import FALSE, TRUE, Graph, Op
from coachable.rules.program import Program
from coachable.rules.regions import LinearRegionAnalyzer
from coachable.rules.rule import Rule
from coachable.rules.satisfiability import is_satisfiable
from coachable.rules.schema import Schema
from coachable.rules.states import to_state_batch
from coachable.rules.syntax import format_number

_MAX_ITEMS_SHOWN = 20


class NoAllowedActionError(CoachableError):
    """The constraints forbid every action that the environment allows in some state."""


class HardConstraints:
    """Is falsy without any FORBID. Masks are (states, actions), and None allows every action.

    Attributes:
        rules: Those with a FORBID.
        forbidden_nodes: For each mask column, the node for where some rule forbids it.
        bound_nodes: For a continuous action, each dimension's minimum, then each one's maximum.
    """

    def __init__(
        self,
        schema: Schema,
        graph: Graph,
        rules: Sequence[Rule],
        effects: Sequence[BranchEffects],
        build_columns: Callable[[Floats], Floats],
    ) -> None:
        self._schema, self._graph = schema, graph
        is_hard = [rule.is_hard for rule in rules]
        self.rules = tuple(itertools.compress(rules, is_hard))
        self._guards = [branch.forbidden_nodes for branch in itertools.compress(effects, is_hard)]
        self._limits = [branch.limits for branch in itertools.compress(effects, is_hard)]
        self.forbidden_nodes = [
            graph.add_any(guards.get(action, FALSE) for guards in self._guards)
            for action in range(schema.mask_size)
        ]
        self.bound_nodes = list(self._iterate_bound_nodes()) if any(self._limits) else []
        reachable = graph.find_reachable([*self.forbidden_nodes, *self.bound_nodes])
        nodes = [graph.nodes[node] for node in reachable]
        self._columns = sorted(int(node.value) for node in nodes if node.op == Op.COLUMN)
        # The other columns come from functions and models, which are slow.
        feature_count = len(schema.features)
        needs_all = max(self._columns, default=0) >= feature_count
        read_features = partial(to_state_batch, feature_count=feature_count)
        self._build_columns = build_columns if needs_all else read_features

    def __bool__(self) -> bool:
        return bool(self.rules)

    def compute_forbidden(self, states: Floats) -> Bools:
        return self._forbidden_program.compute_booleans(self._build_columns(states))

    def compute_binding(self, states: Floats, masks: Bools) -> Bools:
        """Return (states, rules): whether a rule forbids an action that `masks` allow."""
        return self._binding_program.compute_booleans(self._build_columns(states), masks)

    def restrict_masks(self, states: Floats, masks: Bools) -> Bools:
        """Return `masks` without the forbidden actions. Raise if that leaves a state none."""
        if not self.rules:
            return masks
        allowed = masks & ~self.compute_forbidden(states)
        if not (has_action := self._has_action(states, allowed)).all():
            row = has_action.argmin()
            state, mask = (
                self._build_columns(states)[row],
                np.broadcast_to(masks, allowed.shape)[row],
            )
            raise NoAllowedActionError(self._describe_state(state, mask))
        return allowed

    def restrict_stored_masks(self, states: Floats, masks: Bools) -> Bools:
        """Restrict the masks of past states. One with no action left, say a final one, is kept."""
        if not self.rules:
            return masks
        allowed = masks & ~self.compute_forbidden(states)
        return np.where(self._has_action(states, allowed)[:, None], allowed, masks)

    def compute_bounds(self, states: Floats) -> Floats | None:
        """Return (2, states, dimensions) bounds on a continuous action, if any rule sets one."""
        if not self.bound_nodes:
            return None
        bounds = self._bound_program.compute_values(self._build_columns(states))
        return bounds.reshape(len(bounds), 2, len(self._schema.actions)).swapaxes(0, 1)

    def restrict_for_range(self, low: Floats, high: Floats, mask: Bools) -> Bools:
        """Restrict the mask of one state, of which only bounds are known, to the safe actions."""
        schema, graph = self._schema, self._graph
        analyzer = LinearRegionAnalyzer(graph, schema.replace(low=low, high=high))
        mask = mask.copy()
        unknown = {graph.add_column(index) for index in np.flatnonzero(low < high).tolist()}
        for action, node in enumerate(self.forbidden_nodes):
            if mask[action] and unknown.intersection(graph.find_reachable([node])):
                mask[action] = is_satisfiable(analyzer, node) is False
        if not mask.any():
            names = _join_items(
                [schema.features[index] for index in np.flatnonzero(low < high)], ", "
            )
            raise NoAllowedActionError(
                f"constraints may forbid every action, since {names} was clipped"
            )
        return mask

    def _has_action(self, states: Floats, allowed: Bools) -> Bools:
        if not (vector := self._schema.vector):
            return np.asarray(allowed.any(axis=1))
        if vector.is_categorical:
            return np.asarray(vector.reduce_columns(np.logical_or, allowed).all(axis=1))
        if (bounds := self.compute_bounds(states)) is None:
            return np.ones(len(states), np.bool_)
        return np.asarray((bounds[0] <= bounds[1]).all(axis=1))

    def _get_space_limit(self, dimension: int, sign: int) -> int:
        assert self._schema.vector is not None
        return self._graph.add_constant(sign * self._schema.vector.bounds[int(sign > 0), dimension])

    def _iterate_bound_nodes(self) -> Iterator[int]:
        graph, entries = self._graph, [*limits.items() for limits in self._limits]
        for sign, dimension in itertools.product((-1, 1), range(len(self._schema.actions))):
            terms = [(key[2], guard) for key, guard in entries if key[:2] == (dimension, sign)]
            limit = graph.add_reduction(
                Op.FMIN, [(self._get_space_limit(dimension, sign), TRUE), *terms]
            )
            yield (
                limit
                if sign > 0
                else graph.add_operation(Op.SUBTRACT, graph.add_constant(0), limit)
            )

    @cached_property
    def _bound_program(self) -> Program:
        return Program(self._graph, self.bound_nodes)

    @cached_property
    def _forbidden_program(self) -> Program:
        return Program(self._graph, self.forbidden_nodes)

    @cached_property
    def _binding_program(self) -> Program:
        graph, nodes = self._graph, []
        for guards, limits in zip(self._guards, self._limits, strict=True):
            terms = [(graph.add_unmasked(action), guard) for action, guard in guards.items()]
            terms += [
                (graph.add_comparison(limit, "<", self._get_space_limit(dimension, sign)), guard)
                for (dimension, sign, limit), guard in limits.items()
            ]
            nodes.append(graph.add_any(itertools.starmap(graph.add_and, terms)))
        return Program(graph, nodes)

    def _describe_state(self, columns: Floats, mask: Bools) -> str:
        schema, state = self._schema, columns[: len(self._schema.features)]
        # A large state is cut short, so the features that the rules read come first.
        order = sorted(range(len(state)), key=set(self._columns).__contains__, reverse=True)
        values = [
            f"{schema.features[i]} = {_format_value(state[i], schema.dtypes[i])}" for i in order
        ]
        rules = itertools.compress(self.rules, self.compute_binding(state[None], mask[None])[0])
        lines = [f"{rule.location}: {rule.text}" for rule in rules]
        if not (mask.all() or schema.vector):
            names = list(itertools.compress(schema.actions, mask))
            lines.append(f"the environment's mask allows only {_join_items(names, ', ')}")
        problem = f"constraints leave no action in the state {_join_items(values, ', ')}"
        return f"{problem}:\n  {_join_items(lines, '\n  ')}"


def _format_value(value: float, dtype: str | None) -> str:
    value = float(str(np.float32(value))) if dtype == "float32" else value
    return format_number(value or 0.0)


def _join_items(items: Sequence[str], separator: str) -> str:
    return separator.join([*items[:_MAX_ITEMS_SHOWN], *["…"] * (len(items) > _MAX_ITEMS_SHOWN)])
