"""The simulation loop that all games share."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from coachable.arrays import Ints
from coachable.jit import kernel
from coachable.soccer.engine import features, perception, physics, referee, teams
from coachable.soccer.engine.inlining import inline
from coachable.soccer.engine.records import NO_PLAYER, GameParams, Match, Outcome, Phase, StepResult


@kernel
def advance_matches(
    params_array: Sequence[GameParams],
    matches: Sequence[Match],
    actions: Ints,
    observations: NDArray[np.float32],
    results: Sequence[StepResult],
    single_cycle: bool,
) -> None:
    """Run every match until its next decision or its end, or for a single cycle.

    A match that is `DONE` is reset and ignores its action. With `remote_physics`, a match stops in
    every cycle as `AWAITING_PHYSICS`, and resumes once the caller has set `AWAITING_REFEREE`.
    """
    params = params_array[0]
    for env_index in range(len(matches)):
        match, result = matches[env_index], results[env_index]
        if match.phase == Phase.DONE:
            match.is_resetting = True
            referee.reset_match(match, params)
            _update_phase(match, params)
        elif match.phase == Phase.AWAITING_ACTION:
            teams.start_action(match, params, params.actions[actions[env_index]])
            match.phase = Phase.RUNNING
        if match.outcome != Outcome.NONE:
            match.phase = Phase.DONE

        _run_cycles(match, params, single_cycle)

        if match.phase == Phase.AWAITING_ACTION or match.phase == Phase.DONE:
            features.write_observation(match, params, observations[env_index])
            if match.is_resetting:
                match.is_resetting = False
                # If the episode ended before its first decision, its first step reports that.
                match.phase = Phase.AWAITING_ACTION
                result.reward, result.cycles = 0.0, 0
                result.outcome, result.action_succeeded = Outcome.NONE, False
            else:
                referee.write_step_result(match, params, result)


@kernel
def step_physics(match: Match) -> None:
    """Run one cycle of physics only, for callers outside the loop."""
    physics.simulate_cycle(match)


@inline
def _run_cycles(match: Match, params: GameParams, single_cycle: bool) -> None:
    while match.phase == Phase.RUNNING or match.phase == Phase.AWAITING_REFEREE:
        if match.phase == Phase.RUNNING:
            teams.select_commands(match, params)
            if params.remote_physics:
                match.phase = Phase.AWAITING_PHYSICS
                return
            physics.simulate_cycle(match)
        referee.update_outcome(match, params)
        _update_phase(match, params)
        if single_cycle:
            return


@inline
def _update_phase(match: Match, params: GameParams) -> None:
    perception.update_estimates(match, params)
    if match.outcome != Outcome.NONE:
        match.phase = Phase.DONE
    else:
        teams.update_action(match)
        needs_action = match.holder != NO_PLAYER and not match.action.is_active
        match.phase = Phase.AWAITING_ACTION if needs_action else Phase.RUNNING
