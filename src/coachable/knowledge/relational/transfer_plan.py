"""The options, skills, rollouts and recovery rules that all three relational methods start from."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

from pydantic import Field

from coachable.errors import CoachableError, format_unknown_name
from coachable.knowledge.inputs import Source, Target
from coachable.knowledge.mapping.views import Mapping
from coachable.knowledge.relational.method_selection import find_new_objects
from coachable.knowledge.relational.recovery import RecoveryRule, find_recovery_rules
from coachable.knowledge.relational.rollouts import SourceRollouts
from coachable.knowledge.relational.shared_skills import Skill, find_shared_skills
from coachable.knowledge.relational.skill_merging import find_merge
from coachable.rules.names import normalize_name_loosely
from coachable.rules.syntax import Condition, Not, build_disjunction
from coachable.storage.config import ConfigModel

_MIN_TERMINATION_RATE = 0.5


class RelationalOptions(ConfigModel):
    steps: Annotated[int, Field(ge=100, le=1_000_000)] = 12_000
    """The number of source steps to learn from."""
    clauses: Annotated[int, Field(ge=1000, le=100_000_000)] = 600_000
    """The number of clauses to evaluate, over all searches."""
    pool: bool | None = None
    """Whether to merge interchangeable skills; by default, if the target has new objects."""
    escapes: bool | None = None
    """Whether to add recovery rules; by default, if the target has new objects."""


@dataclass(frozen=True)
class TransferPlan:
    skills: list[Skill]
    rollouts: SourceRollouts
    default_skill: Skill | None
    """The result of skill merging. It applies wherever no other skill does."""
    recovery_rules: list[RecoveryRule]

    @classmethod
    def from_source(
        cls,
        source: Source,
        target: Target,
        mapping: Mapping,
        options: RelationalOptions,
        follows_paper: bool,
        skill_names: tuple[str, ...] = (),
    ) -> Self:
        """Build the plan. With `follows_paper`, `pool` and `escapes` default to false."""
        skills = _select_skills(find_shared_skills(source, target, mapping), skill_names)
        rollouts = SourceRollouts.from_source(source, options.steps)
        default = not follows_paper and bool(find_new_objects(mapping))
        recovery_rules = []
        if default if options.escapes is None else options.escapes:
            recovery_rules = list(find_recovery_rules(mapping, skills, rollouts, target.states))
        should_merge = default if options.pool is None else options.pool
        if should_merge and (merge := find_merge(source, skills, rollouts)):
            skills = [skill for skill in skills if skill not in merge.removed_skills]
            rollouts = replace(rollouts, q_values=merge.adjust_q_values(rollouts.q_values))
            return cls(skills, rollouts, merge.default_skill, recovery_rules)
        return cls(skills, rollouts, None, recovery_rules)

    @property
    def trigger_condition(self) -> Condition:
        """The disjunction of the recovery rules' triggers."""
        return build_disjunction(
            *dict.fromkeys(rule.trigger_condition for rule in self.recovery_rules)
        )

    def is_terminal(self, skill: Skill) -> bool:
        """Return whether `skill` usually ends the episode, and so takes priority over recovery."""
        is_taken = skill.select_columns(self.rollouts.is_taken).any(axis=1)
        termination_count = self.rollouts.transitions.terminated[is_taken].sum()
        return bool(termination_count > _MIN_TERMINATION_RATE * is_taken.sum())

    def build_preconditions(self, skill: Skill) -> list[Condition]:
        """Return the conditions that disable the rules of `skill` while recovery rules apply."""
        defers_to_recovery = self.recovery_rules and not self.is_terminal(skill)
        return [Not(self.trigger_condition)] if defers_to_recovery else []


def _select_skills(skills: list[Skill], names: tuple[str, ...]) -> list[Skill]:
    """Return the skills whose full name or predicate is in `names`; all if `names` is empty."""
    selected = []
    for name in names:
        matches = [skill for skill in skills if _has_name(skill, name)]
        if not matches:
            raise CoachableError(format_unknown_name("shared skill", name, map(str, skills)))
        selected += matches
    return list(dict.fromkeys(selected)) or skills


def _has_name(skill: Skill, name: str) -> bool:
    aliases = map(normalize_name_loosely, (str(skill), skill.name.predicate))
    return normalize_name_loosely(name) in aliases
