"""Name resolution: what each name in an advice file refers to, and each formula's variables."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from coachable.errors import CoachableError, format_unknown_name
from coachable.rules import syntax
from coachable.rules.locations import SourceLocation
from coachable.rules.names import NameIndex, Term
from coachable.rules.schema import Schema
from coachable.rules.syntax import Comparison, Definition, Formula, Name
from coachable.rules.syntax_errors import AGGREGATE_HINT, Q_COMPARISON_HINT, validate_arity

type Binding = Mapping[str, str]
"""An assignment of objects to variables."""

MAX_EXPANDED_DEPTH = 100
"""The depth limit of a formula after its LET definitions are inlined."""


class _Analysis(NamedTuple):
    variables: frozenset[str] = frozenset()
    required: frozenset[str] = frozenset()
    height: int = 0


class Scope:
    """A schema, extended with one file's LET definitions and any extra named values.

    Args:
        extra_names: The names of the columns that start at index `extra_offset`.
    """

    def __init__(
        self,
        schema: Schema,
        definitions: Sequence[Definition] = (),
        extra_names: Sequence[str] = (),
        extra_offset: int = 0,
    ) -> None:
        self.schema = schema
        self._extra_names, self._extra_offset = NameIndex(extra_names), extra_offset
        self._definitions = definitions
        self._defined_names = NameIndex(definition.name.predicate for definition in definitions)
        self._term_cache: dict[Name, tuple[Term, frozenset[str]]] = {}
        self._column_cache: dict[Term, int | None] = {}
        self._definition_cache: dict[Name, Definition | None] = {}
        # Keyed by id(), because hashing traverses the whole formula. The entry keeps it alive.
        self._analyses: dict[int, tuple[Formula, _Analysis]] = {}
        self._feature_cache: dict[Name, bool] = {}
        self._call_cache: dict[Name, syntax.Call | None] = {}
        self._valid_actions: set[Name] = set()
        for definition in definitions:
            self._validate_signature(definition)
        for definition in definitions:
            self.get_variables(definition.body)

    def get_variables(self, formula: Formula) -> frozenset[str]:
        """Return the variables of `formula`. The first call also validates every name in it."""
        return self._get_analysis(formula, 0).variables

    def get_required_variables(self, formula: Formula) -> frozenset[str]:
        """Return the variables to bind first. A condition inside `formula` quantifies the rest."""
        return self._get_analysis(formula, 0).required

    def get_local_variable(self, aggregate: syntax.Aggregate) -> str:
        if variable := self.schema.find_variable(aggregate.variable):
            return variable.name
        message = format_unknown_name("type", aggregate.variable, self.schema.types)
        raise aggregate.location.build_error(message)

    def get_action_variables(self, action: Name) -> frozenset[str]:
        """Return the variables of `action`. The first call also validates its name."""
        if action not in self._valid_actions:
            try:
                self.schema.list_groundings(str(action.term))
            except CoachableError as error:
                raise action.location.build_error(str(error)) from None
            self._valid_actions.add(action)
        return self._resolve_term(action)[1]

    def find_bound_variables(self, branch: syntax.Branch) -> frozenset[str]:
        """Return the variables that the condition of `branch` shares with its consequences."""
        tested = self.get_variables(branch.condition) if branch.condition else frozenset[str]()
        names = branch.dimensions if self.schema.vector else branch.action_names
        return tested & set[str]().union(
            *map(self.get_action_variables, names),
            *map(self.get_variables, branch.expressions),
        )

    def iterate_bindings(
        self, variables: Iterable[str], binding: Binding, location: SourceLocation
    ) -> Iterator[Binding]:
        """Return every extension of `binding` to the unbound `variables`."""
        unbound = sorted(variable for variable in variables if variable not in binding)
        if not unbound:
            return iter([binding])
        try:
            return ({**binding, **extension} for extension in self.schema.iterate_bindings(unbound))
        except CoachableError as error:
            raise location.build_error(str(error)) from None

    def find_column(self, name: Name, binding: Binding) -> int | None:
        """Return None if the ground name is not a feature, such as `distBetween(a0, a0)`."""
        term = self._resolve_term(name)[0].substitute(binding)
        if term not in self._column_cache:
            extra, feature = self._extra_names.find(str(term)), self.schema.find_feature(str(term))
            self._column_cache[term] = feature if extra is None else self._extra_offset + extra
        return self._column_cache[term]

    def find_action(self, name: Name, binding: Binding) -> int | None:
        return self.schema.find_action(str(self._resolve_term(name)[0].substitute(binding)))

    def find_definition(self, name: Name) -> Definition | None:
        if name not in self._definition_cache:
            index = self._defined_names.find(name.predicate)
            candidate = None if index is None else self._definitions[index]
            arity_matches = candidate and len(candidate.name.arguments) == len(name.arguments)
            is_exact = self._defined_names.find(name.predicate, exact=True) is not None
            is_feature = not is_exact and self.find_column(name, {}) is not None
            self._definition_cache[name] = candidate if arity_matches and not is_feature else None
        return self._definition_cache[name]

    def find_call(self, name: Name) -> syntax.Call | None:
        """Return the call that a name such as `log(x)` is, unless it is a feature or a LET."""
        if name not in self._call_cache:
            call = name.to_call()
            is_call = call and not (self.find_definition(name) or self._is_feature(name))
            self._call_cache[name] = validate_arity(call) if call and is_call else None
        return self._call_cache[name]

    def resolve_calls(self, formula: Formula) -> Formula:
        """Return `formula` with a `Call` for each name that is one."""
        return syntax.replace_names(
            formula,
            lambda name: self.resolve_calls(call) if (call := self.find_call(name)) else name,
        )

    def find_used_definitions(self, formulas: Iterable[Formula]) -> list[Definition]:
        """Return the definitions that `formulas` use, directly or transitively."""
        used: dict[Name, Definition] = {}
        stack = list(formulas) if self._definitions else []
        while stack:
            for name in syntax.find_names(self.resolve_calls(stack.pop())):
                if (let := self.find_definition(name)) and let.name not in used:
                    used[let.name] = let
                    stack.append(let.body)
        return list(used.values())

    def bind_arguments(self, reference: Name, let: Definition, binding: Binding) -> Binding:
        """Bind the parameters of `let` to the objects that `reference` passes."""
        arguments = self._resolve_term(reference)[0].substitute(binding).arguments
        objects = (self.schema.find_object(argument) or argument for argument in arguments)
        return dict(zip(self._resolve_term(let.name)[0].arguments, objects, strict=True))

    def is_condition(self, formula: Formula) -> bool:
        while isinstance(formula, Name) and (let := self.find_definition(formula)):
            formula = let.body
        return isinstance(formula, syntax.Condition) and not isinstance(formula, Name)

    def find_compared_objects(self, comparison: Comparison) -> tuple[str, str] | None:
        """Return the operands of a comparison of objects, such as `Opponent != goalie`."""
        left, right = self.find_object(comparison.left), self.find_object(comparison.right)
        return (left, right) if left and right and comparison.operator in ("==", "!=") else None

    def find_object(self, operand: Formula) -> str | None:
        if not isinstance(operand, Name) or operand.arguments or self.find_definition(operand):
            return None
        if self.find_column(operand, {}) is not None:
            return None
        variable = self.schema.find_variable(operand.predicate)
        return variable.name if variable else self.schema.find_object(operand.predicate)

    def _resolve_term(self, name: Name) -> tuple[Term, frozenset[str]]:
        """Return the term of `name` with canonical variable names, and those variables."""
        if name not in self._term_cache:
            canonical = self.schema.resolve_variables(name.arguments)
            self._term_cache[name] = name.term.substitute(canonical), frozenset(canonical.values())
        return self._term_cache[name]

    def _get_analysis(self, formula: Formula, depth: int) -> _Analysis:
        """Analyze a formula that is nested `depth` levels deep."""
        if id(formula) not in self._analyses and depth <= MAX_EXPANDED_DEPTH:
            self._analyses[id(formula)] = formula, self._analyze_formula(formula, depth)
        _, analysis = self._analyses.get(id(formula), (formula, _Analysis()))
        if depth + analysis.height > MAX_EXPANDED_DEPTH:
            raise formula.location.build_error(
                f"a LET is recursive, or LETs nest over the limit of {MAX_EXPANDED_DEPTH} levels"
            )
        return analysis

    def _analyze_formula(self, formula: Formula, depth: int) -> _Analysis:
        if isinstance(formula, Name):
            return self._analyze_name(formula, depth)
        if isinstance(formula, syntax.Membership):
            return self._get_analysis(formula.expansion, depth)
        if isinstance(formula, Comparison) and (objects := self.find_compared_objects(formula)):
            variables = frozenset(filter(self.schema.find_variable, objects))
            return _Analysis(variables, variables)
        children = [self._get_analysis(node, depth + 1) for node in syntax.get_children(formula)]
        counts = Counter(name for child in children for name in child.variables)
        required, local = {name for name, count in counts.items() if count > 1}, set()
        height = max((child.height + 1 for child in children), default=0)
        # An operand that is a condition quantifies the variables that only it has.
        if isinstance(formula, syntax.Conditional):
            children = children[1:]
        elif isinstance(formula, syntax.Aggregate):
            local = {self.get_local_variable(formula)}
            children = [] if formula.function == "count" else children[:1]
        required.update(*(child.required for child in children))
        return _Analysis(frozenset(counts.keys() - local), frozenset(required - local), height)

    def _analyze_name(self, name: Name, depth: int) -> _Analysis:
        variables = self._resolve_term(name)[1]
        if call := self.find_call(name):
            return self._get_analysis(call, depth)
        if (let := self.find_definition(name)) is None:
            if not self._is_feature(name):
                raise name.location.build_error(self._format_unknown_feature(name))
            return _Analysis(variables, variables)
        for argument in name.arguments:
            if not self.schema.find_variable(argument) and not self.schema.find_object(argument):
                names = [*self.schema.objects, *self.schema.types]
                raise name.location.build_error(format_unknown_name("object", argument, names))
        body, parameters = self._get_analysis(let.body, depth + 1), self._resolve_term(let.name)[1]
        if name.arguments and self.is_condition(name):
            return _Analysis(variables, variables, body.height + 1)
        required = variables | (body.required - parameters)
        return _Analysis(required if name.arguments else body.variables, required, body.height + 1)

    def _is_feature(self, name: Name) -> bool:
        """Whether some grounding of `name` is a feature, or one of its types is empty."""
        if name not in self._feature_cache:
            bindings = self.iterate_bindings(self._resolve_term(name)[1], {}, name.location)
            has_objects = self.schema.count_bindings(self._resolve_term(name)[1]) > 0
            columns = (self.find_column(name, binding) for binding in bindings)
            self._feature_cache[name] = not has_objects or any(x is not None for x in columns)
        return self._feature_cache[name]

    def _format_unknown_feature(self, name: Name) -> str:
        if name.predicate.casefold() == "q" and name.arguments:
            return Q_COMPARISON_HINT
        if name.predicate.casefold() in syntax.AGGREGATES and name.arguments:
            predicates = {term.predicate.casefold() for term in self.schema.feature_terms}
            if name.predicate.casefold() not in predicates:
                return f"unknown feature '{name}'; {AGGREGATE_HINT}"
        if self.schema.find_action(str(name.term)) is not None:
            return f"'{name}' is an action, and no number; write PREFER {name} or FORBID {name}"
        if self.find_object(name):
            return f"'{name}' is an object; it supports only == and != with another object"
        extra_names = [*self._extra_names.names, *(str(let.name.term) for let in self._definitions)]
        return self.schema.format_unknown_feature(str(name.term), extra_names, syntax.format_name)

    def _validate_signature(self, let: Definition) -> None:
        name, types = let.name, self.schema.types
        if self.find_definition(name) is not let:
            raise name.location.build_error(f"'{name.predicate}' is defined twice")
        term, parameters = self._resolve_term(name)
        for argument in term.arguments:
            if argument not in parameters:
                raise name.location.build_error(format_unknown_name("type", argument, types))
        if len(parameters) < len(term.arguments):
            raise name.location.build_error(f"'{name}' has a duplicate parameter")
