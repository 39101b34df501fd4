"""A perceptron with two RMS-normalized hidden layers: forward, backward and AdamW, in float32.

Its weights are one flat vector. Each output head is dueling: a state term plus an advantage term.
It may also have a gate: a term that is shared by all actions, and multiplies each one's flag.
"""

from typing import NamedTuple

import numpy as np

from coachable.arrays import Float32s, Floats, Ints
from coachable.jit import kernel

WIDTH = 96

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
GATE_SLOPE = np.float32(0.35)
ADVANTAGE_SCALE = np.float32(0.3)  # Actions differ less than states, so they learn more slowly.
_HUBER_DELTA = np.float32(30)  # A lower value would underweight a rare success.
_FIRST_MOMENT_RATE, _SECOND_MOMENT_RATE = 0.1, 0.01
_EPSILON = np.float32(1e-15)  # Added to each gradient: subnormal moments slow the processor.
_MIN_DENOMINATOR = np.float32(1e-7)
MAX_INPUT = 8.0
NORM_EPSILON = np.float32(1e-3)
_BLOCK_ROWS = 256  # A block's activations fit in the processor's cache.


class Layers(NamedTuple):
    """Views of the flat weight vector."""

    first: Float32s
    second: Float32s
    second_bias: Float32s
    last: Float32s
    last_bias: Float32s
    embeddings: Float32s  # Row 0 is the first layer's bias. Each category has a further row.


class OptimizerSettings(NamedTuple):
    learning_rate: float
    weight_decay: float
    averaging_rate: float


class Batch(NamedTuple):
    inputs: Float32s
    categories: Ints  # Rows of the embeddings.
    flags: Float32s  # (rows, actions). A network without gates has no columns here.


class _HiddenState(NamedTuple):
    normalized: Float32s
    scales: Float32s
    activations: Float32s


# With fastmath, a function that is called rounds differently when it was just compiled than when
# it came from the cache. Inlined, there is only one copy, and the same seed gives the same run.
_inline_kernel = kernel(fastmath=True, forceinline=True)


@kernel
def standardize(states: Floats, means: Floats, stds: Floats) -> Float32s:
    inputs = np.empty(states.shape, np.float32)
    for row in range(len(states)):
        for feature in range(len(means)):
            value = (states[row, feature] - means[feature]) / stds[feature]
            inputs[row, feature] = min(max(value, -MAX_INPUT), MAX_INPUT)
    return inputs


@kernel
def get_layers(weights: Float32s, input_count: int, output_count: int) -> Layers:
    second = input_count * WIDTH
    second_bias = second + WIDTH * WIDTH
    last = second_bias + WIDTH
    last_bias = last + WIDTH * output_count
    embeddings = last_bias + output_count
    return Layers(
        weights[:second].reshape(input_count, WIDTH),
        weights[second:second_bias].reshape(WIDTH, WIDTH),
        weights[second_bias:last],
        weights[last:last_bias].reshape(WIDTH, output_count),
        weights[last_bias:embeddings],
        weights[embeddings:].reshape(-1, WIDTH),
    )


@_inline_kernel
def _add_vector(total: Float32s, vector: Float32s) -> None:
    for unit in range(len(total)):
        total[unit] += vector[unit]


@_inline_kernel
def _activate(sums: Float32s, bias: Float32s) -> _HiddenState:
    """Scale each row to a root mean square of 1, in place, then apply a hard swish."""
    scales, activations = np.empty(len(sums), np.float32), np.empty(sums.shape, np.float32)
    for row in range(len(sums)):
        squared_norm = NORM_EPSILON
        for unit in range(WIDTH):
            sums[row, unit] += bias[unit]
            squared_norm += sums[row, unit] * sums[row, unit]
        scale = scales[row] = np.sqrt(np.float32(WIDTH) / squared_norm)
        for unit in range(WIDTH):
            value = sums[row, unit] = sums[row, unit] * scale
            activations[row, unit] = value * min(max(_HALF + GATE_SLOPE * value, _ZERO), _ONE)
    return _HiddenState(sums, scales, activations)


@_inline_kernel
def _backpropagate(hidden: _HiddenState, grads: Float32s, bias_grads: Float32s) -> None:
    """Turn the gradients of a layer's activations into those of its pre-activations, in place."""
    normalized, scales, _ = hidden
    for row in range(len(grads)):
        projection = _ZERO
        for unit in range(WIDTH):
            gate = GATE_SLOPE * normalized[row, unit]
            derivative = _ONE if gate > _HALF else _HALF + gate + gate
            grads[row, unit] *= _ZERO if gate < -_HALF else derivative
            projection += grads[row, unit] * normalized[row, unit]
        projection, scale = projection / np.float32(WIDTH), scales[row]
        for unit in range(WIDTH):
            grads[row, unit] = (grads[row, unit] - projection * normalized[row, unit]) * scale
            bias_grads[unit] += grads[row, unit]


