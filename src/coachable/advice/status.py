"""Which policy is deployed, and what each has earned."""

from typing import Literal, NamedTuple

from coachable.advice.returns import MeasuredReturn


class PolicyStatus(NamedTuple):
    in_use: Literal["advice", "agent"]
    advice_return: MeasuredReturn | None
    agent_return: MeasuredReturn | None

    def __str__(self) -> str:
        """Return a sentence for users, or nothing if there is no advice and no measurement."""
        if self.in_use == "agent" and not self.advice_return:
            return f"The agent earns {self.agent_return}." if self.agent_return else ""
        advice, agent = (f"earns {x}" if x else "is not measured yet" for x in self[1:])
        return f"The advice {advice}, and the agent {agent}. In use: the {self.in_use}."
