"""Knowledge from a run: by the method that was named, or by the best on the target."""

import functools
from typing import Any, NamedTuple

from coachable.errors import CoachableError, InapplicableMethodError
from coachable.knowledge.constraints import (
    add_constraints,
    select_constraints,
    translate_constraints,
    translate_sources,
)
from coachable.knowledge.document import format_comment
from coachable.knowledge.inputs import Source, Target
from coachable.knowledge.mapping.advice import Translation
from coachable.knowledge.mapping.views import Mapping
from coachable.knowledge.methods import (
    DEFAULT_METHOD,
    NETWORK_METHOD,
    NEW_OBJECTS_METHOD,
)
from coachable.knowledge.reading import mark_proven, parse_knowledge
from coachable.knowledge.relational.method_selection import has_new_objects
from coachable.knowledge.resizing import resize_advice, resize_source
from coachable.rules.guide import Guide
from coachable.rules.syntax import Advice
from coachable.runs.agent import Agent
from coachable.runs.checking import build_knowledge_policy
from coachable.runs.transfer.methods import MethodSpec
from coachable.runs.transfer.report import TransferReport
from coachable.runs.transfer.samples import build_source
from coachable.runs.transfer.target import MappedTarget
from coachable.runs.transfer.trials import ADVICE_METHOD, NO_TRANSFER, Trials, run_trials
lazy from coachable.knowledge.distilled_rules import TransferredRules

TARGET_STEP_BUDGET = 2_000


def transfer_agent(
    agent: Agent,
    target: MappedTarget,
    method: str | None = None,
    options: dict[str, Any] | None = None,
) -> TransferReport:
    """It logs and prints nothing."""
    spec, transfer = MethodSpec.from_name(method, options or {}), _RunTransfer(agent, target)
    report = transfer.apply_method(spec) if method or options else transfer.select_method()
    return report._replace(
        contradictions=target.find_contradictions(report.mapping),
        step_count=report.step_count + target.step_count,
    )


class _Route(NamedTuple):
    """A source, which may be resized, with its advice in the same names."""

    source: Source
    mapping: Mapping
    rules: list[Advice]
    constraints: list[Advice]
    omissions: list[str]

    def translate_constraints(self) -> Translation:
        advice, omissions = translate_constraints(self.constraints, self.mapping)
        return Translation(advice, self.omissions + omissions)