@_inline_kernel
def _count_terms(batch: Batch, head_count: int, action_count: int) -> int:
    """The last layer has each head's state and advantage terms, and then any gates."""
    return head_count * (action_count + 1 + min(batch.flags.shape[1], 1))


@_inline_kernel
def _forward(layers: Layers, batch: Batch, outputs: Float32s) -> tuple[_HiddenState, _HiddenState]:
    """Fill `outputs`, of shape (rows, heads, actions)."""
    inputs, categories, flags = batch
    row_count, head_count, action_count = outputs.shape
    sums = np.dot(inputs, layers.first)
    embeddings, bias = layers.embeddings, layers.last_bias
    # A feature's embeddings stay in the processor's cache, since its column is the outer loop.
    for column in range(categories.shape[1]):
        for row in range(row_count):
            _add_vector(sums[row], embeddings[categories[row, column]])
    first = _activate(sums, embeddings[0])
    second = _activate(np.dot(first.activations, layers.second), layers.second_bias)
    terms = np.dot(second.activations, layers.last)
    for row in range(row_count):
        for head in range(head_count):
            start = head * (action_count + 1)
            state_term = terms[row, start] + bias[start]
            for action in range(action_count):
                advantage = terms[row, start + 1 + action] + bias[start + 1 + action]
                outputs[row, head, action] = state_term + ADVANTAGE_SCALE * advantage
            for action in range(flags.shape[1]):
                gate = head_count * (action_count + 1) + head
                gate_term = ADVANTAGE_SCALE * (terms[row, gate] + bias[gate])
                outputs[row, head, action] += flags[row, action] * gate_term
    return first, second


