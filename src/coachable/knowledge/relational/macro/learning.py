"""Macro learning: the structure first, then a rule set for each arc and each node's action."""

import itertools
import re
from collections.abc import Iterator
from typing import Literal

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.errors import CoachableError
from coachable.induction.problem import LearnedRule
from coachable.induction.ruleset import learn_rule_set
from coachable.knowledge.document import Document, format_comment
from coachable.knowledge.inputs import Source, Target
from coachable.knowledge.mapping.views import Mapping
from coachable.knowledge.methods import Method
from coachable.knowledge.relational.demonstration import SETTINGS_SECTION, DemonstrationSettings
from coachable.knowledge.relational.macro.file import Macro
from coachable.knowledge.relational.macro.fsm import ANY_NODE, build_goto
from coachable.knowledge.relational.macro.structure import NO_SKILL, find_best_sequence
from coachable.knowledge.relational.recovery import RECOVERY_COMMENT
from coachable.knowledge.relational.shared_skills import TRUE, Skill, conjoin, format_rule
from coachable.knowledge.relational.transfer_plan import RelationalOptions, TransferPlan
from coachable.knowledge.shape import build_shape_comment
from coachable.rules.schema import Schema
from coachable.rules.syntax import Condition, Prefer

_MAX_LEARNED_NODES = 6
_MIN_FREQUENCY = 0.03
"""The fraction of successful episodes' steps needed for a node, and of a node's for an arc."""
_MIN_POSITIVE_COUNT = 10
_MAX_CLAUSES_PER_SEARCH = 100_000
_MIN_GAIN = 0.05
_MIN_UNIQUE_COVERAGE = 0.02
_SCORE_STEP = 0.01
_MAX_RECOVERY_SCORE = 0.5
_RECOVERY_NODE = "escape"


class MacroOptions(RelationalOptions, DemonstrationSettings):
    structure: Literal["graph", "sequence"] = "graph"
    """`sequence` is the paper's. `graph` adds the other skills and arcs of successful episodes."""


def _learn_macro(source: Source, target: Target, mapping: Mapping, options: MacroOptions) -> Macro:
    is_chain = options.structure == "sequence"
    plan = TransferPlan.from_source(source, target, mapping, options, is_chain)
    rollouts, batch = plan.rollouts, plan.rollouts.transitions
    skill_by_action = np.full(len(source.schema.actions), NO_SKILL)
    for index, skill in enumerate(plan.skills):
        skill_by_action[skill.actions] = index
    step_skills = skill_by_action[batch.actions]
    sequence, f1 = find_best_sequence(step_skills, batch.episodes, rollouts.successes)
    if not sequence:
        raise CoachableError(
            f"the successful episodes on {source.label} use no action mapped to {target.label}"
        )
    node_skills = sequence if is_chain else _add_frequent_skills(sequence, plan)
    learner = _MacroRuleLearner(source.schema, plan, node_skills, options.clauses)
    min_q, max_q = rollouts.q_range
    settings = f"episodes = {options.episodes}\nvalues = [{min_q:.4g}, {max_q:.4g}]"
    sections = learner.learn_chain(step_skills) if is_chain else learner.learn_graph(step_skills)
    comments = [
        f"From {source.label}, for {target.label}. The sequence that best predicts success, with "
        f"an F1 of {f1:.2f}:",
        "  " + " -> ".join(str(plan.skills[index]) for index in sequence),
        "An episode starts in the first node. BY is a rule's score: the success rate of the",
        "episodes that followed it. `values` are the Q-values for scores of 0 and 1.",
        *build_shape_comment(target.schema),
    ]
    return Macro(Document.compose("macro", comments, {SETTINGS_SECTION: settings} | sections))


def _add_frequent_skills(sequence: tuple[int, ...], plan: TransferPlan) -> tuple[int, ...]:
    """Return the distinct skill indices of `sequence`, then those of other frequent skills."""
    is_greedy = plan.rollouts.is_greedy[plan.rollouts.in_successful_episode]
    rates = np.array([skill.select_columns(is_greedy).any(axis=1).mean() for skill in plan.skills])
    order = np.argsort(-rates, kind="stable").tolist()
    frequent = [index for index in order if rates[index] >= _MIN_FREQUENCY]
    return tuple(dict.fromkeys([*sequence, *frequent]))[:_MAX_LEARNED_NODES]


