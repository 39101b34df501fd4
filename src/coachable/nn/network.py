"""A small neural network over a task's states."""

import copy
from typing import Self

import numpy as np

from coachable.arrays import Float32s, Floats, Ints, compute_feature_stds
from coachable.nn import perceptron
from coachable.nn.perceptron import WIDTH, Batch, Layers, OptimizerSettings
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot
from coachable.storage.validation import CorruptStateError, ResizableArray

MINIBATCH_SIZE = 128
_OPTIMIZER = OptimizerSettings(learning_rate=1.5e-3, weight_decay=0.03, averaging_rate=0.05)
_MAX_CATEGORIES = 2048  # Above this, a feature's categories share embeddings.
_MAX_EMBEDDINGS = 16_384  # Above this many categories in all, features share embeddings.
_MAX_DENSE_EMBEDDINGS = 2048  # Above this, a step updates only the rows of its minibatch.


def compute_code_offsets(category_counts: Ints, code_size: int) -> Ints:
    """Return each feature's first index in a shared code. In a small one, ranges overlap."""
    starts = category_counts.cumsum() - category_counts
    max_starts = np.maximum(category_counts.sum() - category_counts, 1)
    return np.asarray(starts * (code_size - category_counts) // max_starts)


def resize_inputs(snapshot: Snapshot, kept_count: int, input_count: int) -> Snapshot:
    """Convert a frozen network's snapshot. The inputs after `kept_count` get no weights."""
    weights, padding = snapshot["average_weights"], (0, input_count - kept_count)
    first = np.pad(weights[: kept_count * WIDTH], np.multiply(padding, WIDTH))
    resized = np.append(first, weights[len(snapshot["means"]) * WIDTH :])
    return {
        "means": np.pad(snapshot["means"][:kept_count], padding),
        "stds": np.pad(snapshot["stds"][:kept_count], padding, constant_values=1),
        "average_weights": resized.view(ResizableArray),
    }


class Network:
    """Maps states to (heads, actions) outputs, which start at 0 and should be of order 1.

    It predicts with a moving average of its weights, which has less variance than the last ones.
    """

    def __init__(
        self, schema: Schema, head_count: int, rng: np.random.Generator, *, has_gates: bool = False
    ) -> None:
        """With gates, `predict` and `train` need (states, actions) `flags`."""
        self.output_shape, self._rng = (head_count, len(schema.actions)), rng
        self.learning_rate, self.averaging_rate = (
            _OPTIMIZER.learning_rate,
            _OPTIMIZER.averaging_rate,
        )
        feature_count = len(schema.features)
        self._output_count = output_count = head_count * (len(schema.actions) + 1 + has_gates)
        self.means, self.stds = np.zeros(feature_count), np.ones(feature_count)

        # A binary feature needs no embedding.
        self._embedded = np.flatnonzero(schema.categorical & (schema.high > schema.low + 1))
        category_counts = schema.high[self._embedded] + 1 - schema.low[self._embedded]
        self._category_counts = np.minimum(category_counts, _MAX_CATEGORIES).astype(np.int64)
        self._base_size = (feature_count + WIDTH + 1 + output_count + 1) * WIDTH + output_count
        self._allocate_weights(min(int(self._category_counts.sum()), _MAX_EMBEDDINGS))
        layers = self._get_layers(self._weights)
        layers.first[:] = rng.normal(0, 0.5 / np.sqrt(feature_count), layers.first.shape)
        layers.second[:] = rng.normal(0, 1 / np.sqrt(WIDTH), layers.second.shape)
        layers.embeddings[:] = rng.normal(0, 0.1, layers.embeddings.shape)
        layers.embeddings[0] = rng.normal(0, 0.5, WIDTH)
        self._average_weights[:] = self._weights
        self._step_count = 0

    @property
    def average_layers(self) -> Layers:
        return self._get_layers(self._average_weights)

    @property
    def embedding_layout(self) -> tuple[Ints, Ints, Ints]:
        """The embedded features, each one's number of categories, and its first row."""
        return self._embedded, self._category_counts, self._embedding_offsets

    def predict(self, states: Floats, flags: Float32s | None = None) -> Float32s:
        """Return outputs of shape (states, heads, actions)."""
        batch = self._encode(states, flags)
        return perceptron.predict(self._average_weights, batch, *self.output_shape)

    def compute_input_gradients(
        self, states: Floats, head_weights: Floats, first_input: int
    ) -> tuple[Float32s, Floats]:
        """Return `predict(states)` for one action, and the gradient of its heads' weighted sum."""
        outputs, gradients = perceptron.compute_input_gradients(
            self._average_weights,
            self._encode(states, None),
            np.broadcast_to(head_weights, (len(states), self.output_shape[0])).astype(
                np.float32, "C"
            ),
            first_input,
        )
        return outputs, gradients / self.stds[first_input:]

    def freeze(self) -> Self:
        """Return a copy for `predict` alone, which further training does not change."""
        frozen = copy.copy(self)
        frozen._average_weights = self._average_weights.copy()
        return frozen

    def fit_input_scale(self, states: Floats) -> None:
        self.means, self.stds = states.mean(axis=0), compute_feature_stds(states)

    def train(
        self,
        states: Floats,
        targets: Float32s,
        minibatch_count: int,
        lasso: Floats | None = None,
        flags: Float32s | None = None,
    ) -> None:
        """Fit (states, heads, actions) `targets`, skipping NaN. `lasso` is a penalty per input."""
        batch = self._encode(states, flags)
        lasso = np.zeros(len(self.means)) if lasso is None else lasso
        row_count = minibatch_count * MINIBATCH_SIZE
        order = self._rng.permutation(max(row_count, len(states))) % len(states)
        for rows in order[:row_count].reshape(minibatch_count, MINIBATCH_SIZE):
            minibatch = Batch._make(column.take(rows, 0) for column in batch)
            self._fit_minibatch(minibatch, targets.take(rows, 0), lasso)

    def disconnect_inputs(self, inputs: slice) -> None:
        """Zero the weights of untrained `inputs`, so that only evidence makes them matter."""
        for layers in map(self._get_layers, (self._weights, self._average_weights)):
            layers.first[inputs] = 0

    def initialize_head(self, head: int, output: float) -> None:
        """Set the untrained `head` to `output` for every state and action."""
        for layers in map(self._get_layers, (self._weights, self._average_weights)):
            layers.last_bias[head * (self.output_shape[1] + 1)] = output

    def rescale_heads(self, factors: Floats, shifts: Floats) -> None:
        """Turn each output y of each head into factor·y + shift."""
        stride = self.output_shape[1] + 1
        term_factors = np.append(factors.repeat(stride), factors)[: self._output_count]
        for layers in map(self._get_layers, (self._weights, self._average_weights)):
            layers.last[:] *= term_factors.astype(np.float32)
            layers.last_bias[:] *= term_factors
            layers.last_bias[: stride * len(shifts) : stride] += shifts

    def compute_feature_importances(self) -> Floats:
        """Return each feature's squared input weight norm. Embedded features get the maximum."""
        weights = self.average_layers.first
        importances: Floats = np.square(weights, dtype=np.float64).sum(axis=1)
        importances[self._embedded] = importances.max()
        return importances

    def snapshot(self, *, training_state: bool) -> Snapshot:
        snapshot: Snapshot = {"means": self.means, "stds": self.stds}
        arrays = {"average_weights": self._average_weights}
        if training_state:
            arrays |= {"weights": self._weights, "moments": self._moments}
            snapshot |= {"step_count": self._step_count, "row_steps": self._row_steps.copy()}
        return snapshot | {key: array.copy().view(ResizableArray) for key, array in arrays.items()}

    def restore(self, snapshot: Snapshot) -> None:
        category_count = int(self._category_counts.sum())
        # Format 1 had no _MAX_EMBEDDINGS. New arrays also keep a frozen copy's original intact.
        is_unlimited = len(snapshot["average_weights"]) == self._base_size + category_count * WIDTH
        self._allocate_weights(category_count if is_unlimited else self._embedding_count)
        arrays = {
            "average_weights": self._average_weights,
            "weights": self._weights,
            "moments": self._moments,
        }
        for key, array in arrays.items():
            if key in snapshot and (shape := snapshot[key].shape) != array.shape:
                raise CorruptStateError(f"{key}: expected shape {array.shape}, got {shape}")
        self.means, self.stds = np.array([snapshot["means"], snapshot["stds"]], np.float64)
        self._average_weights[:] = snapshot["average_weights"]
        self._weights[:] = snapshot.get("weights", self._average_weights)
        self._moments[:] = snapshot.get("moments", 0)
        self._step_count = int(snapshot.get("step_count", 0))
        self._row_steps = np.array(snapshot.get("row_steps", ()), np.int64)
        if len(self._row_steps) not in (0, row_count := 1 + self._embedding_count):
            raise CorruptStateError(f"row_steps: expected {row_count}, got {len(self._row_steps)}")

    def _allocate_weights(self, embedding_count: int) -> None:
        self._embedding_count, size = embedding_count, self._base_size + embedding_count * WIDTH
        self._embedding_offsets = 1 + compute_code_offsets(self._category_counts, embedding_count)
        self._weights, self._average_weights, self._gradients = np.zeros((3, size), np.float32)
        self._moments = np.zeros((2, size), np.float32)
        self._row_steps = np.zeros(0, np.int64)  # Each row's last update, once updates are sparse.

    def _fit_minibatch(self, batch: Batch, targets: Float32s, lasso: Floats) -> None:
        perceptron.compute_gradients(self._weights, batch, targets, self._gradients)
        weights, dense_gradients = (self._weights, self._average_weights), self._gradients
        step = self._step_count + 1
        settings = OptimizerSettings(
            self.learning_rate, _OPTIMIZER.weight_decay, self.averaging_rate
        )
        if self._embedding_count > _MAX_DENSE_EMBEDDINGS:
            if not len(self._row_steps):
                self._row_steps = np.full(1 + self._embedding_count, self._step_count)
            arrays = *weights, *self._moments, self._gradients
            tables = tuple(self._get_layers(array).embeddings for array in arrays)
            rows = np.flatnonzero(np.bincount(batch.categories.ravel()))
            perceptron.apply_sparse_adamw(tables, rows, self._row_steps, step, settings)
            dense_gradients = self._gradients[: self._base_size]
        perceptron.apply_adamw(*weights, self._moments, dense_gradients, lasso, step, settings)
        dense_gradients.fill(0)
        self._step_count = step

    def _get_layers(self, weights: Float32s) -> Layers:
        return perceptron.get_layers(weights, len(self.means), self._output_count)

    def _encode(self, states: Floats, flags: Float32s | None) -> Batch:
        inputs = perceptron.standardize(states, self.means, self.stds)
        flags = np.empty((len(states), 0), np.float32) if flags is None else flags
        if not len(self._embedded):
            return Batch(inputs, np.empty((len(states), 0), np.int64), flags)
        categories = states.take(self._embedded, axis=1).astype(np.int64)
        return Batch(inputs, self._embedding_offsets + categories % self._category_counts, flags)
