"""Skill transfer: the best rule for each of the source's skills, as advice."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple, NoReturn

import numpy as np
from pydantic import BeforeValidator, Field, InstanceOf

from coachable.arrays import Bools
from coachable.errors import CoachableError, InapplicableMethodError
from coachable.induction.problem import LearnedRule
from coachable.induction.rule import learn_rule
from coachable.knowledge.document import Document, format_comment
from coachable.knowledge.inputs import Source, Target
from coachable.knowledge.mapping.views import Mapping
from coachable.knowledge.methods import Method
from coachable.knowledge.reading import AdviceKnowledge
from coachable.knowledge.relational.recovery import RECOVERY_COMMENT
from coachable.knowledge.relational.shared_skills import TRUE, Skill, conjoin, format_rule
from coachable.knowledge.relational.transfer_plan import RelationalOptions, TransferPlan
from coachable.knowledge.shape import build_shape_comment
from coachable.rules.guide import Guide
from coachable.rules.parser import parse_advice, read_advice
from coachable.rules.schema import Schema
from coachable.rules.scope import Scope
from coachable.rules.syntax import Advice, Avoid, Branch, Condition, Name, Prefer

_MIN_POSITIVE_COUNT = 20
_MIN_AVOID_PRECISION = 0.8
_MIN_AVOID_RECALL = 0.5
"""A rule that covers only a few failures fits noise."""
_FAILURE_REGRET = 0.2
"""An untried action counts as a failure if its regret exceeds this fraction of the Q range."""

_AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class SkillOptions(RelationalOptions):
    advice: Annotated[tuple[InstanceOf[Advice] | Path, ...], _AS_LIST] = ()
    """The user's own rules, for example for actions that the source does not have."""
    skills: Annotated[tuple[str, ...], _AS_LIST] = ()
    """The skills to transfer, such as `pass`; by default, all."""
    min_precision: Annotated[float, Field(ge=0, le=1)] = 0.5
    """A skill whose best rule has a lower precision is omitted."""
    literals: Annotated[int, Field(ge=1, le=10)] = 4
    disjuncts: Annotated[int, Field(ge=1, le=10)] = 2
    """The maximum number of conjunctions in a rule. The paper uses one."""
    close_calls: bool = True
    """Whether to learn from states where another skill is nearly as good. The paper does not."""
    avoid: bool = True
    """Whether to add rules for the states in which an action fails. The paper has none."""
    margin: Annotated[float, Field(gt=0)] | None = None
    """β: the BY of each rule, in the target's reward units."""


class _RuleBlock(NamedTuple):
    comment: str
    branches: list[Branch]


def _learn_advice(
    source: Source, target: Target, mapping: Mapping, options: SkillOptions
) -> AdviceKnowledge:
    user_advice = [
        item if isinstance(item, Advice) else read_advice(item) for item in options.advice
    ]
    Guide(target.schema, user_advice)  # Validate it before the slow search.
    follows_paper = bool(options.skills)
    plan = TransferPlan.from_source(source, target, mapping, options, follows_paper, options.skills)
    blocks = list(_SkillRuleLearner(source, plan, mapping, options).generate_blocks())
    learned_advice = parse_advice("\n".join(blocks))
    if not learned_advice.statements:
        raise InapplicableMethodError(
            f"no rule over the features that {source.label} shares with {target.label} reaches "
            f"min_precision={options.min_precision:g} for any skill: map more features, "
            "train the source for longer, or lower min_precision"
        )
    _reject_shadowing(target.schema, [learned_advice, *user_advice])
    summary = f"Skills from {source.label}, for {target.label}. This is ordinary advice."
    header = format_comment("\n".join([summary, *build_shape_comment(target.schema)]))
    blocks += [f"# Your own advice:\n{advice.text.strip()}" for advice in user_advice]
    return AdviceKnowledge(parse_advice("\n\n".join([header, *blocks]) + "\n", "<knowledge>"))


