"""The result of a transfer from a run, with checks for a wrong mapping."""

from collections.abc import Sequence
from typing import NamedTuple

from coachable.advice.returns import MeasuredReturn
from coachable.knowledge.base import FiringRate, Knowledge
from coachable.knowledge.inputs import Target
from coachable.knowledge.mapping.file import format_names
from coachable.knowledge.mapping.views import Mapping
from coachable.runs.transfer.trials import NO_TRANSFER, Trials

_DOMINANT_RATE = 0.9
_NEGLIGIBLE_RATE = 0.01


class TransferReport(NamedTuple):
    knowledge: Knowledge
    mapping: Mapping
    target: Target
    firing_rates: list[FiringRate]
    """In the target's sample of states."""
    method: str
    omitted_constraints: Sequence[str] = ()
    trials: Trials | None = None
    """If the user named no method."""
    errors: dict[str, str] | None = None
    """Of the methods that could not be tried."""
    contradictions: Sequence[str] = ()
    step_count: int = 0
    """All that were taken in the target."""

    def format_method(self) -> str:
        cost = f"It took {self.step_count:,} steps of the target."
        if self.method == NO_TRANSFER:
            return (
                f"No rule is transferred, since none beat random play; --method forces one. {cost}"
            )
        return f"Transferred by the {self.method} method. {cost}"

    def format_trials(self) -> list[str]:
        if self.trials is None:
            return []
        lines = [f"Mean return on the target, within {self.trials.max_episode_steps:,} steps:"]
        for method, returns in self.trials.returns.items():
            name = "no transfer" if method == NO_TRANSFER else method
            lines.append(f"  {name:13}{MeasuredReturn(returns.mean, round(returns.weight))}")
        return lines

    def format_unmatched(self) -> list[str]:
        unmatched = self.mapping.find_unmatched().items()
        return [f"Unmatched {kind}: {format_names(names)}" for kind, names in unmatched if names]

    @property
    def warnings(self) -> list[str]:
        omissions = (f"constraint not transferred: {text}" for text in self.omitted_constraints)
        errors = (f"the {name} method failed: {text}" for name, text in (self.errors or {}).items())
        contradictions = (f"the data contradict {text}" for text in self.contradictions)
        return [*filter(None, [self._check_firing_rates()]), *omissions, *errors, *contradictions]

    def _check_firing_rates(self) -> str | None:
        rates = sorted((firing.rate for firing in self.firing_rates), reverse=True)
        if rates and sum(rates) < _NEGLIGIBLE_RATE:
            return "This knowledge almost never fires under a random policy: check the mapping."
        # Alone this proves nothing: a random policy may never reach the source's other states.
        is_constant = rates and rates[0] > _DOMINANT_RATE and sum(rates[1:]) < _NEGLIGIBLE_RATE
        if is_constant and (names := self.mapping.find_out_of_range_features(self.target.states)):
            return (
                "This knowledge gives the same advice in nearly every state: "
                f"check the mapping of {format_names(names)}."
            )
        return None
