"""Which policy plays the next round."""

from typing import TYPE_CHECKING, Literal

from coachable.advice.checkpoints import Checkpoint
from coachable.advice.tuning import EVIDENCE

if TYPE_CHECKING:
    from coachable.advice.controller import AdviceController

type Role = Literal["advice", "explorer", "challenger", "incumbent"]


def select_role(controller: AdviceController) -> Role:
    """Return the next round's policy. For a new trial, this creates the challenger."""
    checkpoints = controller.checkpoints
    if checkpoints.challenger:
        return "challenger"
    if controller.is_near_bound and (controller.is_advice_in_use or controller.has_checkpoints):
        is_due = 4 ** (controller.explorer_round_count + 1) <= controller.round_count
        return "explorer" if is_due else "advice" if controller.is_advice_in_use else "incumbent"
    own_round_count = controller.round_count - controller.advice_round_count
    is_early = own_round_count + 1 > controller.exploration_factor * (controller.round_count + 1)
    if _needs_advice_round(controller) or (is_early and controller.is_advice_in_use):
        return "advice"
    if checkpoints.incumbent and (checkpoints.needs_remeasurement or not controller.agent_returns):
        return "incumbent"
    if controller.has_checkpoints and _is_trial_due(controller):
        checkpoints.challenger = Checkpoint(controller.rewards.step_count)
        return "challenger"
    return "explorer"


def _needs_advice_round(controller: AdviceController) -> bool:
    if not controller.has_advice or controller.round.role == "advice":
        return False
    if not controller.advice_returns:
        has_rival = not controller.rewards.lacks_reward_signal and bool(controller.agent_returns)
        return has_rival or controller.rewards.step_count >= controller.next_retry_step
    z = controller.noise.compare(controller.explorer_returns, controller.advice_returns)
    is_undecided = controller.is_advice_in_use and z < EVIDENCE.significant_z
    # Advice that is ahead costs nothing to play, and its lead may be one lucky episode.
    budget = controller.round_count * (EVIDENCE.lead_round_factor if z < -EVIDENCE.weak_z else 1)
    return is_undecided and (controller.advice_round_count + 1.5) ** 2 <= budget


def _is_trial_due(controller: AdviceController) -> bool:
    """A trial is due when the explorer keeps up with the policy in use, or after a long gap."""
    checkpoints, step_count = controller.checkpoints, controller.rewards.step_count
    # While the learner improves quickly, a checkpoint would be stale by the end of its trial.
    is_settled = controller.informative_round_count >= EVIDENCE.rounds_before_trials
    # Differences that are tiny beside a constant part of the reward may still be real.
    is_settled |= controller.explorer_round_count >= EVIDENCE.rounds_before_trials**2
    last_return = controller.noise.last_episode[0] if controller.noise.last_episode else 0
    is_settled |= last_return >= controller.near_bound_return > 0
    is_ready = (
        is_settled
        and bool(controller.explorer_returns)
        and step_count >= checkpoints.next_trial_step
    )
    min_z = 0 if controller.is_advice_in_use else -EVIDENCE.weak_z
    is_promising = (
        controller.noise.compare(controller.explorer_returns, controller.best_returns) >= min_z
    )
    last_step = max(
        checkpoints.last_trial_step, controller.optimism_steps * controller.is_advice_in_use
    )
    is_overdue = step_count > EVIDENCE.growth_between_trials * last_step
    return is_ready and (is_promising or is_overdue)