def _generate_node_names(skills: list[Skill]) -> list[str]:
    """Name nodes after the target's actions: `move_ahead`, `pass`, and `pass_2` for a repeat."""
    names: list[str] = []
    for skill in skills:
        action = skill.translate_conditions([])[0].actions[0]
        action_text = action.predicate if skill.head else str(action.term)
        stem = "_".join(re.findall(r"[^\W_]+", action_text.lower()))
        if not re.match(r"[a-z]", stem):
            stem = f"action_{stem}"
        candidates = itertools.chain([stem], (f"{stem}_{suffix}" for suffix in itertools.count(2)))
        names.append(next(name for name in candidates if name not in (*names, _RECOVERY_NODE)))
    return names


class _MacroRuleLearner:
    """Learns the sections of a macro file. `node_skills` holds each node's skill index."""

    def __init__(
        self, schema: Schema, plan: TransferPlan, node_skills: tuple[int, ...], clauses: int
    ) -> None:
        self._schema, self._plan, self._node_skills = schema, plan, node_skills
        self._rollouts, self._batch = plan.rollouts, plan.rollouts.transitions
        self._skills = [plan.skills[index] for index in node_skills]
        self._names = _generate_node_names(self._skills)
        search_count = len(node_skills) + sum(bool(skill.head) for skill in self._skills)
        self._clauses = min(clauses // search_count, _MAX_CLAUSES_PER_SEARCH)

    def learn_chain(self, step_skills: Ints) -> dict[str, str]:
        """Link each node to the next. A node's rules are learned from the steps spent in it."""
        arcs = [{skill: node} for node, skill in enumerate(self._node_skills[1:], 1)]
        start_nodes, acting_nodes = self._trace_nodes([*arcs, {}], step_skills)
        sections = {}
        for node, name in enumerate(self._names):
            starts_here, acts_here = start_nodes == node, acting_nodes == node
            rules = list(self._learn_action_rules(node, starts_here | acts_here, acts_here))
            if node + 1 < len(self._names):
                rules += self._learn_arc_rules(node + 1, starts_here)
            sections[f"node {name}"] = "\n".join(rules)
        return sections

    def learn_graph(self, step_skills: Ints) -> dict[str, str]:
        """Link all nodes. The arcs into a node share one rule set, learned from every step."""
        node_by_skill = {skill: node for node, skill in enumerate(self._node_skills)}
        _, acting_nodes = self._trace_nodes([node_by_skill] * len(self._names), step_skills)
        all_steps = np.ones(len(self._batch), np.bool_)
        sections, arcs = {}, []
        for node, name in enumerate(self._names):
            arcs.append("\n".join(self._learn_arc_rules(node, all_steps)))
            rules = self._learn_action_rules(
                node, all_steps, acting_nodes == node, add_fallback=True
            )
            sections[f"node {name}"] = "\n".join(rules)
        if self._plan.recovery_rules:
            sections[f"node {_RECOVERY_NODE}"] = "\n".join(self._format_recovery_rules())
            arc = Prefer((build_goto(_RECOVERY_NODE),), margin=0.0)
            arcs.append(format_rule(self._plan.trigger_condition, arc))
        return sections | {ANY_NODE: "\n\n".join(filter(None, arcs))}

    def _trace_nodes(self, arcs: list[dict[int, int]], step_skills: Ints) -> Ints:
        """Return (2, steps): each step's node before and after its arc, `arcs[node][skill]`."""
        episode_starts = np.diff(self._batch.episodes, prepend=-1) != 0
        path, node = [], 0
        for skill, is_first_step in zip(step_skills.tolist(), episode_starts.tolist(), strict=True):
            start_node = 0 if is_first_step else node
            node = arcs[start_node].get(skill, start_node)
            path.append((start_node, node))
        return np.array(path).T

    def _format_recovery_rules(self) -> Iterator[str]:
        yield format_comment(RECOVERY_COMMENT)
        for rank, (trigger_condition, actions, guard) in enumerate(self._plan.recovery_rules):
            score = max(round(_MAX_RECOVERY_SCORE - rank * _SCORE_STEP, 2), 0)
            yield format_rule(conjoin(trigger_condition, guard), Prefer(actions, margin=score))

    def _learn_action_rules(
        self, node: int, step_mask: Bools, acts_here: Bools, *, add_fallback: bool = False
    ) -> Iterator[str]:
        skill = self._skills[node]
        is_taken = acts_here[:, None] & skill.select_columns(self._rollouts.is_taken)
        rules = self._learn_rules(skill, skill.head, step_mask, is_taken) if skill.head else []
        if add_fallback or not rules:
            # The unconditional rule must score below every other rule.
            max_score = min((score for _, score in rules), default=1) - _SCORE_STEP
            rules.append((TRUE, round(max(min(self._compute_score(is_taken), max_score), 0), 2)))
        for condition, score in rules:
            for actions, body in skill.translate_rule(condition):
                yield format_rule(body, Prefer(actions, margin=score))

    def _learn_arc_rules(self, destination: int, step_mask: Bools) -> Iterator[str]:
        skill, goto = self._skills[destination], build_goto(self._names[destination])
        is_taken = step_mask & skill.select_columns(self._rollouts.is_taken).any(axis=1)
        rules: list[tuple[Condition, float]] = [(TRUE, 0.0)]
        if skill is not self._plan.default_skill:
            rules = self._learn_rules(skill, None, step_mask, is_taken[:, None])
        preconditions = self._plan.build_preconditions(skill)
        for condition, score in rules:
            for body in skill.translate_unbound(condition):
                yield format_rule(conjoin(*preconditions, body), Prefer((goto,), margin=score))

    def _learn_rules(
        self, skill: Skill, head: str | None, step_mask: Bools, is_taken: Bools
    ) -> list[tuple[Condition, float]]:
        """Return the body and score of rules for each grounding of `head`, or for the whole skill.

        Positives are the steps of successful episodes in which the skill is greedy. Negatives are
        their other steps, and the steps at which the skill terminated a failed episode.
        """
        states, in_success = self._batch.states, self._rollouts.in_successful_episode
        is_greedy = skill.select_columns(self._rollouts.is_greedy)
        is_example = (step_mask & in_success)[:, None]
        labels = is_example & (is_greedy if head else is_greedy.any(axis=1, keepdims=True))
        if labels.sum() < max(_MIN_POSITIVE_COUNT, _MIN_FREQUENCY * is_example.sum()):
            return []
        rules = learn_rule_set(
            self._schema,
            states,
            labels,
            head,
            labelled=is_example | (is_taken & (self._batch.terminated & ~in_success)[:, None]),
            only=skill.is_shared if head else skill.is_shared_unbound,
            min_gain=_MIN_GAIN,
            literals=3,
            clauses=self._clauses,
        )
        return [
            (rule.condition, self._compute_score(is_taken & rule.matches(states)))
            for rule in _prune_rules(rules, states, labels)
        ]

    def _compute_score(self, is_followed: Bools) -> float:
        """Return the Laplace-smoothed success rate of the episodes that followed a rule."""
        episodes = np.unique(self._batch.episodes[is_followed.any(axis=1)])
        return round(float((self._rollouts.successes[episodes].sum() + 1) / (len(episodes) + 2)), 2)


def _prune_rules(rules: list[LearnedRule], states: Floats, labels: Bools) -> list[LearnedRule]:
    """Remove redundant rules: greedy covering selects narrow rules that later ones subsume."""
    covers = np.array([rule.matches(states)[labels] for rule in rules])
    is_retained = np.ones(len(rules), np.bool_)
    for index in range(len(rules)):
        is_retained[index] = False
        unique_coverage = (covers[index] & ~covers[is_retained].any(axis=0)).mean()
        is_retained[index] = unique_coverage >= _MIN_UNIQUE_COVERAGE
    return list(itertools.compress(rules, is_retained))


METHOD = Method(MacroOptions, _learn_macro, Macro)