@kernel
def predict(weights: Float32s, batch: Batch, head_count: int, action_count: int) -> Float32s:
    inputs, categories, flags = batch
    layers = get_layers(weights, inputs.shape[1], _count_terms(batch, head_count, action_count))
    outputs = np.empty((len(inputs), head_count, action_count), np.float32)
    for start in range(0, len(inputs), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        _forward(layers, Batch(inputs[rows], categories[rows], flags[rows]), outputs[rows])
    return outputs


@kernel(fastmath={"reassoc", "contract"})
def compute_input_gradients(
    weights: Float32s, batch: Batch, head_weights: Float32s, first_input: int
) -> tuple[Float32s, Float32s]:
    """Return the outputs of a network with one action, and the gradient of their weighted sum.

    `head_weights` is (rows, heads). The gradient is for the inputs from `first_input` on.
    """
    inputs, categories, flags = batch
    head_count, unused = head_weights.shape[1], np.zeros(WIDTH, np.float32)
    layers = get_layers(weights, inputs.shape[1], 2 * head_count)
    outputs = np.empty((len(inputs), head_count, 1), np.float32)
    input_grads = np.empty((len(inputs), inputs.shape[1] - first_input), np.float32)
    last = np.empty((head_count, WIDTH), np.float32)
    for head in range(head_count):
        for unit in range(WIDTH):
            advantage_weight = ADVANTAGE_SCALE * layers.last[unit, 2 * head + 1]
            last[head, unit] = layers.last[unit, 2 * head] + advantage_weight
    for start in range(0, len(inputs), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        block = Batch(inputs[rows], categories[rows], flags[rows])
        first, second = _forward(layers, block, outputs[rows])
        grads = np.dot(head_weights[rows], last)
        _backpropagate(second, grads, unused)
        grads = np.dot(grads, layers.second.T)
        _backpropagate(first, grads, unused)
        np.dot(grads, layers.first[first_input:].T, input_grads[rows])
    return outputs, input_grads


@kernel(fastmath={"reassoc", "contract"})
def compute_gradients(
    weights: Float32s, batch: Batch, targets: Float32s, flat_grads: Float32s
) -> None:
    """Write the gradient of the mean Huber loss into `flat_grads`, which must be all zeros.

    `targets` is (rows, heads, actions), and NaN is skipped.
    """
    row_count, head_count, action_count = targets.shape
    inputs, categories, flags = batch
    output_count = _count_terms(batch, head_count, action_count)
    layers = get_layers(weights, inputs.shape[1], output_count)
    grads = get_layers(flat_grads, inputs.shape[1], output_count)
    outputs = np.empty(targets.shape, np.float32)
    first, second = _forward(layers, batch, outputs)

    term_grads, bias_grads = np.zeros((row_count, output_count), np.float32), grads.last_bias
    for row in range(row_count):
        for head in range(head_count):
            start, gate = head * (action_count + 1), head_count * (action_count + 1) + head
            for action in range(action_count):
                error = outputs[row, head, action] - targets[row, head, action]
                if not np.isnan(error):
                    error = min(max(error, -_HUBER_DELTA), _HUBER_DELTA) / np.float32(row_count)
                    term_grads[row, start] += error
                    term_grads[row, start + 1 + action] = ADVANTAGE_SCALE * error
                    if flags.shape[1]:
                        term_grads[row, gate] += flags[row, action] * ADVANTAGE_SCALE * error
        for output in range(output_count):
            bias_grads[output] += term_grads[row, output]

    embedding_grads = grads.embeddings
    np.dot(second.activations.T, term_grads, grads.last)
    second_grads = np.dot(term_grads, layers.last.T)
    _backpropagate(second, second_grads, grads.second_bias)
    np.dot(first.activations.T, second_grads, grads.second)
    first_grads = np.dot(second_grads, layers.second.T)
    _backpropagate(first, first_grads, embedding_grads[0])
    np.dot(inputs.T, first_grads, grads.first)
    for column in range(categories.shape[1]):
        for row in range(row_count):
            _add_vector(embedding_grads[categories[row, column]], first_grads[row])


@_inline_kernel
def _compute_step_size(step: int, settings: OptimizerSettings) -> np.float32:
    debias = np.sqrt(1 - (1 - _SECOND_MOMENT_RATE) ** step) / (1 - (1 - _FIRST_MOMENT_RATE) ** step)
    return np.float32(settings.learning_rate * debias)


@kernel(fastmath=True)
def apply_adamw(
    weights: Float32s,
    average_weights: Float32s,
    moments: Float32s,
    grads: Float32s,
    lasso: Floats,
    step: int,
    settings: OptimizerSettings,
) -> None:
    """Apply each input's group `lasso` penalty, then AdamW's `step`, counted from 1, in place.

    Only the first len(`grads`) weights are updated.
    """
    learning_rate, weight_decay = settings.learning_rate, settings.weight_decay
    rate, decay = _compute_step_size(step, settings), np.float32(1 - learning_rate * weight_decay)
    momentum, squares, averaging_rate = moments[0], moments[1], np.float32(settings.averaging_rate)
    for row in range(len(lasso)):
        group, squared_norm = weights[row * WIDTH : (row + 1) * WIDTH], _EPSILON
        for unit in range(WIDTH):
            squared_norm += group[unit] * group[unit]
        scale = np.float32(max(1 - learning_rate * lasso[row] * np.sqrt(WIDTH / squared_norm), 0.5))
        for unit in range(WIDTH):
            group[unit] *= scale
    for index in range(len(grads)):
        grad = grads[index] + _EPSILON
        momentum[index] += np.float32(_FIRST_MOMENT_RATE) * (grad - momentum[index])
        squares[index] += np.float32(_SECOND_MOMENT_RATE) * (grad * grad - squares[index])
        change = rate * momentum[index] / (np.sqrt(squares[index]) + _MIN_DENOMINATOR)
        weights[index] = decay * weights[index] - change
        average_weights[index] += averaging_rate * (weights[index] - average_weights[index])


@kernel(fastmath=True, _nrt=False)  # Reference counts on the row views would dominate.
def apply_sparse_adamw(
    tables: tuple[Float32s, ...],
    rows: Ints,
    row_steps: Ints,
    step: int,
    settings: OptimizerSettings,
) -> None:
    """Apply AdamW's `step` to the distinct embedding `rows`, and zero their gradients.

    A row takes all steps since its entry in `row_steps` at once, with their mean gradient, so
    that a rare category learns as fast as under `apply_adamw`.

    Args:
        tables: The embeddings' weights, average weights, two moments and gradients.
    """
    step_size = _compute_step_size(step, settings)
    for row in rows:
        elapsed = max(step - row_steps[row], 1)
        row_steps[row], rate = step, step_size * np.float32(elapsed)
        decay = np.float32((1 - settings.learning_rate * settings.weight_decay) ** elapsed)
        first_rate = np.float32(1 - (1 - _FIRST_MOMENT_RATE) ** elapsed)
        second_decay = np.float32((1 - _SECOND_MOMENT_RATE) ** elapsed)
        averaging_rate = np.float32(1 - (1 - settings.averaging_rate) ** elapsed)
        weights, average_weights = tables[0][row], tables[1][row]
        momentum, squares, grads = tables[2][row], tables[3][row], tables[4][row]
        for unit in range(len(grads)):
            grad, grads[unit] = grads[unit] + _EPSILON, _ZERO
            momentum[unit] += first_rate * (grad / np.float32(elapsed) - momentum[unit])
            squares[unit] = (
                second_decay * squares[unit] + np.float32(_SECOND_MOMENT_RATE) * grad * grad
            )
        for unit in range(len(weights)):
            change = rate * momentum[unit] / (np.sqrt(squares[unit]) + _MIN_DENOMINATOR)
            weights[unit] = decay * weights[unit] - change
            average_weights[unit] += averaging_rate * (weights[unit] - average_weights[unit])