class _RunTransfer:
    def __init__(self, agent: Agent, target: MappedTarget) -> None:
        self._agent, self._target, self._source = agent, target, build_source(agent, target.seed)
        self._constraints = select_constraints(agent.guide.sources)
        self._rules = [item for item in agent.guide.sources if isinstance(item, Advice)]

    def apply_method(self, spec: MethodSpec) -> TransferReport:
        route = self._resized_route if spec.name == NETWORK_METHOD else self._mapped_route
        report = spec.apply(route.source, self._sample_target(route), route.mapping)
        knowledge, omissions = add_constraints(report.knowledge, route.constraints, route.mapping)
        return report._replace(knowledge=knowledge, omitted_constraints=route.omissions + omissions)

    def select_method(self) -> TransferReport:
        reports, errors = self._try_methods()
        first = next(iter(reports.values()))
        route = self._resized_route if NETWORK_METHOD in reports else self._mapped_route
        trials = self._measure_reports(reports, route)
        # Under its own names, advice is what the user would reuse. Under others, it is a guess.
        shares_names = not set(self._source.schema.features).isdisjoint(
            route.mapping.target.features
        )
        trusts_advice = self._target.mapping is None and shares_names
        if (method := trials.select_method(trusts_advice=trusts_advice)) == NO_TRANSFER:
            text = format_comment("No method did better than random play on the target.")
            knowledge, _ = add_constraints(parse_knowledge(text), route.constraints, route.mapping)
            report = first._replace(knowledge=knowledge, method=method, firing_rates=[])
        else:
            report = reports[method]
            # Advice that the source has beaten is rough, however poor random play is.
            is_trained = method != ADVICE_METHOD or self._agent.policy_status.in_use == "advice"
            if is_trained and trials.is_proven(method):
                report = report._replace(knowledge=mark_proven(report.knowledge))
        return report._replace(trials=trials, errors=errors, step_count=trials.step_count)

    @functools.cached_property
    def _mapped_route(self) -> _Route:
        mapping = self._target.map_source(self._agent, self._source, self._constraints)
        return _Route(self._source, mapping, self._rules, self._constraints, [])

    @functools.cached_property
    def _resized_route(self) -> _Route:
        if self._target.mapping is not None or self._target.check_mapping:
            raise CoachableError(f"the method {NETWORK_METHOD} matches by name: give no mapping")
        source, mapping = resize_source(self._source, self._rules, self._target.task.schema)
        rules, constraints = (
            [resize_advice(advice, self._source, source.schema) for advice in group]
            for group in (self._rules, self._constraints)
        )
        omissions = [text for translation in constraints for text in translation.omissions]
        return _Route(
            source, mapping, [x.advice for x in rules], [x.advice for x in constraints], omissions
        )

    def _sample_target(self, route: _Route) -> Target:
        return self._target.sample_states(route.translate_constraints().advice)

    def _try_methods(self) -> tuple[dict[str, TransferReport], dict[str, str]]:
        """Return the reports of the applicable methods in order of preference, and any errors."""
        agent = self._agent
        reports: dict[str, TransferReport] = {}
        errors: dict[str, CoachableError] = {}

        def try_method(name: str) -> None:
            try:
                reports[name] = (
                    self._translate_advice(route)
                    if name == ADVICE_METHOD
                    else self.apply_method(MethodSpec.from_name(name, {}))
                )
            except CoachableError as error:
                errors[name] = error

        if self._target.may_resize(agent.schema):
            try_method(NETWORK_METHOD)
        is_resized = NETWORK_METHOD in reports
        route = self._resized_route if is_resized else self._mapped_route
        # A resized network is the whole model, unless that also had code or another model.
        if not is_resized or agent.knowledge or len(self._rules) < len(agent.guide.sources):
            try_method(DEFAULT_METHOD)
        if not is_resized and has_new_objects(route.mapping):
            try_method(NEW_OBJECTS_METHOD)
        if any(rule.is_soft for rule in Guide(agent.schema, self._rules).rules):
            try_method(ADVICE_METHOD)
        if not reports:
            raise errors[DEFAULT_METHOD]
        return reports, {name: str(error) for name, error in errors.items()}

    def _translate_advice(self, route: _Route) -> TransferReport:
        translation = translate_sources(route.rules, mapping := route.mapping)
        if not any(rule.is_soft for rule in Guide(mapping.target, [translation.advice]).rules):
            raise InapplicableMethodError(
                "; ".join(translation.omissions) or "no rule fits the target"
            )
        origin = f"the advice of a run on {self._source.label}"
        knowledge = TransferredRules.from_translation(translation, mapping, origin)
        target = self._sample_target(route)
        rates = knowledge.compute_firing_rates(target.schema, target.states)
        omissions = route.translate_constraints().omissions
        return TransferReport(knowledge, mapping, target, rates, ADVICE_METHOD, omissions)

    def _measure_reports(self, reports: dict[str, TransferReport], route: _Route) -> Trials:
        target, constraints = self._target, route.translate_constraints().advice
        task, random_play = (
            target.task.with_constraints([constraints]),
            target.sample_steps(constraints),
        )
        policies = {
            name: build_knowledge_policy(
                [report.knowledge.bind(task.schema)], task.schema, target.seed
            )
            for name, report in reports.items()
        }
        steps = TARGET_STEP_BUDGET - target.step_count
        return run_trials(task, policies, random_play, steps, target.seed)
