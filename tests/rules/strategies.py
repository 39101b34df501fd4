"""Hypothesis strategies for syntax trees over one small task."""

import numpy as np
from hypothesis import strategies as st

from coachable.rules import syntax
from coachable.rules.schema import Schema

TYPES = {"Mate": ["m1", "m2"], "Foe": ["f1", "f2", "f3"]}
# gap(m2, f3) is omitted, so that some groundings refer to no feature.
GAPS = [f"gap({mate}, {foe})" for mate in TYPES["Mate"] for foe in TYPES["Foe"]][:-1]
FEATURES = ["x", "y", "far(m1)", "far(m2)", "near(f1)", "near(f2)", "near(f3)", *GAPS]
ACTIONS = ["hold", "run", "pass(m1)", "pass(m2)"]
SCHEMA = Schema(FEATURES, ACTIONS, TYPES, low=-2, high=2)
STATES = np.random.default_rng(0).integers(-2, 3, (70, len(FEATURES))).astype(float)
COMPARATORS = ["<", "<=", ">", ">=", "==", "!="]


def build_names(*texts):
    return st.sampled_from([syntax.Name.from_text(text) for text in texts])


def build_arithmetic(operands, operators):
    tails = st.lists(st.tuples(st.sampled_from(operators), operands), min_size=1, max_size=2)
    return st.builds(
        lambda first, tail: syntax.Arithmetic(
            (first, *(operand for _, operand in tail)), tuple(operator for operator, _ in tail)
        ),
        operands,
        tails,
    )


def build_expressions(features, numbers, operator_groups=("+-", "*")):
    def extend_tree(children):
        non_literals = children.filter(lambda node: not isinstance(node, syntax.Number))
        return st.one_of(
            *(build_arithmetic(children, operators) for operators in operator_groups),
            st.builds(syntax.Negative, non_literals),
            st.builds(syntax.Call, st.just("abs"), st.tuples(children)),
            st.builds(syntax.Call, st.sampled_from(["min", "max"]), st.tuples(children, children)),
        )

    leaves = features | features | st.builds(syntax.Number, numbers)
    return st.recursive(leaves, extend_tree, max_leaves=3)


def build_conditions(expressions):
    return st.recursive(
        st.builds(syntax.Comparison, expressions, st.sampled_from(COMPARATORS), expressions),
        lambda children: st.one_of(
            st.builds(syntax.Not, children),
            st.builds(syntax.And, st.lists(children, min_size=2, max_size=3).map(tuple)),
            st.builds(syntax.Or, st.lists(children, min_size=2, max_size=3).map(tuple)),
        ),
        max_leaves=5,
    )


def build_statements(conditions, consequences):
    bodies = st.lists(consequences, min_size=1, max_size=2).map(tuple)
    return st.builds(
        lambda if_branches, else_branches: syntax.Statement((*if_branches, *else_branches)),
        st.lists(st.builds(syntax.Branch, conditions, bodies), min_size=1, max_size=2),
        st.lists(st.builds(syntax.Branch, st.none(), bodies), max_size=1),
    )


def build_preferences(actions, margins):
    action_lists = st.lists(actions, min_size=1, max_size=2).map(tuple)
    prefer = st.builds(syntax.Prefer, action_lists, st.just(()) | action_lists, margins)
    return prefer | st.builds(syntax.Avoid, action_lists, margins)


EXPRESSIONS = build_expressions(
    build_names("x", "y", "far(Mate)", "far(Mate2)", "near(Foe)", "near(Foe2)", "gap(Mate, Foe)"),
    st.integers(-2, 2).map(float),
)
CONDITIONS = build_conditions(EXPRESSIONS)
STATEMENTS = build_statements(
    CONDITIONS, build_preferences(build_names("hold", "run", "pass(m1)", "pass(Mate)"), st.none())
)
