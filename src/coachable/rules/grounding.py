"""Grounding: the expansion of formulas with variables into graph nodes.

A comparison is neither true nor false under a binding for which one of its features does not exist.
Negation is therefore passed down as a `polarity`, and a condition may be grounded with both.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from coachable.rules import syntax
from coachable.rules.graph import FALSE, TRUE, Graph, Op
from coachable.rules.locations import SourceLocation
from coachable.rules.scope import Binding, Scope
from coachable.rules.syntax import And, Arithmetic, Boolean, Call, Comparison, Formula, Name, Or
from coachable.rules.syntax_errors import build_type_error

type _Key = tuple[object, ...]
type _OperandGroup = tuple[set[str], list[syntax.Condition]]

MAX_FILE_GROUNDINGS = 500_000
MAX_GROUND_NODES = 2_000_000
"""The limit on names, numbers and operations in all groundings of one file."""

_GROUNDING_LIMIT_MESSAGE = f"over the limit of {MAX_FILE_GROUNDINGS:,} groundings per file"
_NODE_LIMIT_MESSAGE = f"over the limit of {MAX_GROUND_NODES:,} syntax nodes after grounding"
_ARITHMETIC_OPS = {
    "+": Op.ADD,
    "-": Op.SUBTRACT,
    "*": Op.MULTIPLY,
    "/": Op.DIVIDE,
    "%": Op.MODULO,
    "^": Op.POWER,
}
_AGGREGATE_OPS = {"sum": Op.ADD, "mean": Op.ADD, "count": Op.ADD, "min": Op.MIN, "max": Op.MAX}
_NEGATED_OPERATORS = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


class Grounder:
    def __init__(self, scope: Scope, graph: Graph) -> None:
        self.scope, self.graph = scope, graph
        self._grounding_count = self._node_count = 0
        self._cache: dict[_Key, int | None] = {}

    def iterate_bindings(
        self, variables: Iterable[str], binding: Binding, location: SourceLocation
    ) -> Iterator[Binding]:
        for extended in self.scope.iterate_bindings(variables, binding, location):
            self._count_groundings(1, location)
            yield extended

    def iterate_actions(self, location: SourceLocation) -> range:
        """Return every action's index. Each counts as a grounding."""
        self._count_groundings(len(self.scope.schema.actions), location)
        return range(len(self.scope.schema.actions))

    def _count_groundings(self, count: int, location: SourceLocation) -> None:
        self._grounding_count += count
        if self._grounding_count > MAX_FILE_GROUNDINGS:
            raise location.build_error(_GROUNDING_LIMIT_MESSAGE)

    def check_grounding_limits(self, conditions: Iterable[Formula]) -> None:
        """Fail fast if lower bounds exceed a limit that grounding would take seconds to reach."""
        grounding_count = node_count = 0
        visited: set[int] = set()
        for condition in conditions:
            grounding_count += self._count_min_groundings(condition)
            if grounding_count > MAX_FILE_GROUNDINGS:
                raise condition.location.build_error(_GROUNDING_LIMIT_MESSAGE)
            node_count += self._count_min_nodes(condition, visited)
            if node_count > MAX_GROUND_NODES:
                raise condition.location.build_error(_NODE_LIMIT_MESSAGE)

    def _count_min_groundings(self, condition: Formula) -> int:
        if isinstance(condition, Comparison):
            return self.scope.schema.count_bindings(self.scope.get_required_variables(condition))
        return max(map(self._count_min_groundings, syntax.get_children(condition)), default=0)

    def _count_min_nodes(self, formula: Formula, visited: set[int]) -> int:
        if id(formula) in visited:
            return 0
        visited.add(id(formula))
        if isinstance(formula, Name) and (definition := self.scope.find_definition(formula)):
            return self._count_min_nodes(definition.body, visited)
        count = sum(self._count_min_nodes(child, visited) for child in syntax.get_children(formula))
        if isinstance(formula, Arithmetic | Call):
            variables = self.scope.get_required_variables(formula)
            count += self.scope.schema.count_bindings(variables) * len(formula.operands)
        return count

    def ground_actions(self, names: Iterable[Name], base: Binding) -> Iterator[tuple[int, Binding]]:
        """Yield each action index that `names` denote, with its extension of the binding `base`."""
        for name in names:
            variables = self.scope.get_action_variables(name)
            for binding in self.iterate_bindings(variables, base, name.location):
                if (action := self.scope.find_action(name, binding)) is not None:
                    yield action, binding

    def ground_condition(self, condition: Formula, binding: Binding, polarity: bool = True) -> int:
        """Return the node that is true where `condition` has the truth value `polarity`.

        Each variable outside `binding` is existentially quantified over the smallest subformula
        that contains all its occurrences.
        """
        key = self._build_cache_key(condition, binding, polarity)
        if (node := self._cache.get(key)) is None:
            node = self._cache[key] = self._build_condition(condition, binding, polarity)
        return node

    def ground_count(self, condition: Formula, binding: Binding) -> int:
        """Return the node that counts the extensions of `binding` that satisfy `condition`."""
        variables = self.scope.get_variables(condition)
        bindings = self.iterate_bindings(variables, binding, condition.location)
        return self.graph.add_count(self.ground_condition(condition, b) for b in bindings)

    def ground_expression(self, expression: Formula, binding: Binding) -> int | None:
        """Return the node for `expression`, or None if `binding` makes a feature undefined."""
        key = self._build_cache_key(expression, binding, None)
        if key not in self._cache:
            self._cache[key] = self._build_expression(expression, binding)
        return self._cache[key]

    def ground_values(self, expression: Formula, binding: Binding) -> Iterator[int]:
        """Yield the node for `expression` under each extension of `binding` that defines it."""
        variables = self.scope.get_required_variables(expression)
        for extended in self.iterate_bindings(variables, binding, expression.location):
            if (node := self.ground_expression(expression, extended)) is not None:
                yield node

    def _build_cache_key(self, formula: Formula, binding: Binding, polarity: bool | None) -> _Key:
        self._node_count += 1
        if self._node_count > MAX_GROUND_NODES:
            raise formula.location.build_error(_NODE_LIMIT_MESSAGE)
        return id(formula), polarity, *map(binding.get, self.scope.get_variables(formula))

    def _build_condition(self, condition: Formula, binding: Binding, polarity: bool) -> int:
        scope, definition = self.scope, None
        match condition:
            case Boolean():
                return TRUE if condition.value == polarity else FALSE
            case syntax.Not():
                return self.ground_condition(condition.operand, binding, not polarity)
            case syntax.Membership():
                return self.ground_condition(condition.expansion, binding, polarity)
            case And() | Or():
                return self._build_connective(condition, binding, polarity)
            case Name() if scope.is_condition(condition):
                definition = scope.find_definition(condition)
        if definition and not definition.name.arguments:
            return self.ground_condition(definition.body, binding, polarity)
        if free_variables := scope.get_required_variables(condition) - binding.keys():
            bindings = self.iterate_bindings(free_variables, binding, condition.location)
            nodes = (self.ground_condition(condition, extended) for extended in bindings)
            return self._build_existential(nodes, polarity)
        if isinstance(condition, Comparison):
            return self._build_comparison(condition, binding, polarity)
        if definition and isinstance(condition, Name):
            arguments = scope.bind_arguments(condition, definition, binding)
            return self.ground_condition(definition.body, arguments, polarity)
        return self._build_binary_feature(condition, binding, polarity)

    def _build_existential(self, nodes: Iterable[int], polarity: bool) -> int:
        disjunction = self.graph.add_any(nodes)
        return disjunction if polarity else self.graph.add_not(disjunction)

    def _build_connective(self, connective: And | Or, binding: Binding, polarity: bool) -> int:
        """Ground operands that share a free variable jointly, and the others independently."""
        graph, is_conjunction = self.graph, isinstance(connective, And)
        combine = graph.add_all if is_conjunction else graph.add_any
        nodes = []
        for variables, operands in self._group_operands(connective, binding):
            if not variables:
                nodes.append(self.ground_condition(operands[0], binding, polarity))
                continue
            groundings = (
                combine(self.ground_condition(operand, extended) for operand in operands)
                for extended in self.iterate_bindings(variables, binding, connective.location)
            )
            nodes.append(self._build_existential(groundings, polarity))
        return graph.add_all(nodes) if is_conjunction == polarity else graph.add_any(nodes)

    def _group_operands(self, connective: And | Or, binding: Binding) -> list[_OperandGroup]:
        """Partition the operands into connected components, linked by shared free variables."""
        get_variables = self.scope.get_variables
        counts = Counter(name for operand in connective.operands for name in get_variables(operand))
        shared = {name for name, count in counts.items() if count > 1 and name not in binding}
        independent: list[_OperandGroup] = []
        connected: list[_OperandGroup] = []
        for operand in connective.operands:
            variables, operands = shared & get_variables(operand), [operand]
            for group in [group for group in connected if group[0] & variables]:
                connected.remove(group)
                variables, operands = group[0] | variables, group[1] + operands
            (connected if variables else independent).append((variables, operands))
        return independent + connected

    def _build_comparison(self, comparison: Comparison, binding: Binding, polarity: bool) -> int:
        operator = comparison.operator if polarity else _NEGATED_OPERATORS[comparison.operator]
        if objects := self.scope.find_compared_objects(comparison):
            first, second = (binding.get(name, name) for name in objects)
            return TRUE if (first == second) == (operator == "==") else FALSE
        left = self.ground_expression(comparison.left, binding)
        right = self.ground_expression(comparison.right, binding)
        if left is None or right is None:
            return FALSE
        return self.graph.add_comparison(left, operator, right)

    def _build_binary_feature(self, formula: Formula, binding: Binding, polarity: bool) -> int:
        """Ground a feature whose range is [0, 1] as the condition `feature != 0`."""
        graph, schema = self.graph, self.scope.schema
        if (node := self.ground_expression(formula, binding)) is None:
            return FALSE
        index = graph.find_feature_index(node, len(schema.features))
        if index is None or (schema.low[index], schema.high[index]) != (0, 1):
            raise build_type_error(formula, expected="condition")
        return graph.add_comparison(node, "!=" if polarity else "==", graph.add_constant(0))

    def _build_expression(self, expression: Formula, binding: Binding) -> int | None:
        if isinstance(expression, syntax.Number | Boolean):
            return self.graph.add_constant(expression.value)
        if isinstance(expression, Name):
            return self._build_named_value(expression, binding)
        if isinstance(expression, syntax.Conditional):
            return self._build_conditional(expression, binding)
        if isinstance(expression, syntax.Aggregate):
            return self._build_aggregate(expression, binding)
        nodes = [self.ground_expression(node, binding) for node in syntax.get_children(expression)]
        if None in nodes:
            return None
        result, *operands = (node for node in nodes if node is not None)
        if isinstance(expression, Arithmetic):
            ops = [_ARITHMETIC_OPS[operator] for operator in expression.operators]
        elif not isinstance(expression, Call):  # Unary minus.
            return self.graph.add_operation(Op.MULTIPLY, self.graph.add_constant(-1), result)
        elif expression.function == "clip":
            ops = [Op.MAX, Op.MIN]
        elif operands:
            ops = [Op[expression.function.upper()]] * len(operands)
        else:
            return self.graph.add_operation(Op[expression.function.upper()], result)
        for op, operand in zip(ops, operands, strict=True):
            result = self.graph.add_operation(op, result, operand)
        return result

    def _build_conditional(self, conditional: syntax.Conditional, binding: Binding) -> int | None:
        condition = self.ground_condition(conditional.condition, binding)
        if_true = self.ground_expression(conditional.if_true, binding)
        if_false = self.ground_expression(conditional.if_false, binding)
        if if_true is None or if_false is None:
            return None
        return self.graph.add_conditional(condition, if_true, if_false)

    def _build_aggregate(self, aggregate: syntax.Aggregate, binding: Binding) -> int:
        """Reduce over the objects for which the operand is defined. The variable is local."""
        graph, variable = self.graph, self.scope.get_local_variable(aggregate)
        outer = {name: value for name, value in binding.items() if name != variable}
        terms = []
        for inner in self.iterate_bindings([variable], outer, aggregate.location):
            guard = self.ground_condition(aggregate.where, inner) if aggregate.where else TRUE
            if aggregate.function == "count":
                guard = graph.add_and(guard, self.ground_condition(aggregate.operand, inner))
                terms.append((graph.add_constant(1), guard))
            elif (value := self.ground_expression(aggregate.operand, inner)) is not None:
                terms.append((value, guard))
        result = graph.add_reduction(_AGGREGATE_OPS[aggregate.function], terms)
        if aggregate.function != "mean":
            return result
        return graph.add_operation(Op.DIVIDE, result, graph.add_count(node for _, node in terms))

    def _build_named_value(self, name: Name, binding: Binding) -> int | None:
        if call := self.scope.find_call(name):
            return self.ground_expression(call, binding)
        if (definition := self.scope.find_definition(name)) is None:
            column = self.scope.find_column(name, binding)
            return None if column is None else self.graph.add_column(column)
        if self.scope.is_condition(name) and not isinstance(definition.body, Boolean):
            raise build_type_error(name, expected="number")
        arguments = self.scope.bind_arguments(name, definition, binding)
        visible = {key: binding[key] for key in self.scope.get_variables(name) & binding.keys()}
        if arguments:  # A variable that only a condition in the body has is local to it.
            required = self.scope.get_required_variables(definition.body)
            visible = {key: visible[key] for key in required & visible.keys()}
        return self.ground_expression(definition.body, {**visible, **arguments})
