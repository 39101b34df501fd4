"""The search for rules: imitate the agent where the rules go, then optimize the measured return."""

import math

import numpy as np
from cmaes import CMA

from coachable.arrays import Bools, Floats
from coachable.induction.lists.draft import Draft
from coachable.refinement.constants import ConstantSpace
from coachable.refinement.drafting import AssignmentDrafter, PreferenceDrafter
from coachable.refinement.rollouts import Episodes, Simulator
from coachable.runs.agent import Agent

_IMITATION_ROUNDS, _STEPS_PER_ROUND = 5, 1_500
# The fractions of the step budget that are spent by the end of each stage. The report has the rest.
_FIRST_RACE_END, _OWN_TUNING_END, _TUNING_END, _LAST_RACE_END = 0.25, 0.38, 0.68, 0.82
_MIN_GENERATIONS, _MAX_EPISODES_PER_POINT = 16, 50
_FINALIST_COUNT = 2
_MAX_STATES = 4_000


class RuleSearch:
    def __init__(self, agent: Agent, simulator: Simulator, max_rules: int, seed: int) -> None:
        self._agent, self._simulator, self._max_rules = agent, simulator, max_rules
        self._rng = np.random.default_rng(seed)

    def run(self, original: Draft) -> Draft:
        """Return the best draft found. It is `original` only if that is short enough."""
        drafter_class = AssignmentDrafter if self._agent.schema.vector else PreferenceDrafter
        drafter = drafter_class(self._agent, original, self._max_rules)
        drafts, batches = self._imitate(drafter)
        fits = original.rule_count <= self._max_rules and bool(original.branches)
        finalists = self._race([original] * fits + drafts, _FIRST_RACE_END)[:_FINALIST_COUNT]
        labels, tuned = drafter.label_states(*self._sample_states(batches)), []
        # A draft also copies the agent's errors, which the user's own conditions may avoid.
        if fits and finalists[0] != original:
            tuned += self._tune(ConstantSpace(original, labels), _OWN_TUNING_END)[:1]
        tuned += self._tune(ConstantSpace(finalists[0], labels), _TUNING_END)
        return self._race([*tuned, *finalists, *[original] * fits], _LAST_RACE_END)[0]

    def _imitate(
        self, drafter: AssignmentDrafter | PreferenceDrafter
    ) -> tuple[list[Draft], list[Episodes]]:
        """DAgger: the agent labels the states that each draft reaches, and the next fits all."""
        simulator, drafts = self._simulator, []
        batches = [
            simulator.run(self._agent.policy, simulator.draw_seed(), 2, 2 * _STEPS_PER_ROUND)
        ]
        for _ in range(_IMITATION_ROUNDS):
            drafts += drafter.revise(*self._sample_states(batches))
            if simulator.step_count > _FIRST_RACE_END / 2 * simulator.budget:
                break
            for draft in drafter.latest:
                policy = simulator.build_policy(draft.advice, seed := simulator.draw_seed())
                batches.append(
                    simulator.run(policy, seed, 1, _STEPS_PER_ROUND // len(drafter.latest))
                )
        return drafts, batches

    def _sample_states(self, batches: list[Episodes]) -> tuple[Floats, Bools]:
        """Every batch gets the same weight, since a poor policy's episodes may be far longer."""
        count = _MAX_STATES // len(batches)
        samples = [(batch, self._rng.permutation(len(batch.states))[:count]) for batch in batches]
        states = np.concatenate([batch.states[rows] for batch, rows in samples])
        masks = np.concatenate([batch.masks[rows] for batch, rows in samples])
        return states, self._agent.guide.hard_constraints.restrict_stored_masks(states, masks)

    def _race(self, drafts: list[Draft], end_fraction: float) -> list[Draft]:
        """Successive halving on common seeds. Return the drafts from best to worst."""
        simulator, totals = self._simulator, dict.fromkeys(drafts, 0.0)
        remaining, eliminated = list(totals), list[Draft]()
        while len(remaining) > 1:
            steps = (end_fraction * simulator.budget - simulator.step_count) / math.ceil(
                math.log2(len(remaining))
            )
            seed = simulator.draw_seed()
            episode_count = simulator.count_episodes(steps / len(remaining))
            for draft in remaining:
                totals[draft] += simulator.measure(draft.advice, seed, episode_count).sum()
            remaining.sort(key=lambda draft: (-totals[draft], draft.rule_count))
            kept_count = (len(remaining) + 1) // 2
            remaining, eliminated = remaining[:kept_count], remaining[kept_count:] + eliminated
        return remaining + eliminated

    def _tune(self, space: ConstantSpace, end_fraction: float) -> list[Draft]:
        """Optimize the constants by CMA-ES. Return the last mean, and an average of late ones."""
        simulator = self._simulator
        if not len(space):
            return []
        optimizer = CMA(np.zeros(len(space)), 1.0, seed=int(self._rng.integers(2**31)))
        population, means = optimizer.population_size, [optimizer.mean]
        steps = (
            (end_fraction * simulator.budget - simulator.step_count) / _MIN_GENERATIONS / population
        )
        episode_count = min(simulator.count_episodes(steps), _MAX_EPISODES_PER_POINT)
        while simulator.step_count < end_fraction * simulator.budget:
            points, seed = [optimizer.ask() for _ in range(population)], simulator.draw_seed()
            losses = [
                -simulator.measure(space.build_draft(x).advice, seed, episode_count).mean()
                for x in points
            ]
            if min(losses) == max(losses):  # A plateau would only lead the mean astray.
                continue
            optimizer.tell(list(zip(points, losses, strict=True)))
            means.append(optimizer.mean)
        points = [means[-1], np.mean(means[len(means) // 2 :], axis=0)]
        return [space.build_draft(point, is_rounded=True) for point in points]
