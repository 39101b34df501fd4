"""Random play on the target, and the mapping from a source to it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from coachable.envs.transitions import TransitionBatch
from coachable.errors import CoachableError
from coachable.knowledge.constraints import (
    translate_constraints,
)
from coachable.knowledge.inputs import Source, StateSample, Target
from coachable.knowledge.mapping.binding import bind_mapping
from coachable.knowledge.mapping.file import MappingFile, MappingLike, list_shipped_mappings
from coachable.knowledge.mapping.proposal import Proposal, propose_mapping
from coachable.knowledge.mapping.views import Mapping
from coachable.knowledge.resizing import find_resized_types
from coachable.rules.schema import Schema
from coachable.rules.syntax import Advice
from coachable.runs.agent import Agent
from coachable.runs.evaluation import build_named_policy
from coachable.runs.task import Task
from coachable.runs.transfer.samples import build_target
from coachable.runs.transfer.trials import collect_steps
from coachable.storage.files import read_text
lazy from coachable.knowledge.mapping.search import (
    FoundMapping,
    RandomPlay,
    search_mapping,
    validate_searchable,
)

AUTOMATIC_MAPPING = "auto"
_SAMPLE_STEPS = 500
_SEARCH_STEPS, _SOURCE_SEARCH_STEPS = (1_350, 50), (10_000, 300)  # In long and one-step episodes.

_logger = logging.getLogger(__name__)


def suggest_mapping(source: StateSample, target: StateSample) -> Proposal:
    """Return the mapping that ships for these two tasks, or else one proposed from their names."""
    path = list_shipped_mappings().get(f"{source.label}-to-{target.label}".lower())
    return propose_mapping(source, target) if path is None else Proposal(read_text(path), None)


def _parse_proposal(proposal: Proposal) -> MappingFile:
    text, problem = proposal
    if problem:
        raise CoachableError(
            f'a mapping is needed: {problem}. Pass mapping="auto", or start from this:\n\n{text}'
        )
    _logger.info(text)
    return MappingFile.parse(text, "<the proposed mapping>")


def _play_randomly(task: Task, steps: int, start_count: int, seed: int) -> RandomPlay:
    policy = build_named_policy("random", task, seed)
    batch, starts = (
        collect_steps(task, policy, steps, seed),
        collect_steps(task, policy, start_count, seed, 1),
    )
    return RandomPlay(task.label, task.schema, batch, starts.states)


@dataclass
class MappedTarget:
    """The target of one transfer. It takes each sample once, and counts the steps."""

    task: Task
    mapping: MappingLike | None = None
    seed: int = 0
    accept_proposal: Callable[[Proposal], MappingFile] = _parse_proposal
    check_mapping: bool = False
    _samples: dict[tuple[Advice, ...], TransitionBatch] = field(default_factory=dict, init=False)
    _found: FoundMapping | None = field(default=None, init=False)

    @property
    def _is_search(self) -> bool:
        return self.mapping == AUTOMATIC_MAPPING

    @property
    def step_count(self) -> int:
        return sum(map(len, self._samples.values())) + sum(_SEARCH_STEPS) * bool(self._found)

    def may_resize(self, source: Schema) -> bool:
        return (
            self.mapping is None
            and not self.check_mapping
            and bool(find_resized_types(source, self.task.schema))
        )

    def sample_steps(self, *constraints: Advice) -> TransitionBatch:
        """Return random play on the target. A search's sample serves under any constraints."""
        key = tuple(advice for advice in constraints if advice.statements)
        if self._found:
            return self._found.target.batch
        if key not in self._samples:
            task = self.task.with_constraints(key)
            policy = build_named_policy("random", task, self.seed)
            self._samples[key] = collect_steps(task, policy, _SAMPLE_STEPS, self.seed)
        return self._samples[key]

    def sample_states(self, *constraints: Advice) -> Target:
        batch = self.sample_steps(*constraints)
        return Target(self.task.label, self.task.schema, batch.states, batch.masks)

    def map_source(self, agent: Agent, source: Source, constraints: Sequence[Advice]) -> Mapping:
        if not (self._is_search or self.check_mapping):
            return self.bind_mapping(source, constraints)
        for schema in (source.schema, self.task.schema):
            validate_searchable(schema)
        written = None if self._is_search else self.bind_mapping(source, constraints)
        known = constraints if source.schema == self.task.schema else ()
        known = [translate_constraints(constraints, written).advice] if written else known
        agent.release_shared_env()
        source_task = agent.task.with_constraints(agent.guide.sources)
        source_play = _play_randomly(source_task, *_SOURCE_SEARCH_STEPS, self.seed + 1)
        target_play = _play_randomly(self.task.with_constraints(known), *_SEARCH_STEPS, self.seed)
        hint = written or self._match_names(source, target_play.batch)
        self._found = found = search_mapping(source_play, target_play, self.seed, hint)
        if written:
            return written
        file = self.accept_proposal(Proposal(found.text, None))
        if constraints and found.is_ambiguous:
            raise CoachableError(
                "the source has constraints, which could be mirrored: another mapping fits as well "
                f"as this one. Check it, and pass it as the mapping:\n\n{found.text}"
            )
        return bind_mapping(file, source.schema, source.statistics, self.task.schema)

    def _match_names(self, source: Source, batch: TransitionBatch) -> Mapping | None:
        target = Target(self.task.label, self.task.schema, batch.states, batch.masks)
        text, problem = propose_mapping(source, target)
        if problem:
            return None
        file = MappingFile.parse(text, "<the proposed mapping>")
        return bind_mapping(file, source.schema, source.statistics, target.schema)

    def bind_mapping(self, source: StateSample, constraints: Sequence[Advice] = ()) -> Mapping:
        if self.mapping is None:
            # Before there is a mapping, constraints have a meaning only under the same names.
            constraints = constraints if source.schema == self.task.schema else ()
            file = self.accept_proposal(suggest_mapping(source, self.sample_states(*constraints)))
        elif self._is_search:
            raise CoachableError("the search for a mapping needs a run as its source")
        else:
            file = MappingFile.load(self.mapping)
        return bind_mapping(file, source.schema, source.statistics, self.task.schema)

    def find_contradictions(self, mapping: Mapping) -> list[str]:
        return self._found.find_contradictions(mapping) if self._found else []

    def validate_mapping(self, source_task: Task, constraints: Sequence[Advice]) -> None:
        """Raise now what `map_source` would raise after the source's training."""
        if not (self._is_search or self.may_resize(source_task.schema)):
            self.bind_mapping(build_target(source_task.with_constraints(constraints)), constraints)