class _SkillRuleLearner:
    def __init__(self, source: Source, plan: TransferPlan, mapping: Mapping, options: SkillOptions):
        self._plan, self._mapping, self._options = plan, mapping, options
        self._rollouts, batch = plan.rollouts, plan.rollouts.transitions
        median_action_gap = float(np.median(source.compute_action_gaps()))
        # These four are (steps, actions).
        self._is_allowed = batch.masks
        self._regrets = -plan.rollouts.advantages
        self._is_suboptimal = batch.masks & (self._regrets > median_action_gap)
        self._has_failed = plan.rollouts.is_taken & (batch.succeeded == 0)[:, None]

    def generate_blocks(self) -> Iterator[str]:
        """Yield the text of each skill's PREFER and AVOID rules, with precision and recall."""
        plan, default = self._plan, self._plan.default_skill
        skills = [skill for skill in plan.skills if skill is not default]
        prefer_blocks = {skill: self._learn_prefer_rules(skill) for skill in skills}
        # An unconditional default would also cover the states of any skill that has no rule.
        if default and all(block.branches for block in prefer_blocks.values()):
            comment = f"Otherwise {default}, which replaces the skills interchangeable with it."
            prefer_blocks[default] = _RuleBlock(comment, self._translate_rule(default, TRUE))
        elif default:
            prefer_blocks[default] = self._learn_prefer_rules(default)
        is_chained = bool(plan.recovery_rules or default)
        if is_chained:
            yield _format_else_chain(self._order_by_priority(prefer_blocks))
        for skill in skills:
            if not is_chained:
                yield _format_block(prefer_blocks[skill])
            if self._options.avoid and (avoid_block := self._learn_avoid_rules(skill)):
                yield _format_block(avoid_block)

    def _order_by_priority(self, blocks: dict[Skill, _RuleBlock]) -> list[_RuleBlock]:
        """Return terminal skills, then recovery rules, other skills and the default skill."""
        plan, default = self._plan, self._plan.default_skill
        terminal = [skill for skill in blocks if plan.is_terminal(skill) and skill is not default]
        ordered = [blocks[skill] for skill in terminal]
        if recovery_branches := [
            self._build_preference(actions, conjoin(trigger_condition, guard))
            for trigger_condition, actions, guard in plan.recovery_rules
        ]:
            ordered.append(_RuleBlock(RECOVERY_COMMENT, recovery_branches))
        return ordered + [blocks[skill] for skill in blocks if skill not in terminal]

    def _learn_prefer_rules(self, skill: Skill) -> _RuleBlock:
        positives = self._rollouts.is_greedy & ~self._has_failed
        negatives = self._has_failed | self._is_suboptimal
        if self._options.close_calls:
            # Without these negatives, two skills' rules could overlap near the decision boundary.
            is_greedy = skill.select_columns(self._rollouts.is_greedy).any(axis=1, keepdims=True)
            negatives |= self._is_allowed & ~is_greedy & (self._regrets > 0)
        else:
            positives &= self._rollouts.is_taken
        rule = self._learn_rule(skill, positives, negatives, self._options.min_precision)
        if rule is None:
            return _RuleBlock(f"{skill} has too few examples, or no rule with min_precision.", [])
        comment = f"When to {skill}: {_format_metrics(rule)}"
        return _RuleBlock(comment, self._translate_rule(skill, rule.condition))

    def _learn_avoid_rules(self, skill: Skill) -> _RuleBlock | None:
        is_taken = self._rollouts.is_taken
        has_high_regret = self._regrets > _FAILURE_REGRET * np.ptp(self._rollouts.q_range)
        positives = self._has_failed | (~is_taken & self._is_allowed & has_high_regret)
        negatives = is_taken | (self._is_allowed & ~self._is_suboptimal)
        rule = self._learn_rule(skill, positives, negatives, _MIN_AVOID_PRECISION)
        if rule is None or rule.recall < _MIN_AVOID_RECALL:
            return None
        branches = [
            Branch(body, (Avoid(actions, self._options.margin),))
            for actions, body in skill.translate_rule(rule.condition)
        ]
        return _RuleBlock(f"Where {skill} fails: {_format_metrics(rule)}", branches)

    def _learn_rule(
        self, skill: Skill, positives: Bools, negatives: Bools, min_precision: float
    ) -> LearnedRule | None:
        """Learn from two (steps, actions) masks. An example in both is positive."""
        labels = skill.select_columns(positives)
        if labels.sum() < _MIN_POSITIVE_COUNT:
            return None
        rule = learn_rule(
            self._mapping.source,
            self._rollouts.transitions.states,
            labels,
            skill.head,
            labelled=labels | skill.select_columns(negatives),
            only=skill.is_shared,
            literals=self._options.literals,
            disjuncts=self._options.disjuncts,
            clauses=self._options.clauses // (2 * len(self._plan.skills)),
        )
        return rule if rule.precision >= min_precision else None

    def _translate_rule(self, skill: Skill, body: Condition) -> list[Branch]:
        return [self._build_preference(*rule) for rule in skill.translate_rule(body)]

    def _build_preference(self, actions: tuple[Name, ...], body: Condition) -> Branch:
        """Prefer `actions` only to mapped actions, since the source has no Q for the others."""
        target, mapped = self._mapping.target, self._mapping.mapped_actions
        indices = {index for name in actions for _, index in target.list_groundings(str(name.term))}
        alternatives = []
        if len(indices.union(mapped)) != len(target.actions):
            alternatives = [target.actions[index] for index in mapped if index not in indices]
        names = tuple(map(Name.from_text, alternatives))
        return Branch(body, (Prefer(actions, names, self._options.margin),))


def _format_metrics(rule: LearnedRule) -> str:
    return f"precision {rule.precision:.2f}, recall {rule.recall:.2f}."


def _format_block(block: _RuleBlock) -> str:
    rules = (format_rule(branch.condition, branch.consequences[0]) for branch in block.branches)
    return "\n".join([format_comment(block.comment), *rules]).replace(" THEN ", "\nTHEN ")


def _format_else_chain(blocks: list[_RuleBlock]) -> str:
    paragraphs, prefix = [], ""
    for comment, branches in blocks:
        lines = [format_comment(comment)]
        for branch in branches:
            lines.append(f"{prefix}{branch}".replace(" THEN ", "\nTHEN "))
            prefix = "ELSE "
        paragraphs.append("\n".join(lines))
    # Only the last branch may omit its condition.
    return re.sub(r"ELSE IF TRUE\nTHEN (.*)\Z", r"ELSE \1", "\n\n".join(paragraphs))


def _reject_shadowing(schema: Schema, advice_list: list[Advice]) -> None:
    """Reject a LET that would change other advice once `advice_list` is concatenated."""
    for advice in advice_list:
        rules = (rule for other in advice_list if other is not advice for rule in other.statements)
        branches = (branch for rule in rules for branch in rule.branches)
        bodies = [branch.condition for branch in branches if branch.condition]
        for let in Scope(schema, advice.definitions).find_used_definitions(bodies):
            raise let.name.location.build_error(
                f"other rules use the name '{let.name}'; choose another"
            )


def _reject_document(document: Document) -> NoReturn:
    raise CoachableError(f"{document.source}: skills are plain advice, and take no %% heading")


METHOD = Method(SkillOptions, _learn_advice, _reject_document)
