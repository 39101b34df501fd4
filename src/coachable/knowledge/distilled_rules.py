"""Rules from an advice file, an external policy or a log, in the target task's names."""

from dataclasses import dataclass, field
from typing import Self

from pydantic import Field

from coachable.errors import CoachableError
from coachable.induction.imitation import Imitation
from coachable.knowledge.document import format_comment
from coachable.knowledge.mapping.advice import Translation, translate_advice
from coachable.knowledge.mapping.views import Mapping
from coachable.knowledge.reading import AdviceKnowledge
from coachable.knowledge.shape import build_shape_comment
from coachable.rules.parser import parse_advice
from coachable.rules.syntax import Advice
from coachable.storage.config import ConfigModel


class RuleOptions(ConfigModel):
    rules: int = Field(6, ge=2, le=50)
    """The maximum number of branches, including the final ELSE."""
    literals: int = Field(3, ge=1, le=8)
    """The maximum number of comparisons per branch."""


@dataclass(frozen=True)
class TransferredRules(AdviceKnowledge):
    notes: tuple[str, ...] = field(default=(), kw_only=True)
    """Warnings about the parts of the source that were ignored."""

    @classmethod
    def from_advice(cls, advice: Advice, mapping: Mapping | None, origin: str) -> TransferredRules:
        return cls.from_translation(_translate_advice(advice, mapping), mapping, origin)

    @classmethod
    def from_translation(
        cls, translation: Translation, mapping: Mapping | None, origin: str
    ) -> TransferredRules:
        translated, omissions = translation
        notes = tuple(f"warning: not transferred: {omission}" for omission in omissions)
        shape = build_shape_comment(mapping.target) if mapping else []
        comments = map(format_comment, (f"Translated from {origin}.", *shape, *notes))
        text = "\n".join([*comments, str(translated), ""])
        return TransferredRules(parse_advice(text, "<transferred rules>"), notes=notes)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class DistilledRules(TransferredRules):
    agreement: float
    """The fraction of held-out source states where the rules select the source's action."""

    @classmethod
    def from_imitation(
        cls,
        imitation: Imitation,
        mapping: Mapping | None,
        origin: str,
        comments: tuple[str, ...] = (),
        notes: tuple[str, ...] = (),
    ) -> Self:
        advice = _translate_advice(imitation.advice, mapping).advice
        summary = (
            f"Distilled from {origin}.\nAgreement on held-out states: {imitation.agreement:.1%} "
            f"(most frequent action alone: {imitation.baseline:.1%})."
        )
        text = "\n".join([*map(format_comment, (summary, *comments)), str(advice), ""])
        return cls(parse_advice(text, "<transferred rules>"), imitation.agreement, notes=notes)


def _translate_advice(advice: Advice, mapping: Mapping | None) -> Translation:
    translation = translate_advice(advice, mapping) if mapping else Translation(advice, [])
    if not translation.advice.statements:
        reasons = "\n".join(translation.omissions) or advice
        raise CoachableError(f"the mapping translates none of these rules:\n{reasons}")
    return translation
