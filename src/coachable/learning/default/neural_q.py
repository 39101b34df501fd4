"""A Q-function that is a network, with one head for each horizon and one for future novelty."""

import numpy as np

from coachable.advice.sources import Ranks
from coachable.arrays import Float32s, Floats, Ints
from coachable.jit import kernel
from coachable.learning.default.tuning import TARGETS
from coachable.learning.default.value_heads import ValueHeads
from coachable.nn.network import Network
from coachable.nn.objects import ObjectViews
from coachable.storage.archive import Snapshot


class NeuralQ(ValueHeads):
    """The network's gates apply to the actions that the advice does not prefer.

    So following the advice everywhere takes one weight, however complex the rules are.

    With several views, each horizon has a second head, whose mean over the views is added to every
    action. A cost that is a sum over the objects is thus learned one object at a time.
    """

    def __init__(self, views: ObjectViews, horizon_count: int, rng: np.random.Generator) -> None:
        self.views, self.head_count = views, horizon_count + 1
        self._pooled_head_count = horizon_count * (views.view_count > 1)
        head_count = self.head_count + self._pooled_head_count
        super().__init__(Network(views.schema, head_count, rng, has_gates=True), horizon_count)
        self.network.disconnect_inputs(views.identity_inputs)
        self.gate_scale = 0.0

    def compute_values(self, states: Floats, ranks: Ranks) -> Floats:
        outputs, _ = self.predict(self.views.encode(states), ranks)
        return self.mix_horizons(self.decode(outputs))

    def predict(self, inputs: Floats, ranks: Ranks) -> tuple[Float32s, Float32s]:
        """Return (states, heads, actions) outputs, and (states, views, horizons) pooled terms."""
        rows, views = self.network.predict(inputs, self.build_flags(ranks)), self.views
        terms = rows[:, self.head_count :, 0].reshape(
            len(ranks), views.view_count, self._pooled_head_count
        )
        if views.view_count > 1:
            return _combine_views(rows, terms, views.view_indices, views.output_indices), terms
        return rows, terms

    def build_flags(self, ranks: Ranks) -> Float32s:
        return self.views.scatter(np.float32(self.gate_scale) * (ranks > 0))

    def decode(self, outputs: Float32s) -> Floats:
        """Return (horizons, states, actions) values in reward units."""
        return _decode_values(outputs, self.means, self.stds, TARGETS.gap_scale)

    def snapshot(self, *, training_state: bool) -> Snapshot:
        return super().snapshot(training_state=training_state) | {"gate_scale": self.gate_scale}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self.gate_scale = snapshot["gate_scale"]

    def _extend_factors(self, factors: Floats) -> Floats:
        return np.concatenate([factors, [1], factors[: self._pooled_head_count]])


@kernel
def _combine_views(
    rows: Float32s, terms: Float32s, view_indices: Ints, output_indices: Ints
) -> Float32s:
    state_count, view_count, horizon_count = terms.shape
    outputs = np.empty((state_count, horizon_count + 1, len(view_indices)), np.float32)
    for state in range(state_count):
        for head in range(horizon_count + 1):
            mean = np.float32(0)
            for view in range(view_count if head < horizon_count else 0):
                mean += terms[state, view, head] / np.float32(view_count)
            for action in range(len(view_indices)):
                row = state * view_count + view_indices[action]
                outputs[state, head, action] = mean + rows[row, head, output_indices[action]]
    return outputs


@kernel
def _decode_values(outputs: Float32s, means: Floats, stds: Floats, gap_scale: float) -> Floats:
    values = np.empty((len(means), len(outputs), outputs.shape[2]))
    for head in range(len(means)):
        for row in range(len(outputs)):
            max_output = -np.inf
            for action in range(outputs.shape[2]):
                max_output = max(max_output, outputs[row, head, action])
            for action in range(outputs.shape[2]):
                output = max_output + (outputs[row, head, action] - max_output) / gap_scale
                values[head, row, action] = means[head] + stds[head] * output
    return values
