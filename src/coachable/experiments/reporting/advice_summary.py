"""The advice of each advised condition, and the verdicts on its rules across runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from coachable.experiments.jobs import ExplainJob, RunJob
from coachable.experiments.store import ResultStore
from coachable.knowledge.document import DATA_SECTION
from coachable.rules.syntax import Advice
from coachable.runs.explanation import Explanation, RuleSummary
lazy from coachable.refinement.api import Refinement

# These limits keep a report small enough to email. The run directories have the full data.
_MAX_TEXT_LENGTH = 20_000
_MAX_RULE_COUNT = 30
_MAX_RUN_COUNT = 25


@dataclass(frozen=True)
class AdviceSummary:
    texts: Sequence[tuple[str, str]]
    """The name and text of each advice input."""
    seed: int
    """Of the median run, like `run_directory` and `explanation`."""
    run_directory: str
    explanation: Explanation
    rules: Sequence[tuple[RuleSummary, list[tuple[str, int]]]]
    """Each rule, with the number of runs that gave it each verdict, in descending order."""
    refinement: Refinement | None


def summarize_advice(runs: Sequence[RunJob], median: RunJob, store: ResultStore) -> AdviceSummary:
    other_runs = [run for run in runs if run is not median][: _MAX_RUN_COUNT - 1]
    explain_job = ExplainJob(median)
    explanation = store.load_explanation(explain_job if store.has_result(explain_job) else median)
    verdict_counts: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)
    for run_explanation in (explanation, *map(store.load_explanation, other_runs)):
        for index, rule in enumerate(run_explanation.rules):
            verdict_counts[index, rule.text][rule.verdict] += 1
    rules = [
        (rule, verdict_counts[index, rule.text].most_common())
        for index, rule in enumerate(explanation.rules[:_MAX_RULE_COUNT])
    ]
    texts = [(name, _truncate_text(text)) for name, text in _read_advice_texts(median, store)]
    refinement = store.load_refinement(median)
    return AdviceSummary(texts, median.seed, median.directory, explanation, rules, refinement)


def _read_advice_texts(run: RunJob, store: ResultStore) -> Iterator[tuple[str, str]]:
    for advice in run.spec.advice:
        if isinstance(advice, Advice):
            yield Path(advice.source).name, advice.text
        else:
            yield advice.name, "# A Python function."
    knowledge = (
        store.get_artifact_path(run.source).read_text("utf-8") if run.source else run.spec.knowledge
    )
    if knowledge:
        yield "transferred knowledge", knowledge.partition(f"\n%% {DATA_SECTION}")[0]


def _truncate_text(text: str) -> str:
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}\n# … truncated."
