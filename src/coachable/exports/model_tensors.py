"""The learners' own models as ONNX. Each mirrors the `compute_values` or `predict` of its class."""

import numpy as np

from coachable.exports.tensors import Tensor, concatenate
from coachable.learning.default.neural_q import NeuralQ
from coachable.learning.default.table import TableQ
from coachable.learning.default.tuning import TARGETS
from coachable.learning.svr.categories import CategoryCoder
from coachable.learning.svr.design import FIRST_FLAG_COLUMN, OFFSET_COLUMN
from coachable.learning.svr.model import LinearQFunction
from coachable.nn import perceptron
from coachable.nn.network import Network
from coachable.nn.objects import ObjectViews
from coachable.rules.schema import Schema


def build_network_outputs(network: Network, states: Tensor, flags: Tensor | None = None) -> Tensor:
    """Return (batch, heads, actions) float32 outputs."""
    layers, (head_count, action_count) = network.average_layers, network.output_shape
    inputs = ((states - network.means) / network.stds).clip(
        -perceptron.MAX_INPUT, perceptron.MAX_INPUT
    )
    sums = inputs.astype(np.float32) @ layers.first
    features, counts, offsets = network.embedding_layout
    if len(features):
        rows = states.take(features).astype(np.int64) % counts + offsets
        sums += rows.look_up(layers.embeddings).reduce("Sum", keepdims=False)
    hidden = _activate(_activate(sums + layers.embeddings[0]) @ layers.second + layers.second_bias)
    terms = hidden @ layers.last + layers.last_bias
    starts = np.arange(head_count)[:, None] * (action_count + 1)
    advantages = terms.take(starts + 1 + np.arange(action_count))
    outputs = terms.take(starts) + perceptron.ADVANTAGE_SCALE * advantages
    if flags is None:
        return outputs
    gates = terms.take(head_count * (action_count + 1) + np.arange(head_count)[:, None])
    return outputs + flags.reshape(-1, 1, action_count) * (perceptron.ADVANTAGE_SCALE * gates)


def _activate(sums: Tensor) -> Tensor:
    squared_norms = (sums * sums).reduce("Sum") + perceptron.NORM_EPSILON
    values = sums / (squared_norms / perceptron.WIDTH).apply("Sqrt")
    return values * (0.5 + perceptron.GATE_SLOPE * values).clip(0, 1)


def build_neural_values(q: NeuralQ, states: Tensor, ranks: Tensor) -> Tensor:
    views, horizon_count = q.views, len(q.means)
    output_count, head_count = len(views.schema.actions), q.network.output_shape[0]
    # An output that no action has reads some action's flag, and is never used.
    action_indices = views.scatter(np.arange(len(views.view_indices))[None]).ravel()
    flags = (ranks > 0).select(q.gate_scale, 0).astype(np.float32).take(action_indices)
    rows = build_network_outputs(q.network, _build_views(views, states), flags)
    rows = rows.reshape(-1, views.view_count * head_count * output_count)
    horizons = np.arange(horizon_count)[:, None]
    outputs = rows.take(
        (views.view_indices * head_count + horizons) * output_count + views.output_indices
    )
    if views.view_count > 1:
        heads = np.arange(views.view_count) * head_count + q.head_count + horizons
        outputs += rows.take(heads * output_count).reduce("Mean", 2)
    outputs = outputs.astype(np.float64)
    maxima = outputs.reduce("Max", 2)
    values = (maxima + (outputs - maxima) / TARGETS.gap_scale) * q.stds[:, None] + q.means[:, None]
    return (values * q.horizon_weights[:, None]).reduce("Sum", keepdims=False)


def _build_views(views: ObjectViews, states: Tensor) -> Tensor:
    if not views.object_columns:
        return states
    pooled = [
        states.take(columns).reduce(name, keepdims=False)
        for columns in views.object_columns
        for name in ("Mean", "Min", "Max")
    ]
    sources = concatenate([states, *pooled, states.take([0, 0]) * 0 + np.arange(2)])
    return sources.take(views.input_indices).reshape(-1, views.input_indices.shape[1])


def build_table_values(q: TableQ, schema: Schema, states: Tensor) -> Tensor:
    sizes = (schema.high + 1 - schema.low).astype(np.int64)
    all_states = np.indices(sizes).reshape(len(sizes), -1).T + schema.low
    strides = q.state_count // np.cumprod(sizes)
    indices: Tensor = ((states - schema.low).astype(np.int64) % sizes * strides).reduce(
        "Sum", keepdims=False
    )
    return indices.look_up(q.values[q.find_entries(all_states)])


def build_linear_values(model: LinearQFunction, states: Tensor, flags: Tensor | None) -> Tensor:
    coder, weights = model.coder, model.weights.T.astype(np.float64)
    assert isinstance(coder, CategoryCoder)
    coder_weights, spans = weights[-coder.column_count :], coder.high - coder.low
    scaled = (
        (_encode_categories(coder, states) - coder.low) / np.where(spans > 0, spans, np.inf)
    ).clip(0, 1)
    continuous = np.flatnonzero(~coder.categorical)
    values: Tensor = (
        scaled.take(continuous) @ coder_weights[: len(continuous)] + weights[OFFSET_COLUMN]
    )
    if flags is not None:
        values += flags @ weights[FIRST_FLAG_COLUMN : -coder.column_count]
    # A bin activates a run of consecutive tiles, so one table row has the sum of their weights.
    tables = []
    for feature, bin_count in enumerate(coder.bin_counts.tolist()):
        tiles = coder_weights[coder.tile_columns(feature)]
        runs = np.lib.stride_tricks.sliding_window_view(tiles, len(tiles) + 1 - bin_count, axis=0)
        tables.append(runs.sum(axis=2))
    bins = (scaled * coder.bin_counts).astype(np.int64).apply("Min", coder.bin_counts - 1)
    rows: Tensor = bins + (coder.bin_counts.cumsum() - coder.bin_counts)
    return values + rows.look_up(np.concatenate(tables)).reduce("Sum", keepdims=False)


def _encode_categories(coder: CategoryCoder, states: Tensor) -> Tensor:
    """Replace each category of a feature that has keys with its key's position, or with 0."""
    for feature, categories in coder.list_categories().items():
        positions = (
            states.take([feature])
            .astype(np.int64)
            .apply(
                "LabelEncoder",
                domain="ai.onnx.ml",
                keys_int64s=categories.tolist(),
                values_int64s=list(range(1, len(categories) + 1)),
                default_int64=0,
            )
        )
        is_feature = states.graph.add_constant(np.arange(len(coder.low)) == feature, np.bool_)
        states = is_feature.select(positions.astype(np.float64), states)
    return states
