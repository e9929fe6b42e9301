"""Forward and backward passes of dense layers, shared by the agents and the compiled algorithms.

A pass takes one observation and skips zero inputs. Most inputs are zero after a ReLU or in a one-hot observation, so
this is faster than a matrix product. It also fixes the summation order, so results do not depend on the batch size.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numba
import numpy as np

from gym_asteroid_dodge.core import simd
from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.simd import VECTOR_SIZE

NO_MASK = -1
_CACHE_LINE = 64
_ALL_BITS = np.uint64(2**VECTOR_SIZE - 1)
_MAX_OUTPUT_MAJOR_ROWS = 16  # up to this, weights are stored as one row per output; above it, as one row per input

_INTEGER_FIELDS = ("inputs", "outputs", "row_length", "bias_offset", "weight_offset", "input_offset", "output_offset")
LAYOUT = np.dtype(
    [*((name, "i8") for name in _INTEGER_FIELDS), ("output_major", "?"), ("relu", "?"), ("tanh", "?")], align=True
)


class Layer(NamedTuple):
    """A layer whose `weight` has PyTorch's layout: (outputs, inputs), or (outputs, channels, height, width)."""

    weight: np.ndarray
    bias: np.ndarray
    activation: Literal["relu", "tanh", "none"] = "none"
    stride: int = 1


class PackedMLP(NamedTuple):
    """Dense layers in flat arrays for compiled code. Each segment is zero-padded to a multiple of the SIMD size."""

    layout: np.ndarray
    parameters: np.ndarray
    activations: np.ndarray  # the inputs and each layer's outputs, from the last `forward`
    gradients: np.ndarray  # of the loss with respect to `activations`
    outputs: np.ndarray  # the last layer's slice of `activations`
    output_gradients: np.ndarray  # the same slice of `gradients`, which the caller of `backward` sets


PACKED_MLP_TYPE = numba.typeof(PackedMLP(np.zeros(1, LAYOUT), *np.zeros((5, 1), np.float32)))


def pack_layers(layers: Sequence[Layer], inference_only: bool = False) -> PackedMLP:
    """Copy `layers` into flat arrays. `inference_only` stores wide layers input-major, which speeds up `forward`."""
    layout, bias_offset, input_offset = np.zeros(len(layers), LAYOUT), 0, 0
    for depth, (weight, _, activation, _) in enumerate(layers):
        outputs, inputs = weight.shape
        output_major = outputs * (_pad_size(inputs) // VECTOR_SIZE if inference_only else 1) <= _MAX_OUTPUT_MAJOR_ROWS
        rows, row_length = (outputs, _pad_size(inputs)) if output_major else (inputs, _pad_size(outputs))
        weight_offset, output_offset = bias_offset + _pad_size(outputs), input_offset + _pad_size(inputs)
        offsets = bias_offset, weight_offset, input_offset, output_offset
        layout[depth] = inputs, outputs, row_length, *offsets, output_major, activation == "relu", activation == "tanh"
        bias_offset, input_offset = weight_offset + rows * row_length, output_offset
    activations, gradients = (allocate_aligned(input_offset + _pad_size(outputs)) for _ in range(2))
    parameters, last = allocate_aligned(bias_offset), slice(input_offset, input_offset + outputs)
    mlp = PackedMLP(layout, parameters, activations, gradients, activations[last], gradients[last])
    for layer, view in zip(layers, _iter_layer_views(mlp), strict=True):
        view.weight[...], view.bias[...] = layer.weight, layer.bias
    return mlp


def unpack_layers(mlp: PackedMLP) -> list[Layer]:
    """Return a copy of the current weights as layers."""
    return [layer._replace(weight=layer.weight.copy(), bias=layer.bias.copy()) for layer in _iter_layer_views(mlp)]


def allocate_aligned(size: int) -> np.ndarray:
    """Return float32 zeros aligned to a cache line, so that no SIMD load spans two lines."""
    buffer = np.zeros(size + _CACHE_LINE, np.float32)
    return buffer[-buffer.ctypes.data % _CACHE_LINE // buffer.itemsize :][:size]


def _pad_size(size: int) -> int:
    return -(-size // VECTOR_SIZE) * VECTOR_SIZE


def _iter_layer_views(mlp: PackedMLP) -> Iterator[Layer]:
    for inputs, outputs, row_length, bias_offset, weight_offset, _, _, output_major, relu, tanh in mlp.layout.tolist():
        rows = mlp.parameters[weight_offset:][: (outputs if output_major else inputs) * row_length]
        weight = rows.reshape(-1, row_length)[:, :inputs] if output_major else rows.reshape(inputs, -1).T[:outputs]
        yield Layer(weight, mlp.parameters[bias_offset:][:outputs], "relu" if relu else "tanh" if tanh else "none")


@inline
def forward(mlp: PackedMLP, observation: np.ndarray) -> None:
    """Compute `mlp.outputs`, ignoring any values of `observation` beyond the first layer's input size."""
    activations = mlp.activations
    for i in range(np.uint64(mlp.layout[0].inputs)):
        activations[i] = observation[i]
    for depth in range(len(mlp.layout)):
        layer = mlp.layout[depth]
        if layer.output_major:
            _forward_output_major(layer, mlp.parameters, activations)
        else:
            _forward_input_major(layer, mlp.parameters, activations)
        for index in range(layer.output_offset, layer.output_offset + layer.outputs * layer.tanh):
            activations[index] = np.tanh(activations[index])


@inline
def _forward_output_major(layer: Record, parameters: np.ndarray, activations: np.ndarray) -> None:
    for output in range(layer.outputs):
        total, row_offset = parameters[layer.bias_offset + output], layer.weight_offset + output * layer.row_length
        for start in range(0, layer.inputs, VECTOR_SIZE):
            inputs = simd.load(activations, layer.input_offset + start)
            total += simd.dot(simd.load(parameters, row_offset + start), inputs)
        activations[layer.output_offset + output] = np.float32(0) if layer.relu and total < 0 else total


@inline
def _forward_input_major(layer: Record, parameters: np.ndarray, activations: np.ndarray) -> None:
    row_length, input_offset = layer.row_length, layer.input_offset
    for column in range(0, row_length, VECTOR_SIZE):
        sums, weight_offset = simd.load(parameters, layer.bias_offset + column), layer.weight_offset + column
        for start in range(0, layer.inputs, VECTOR_SIZE):
            nonzero_bits = _get_nonzero_input_bits(layer, activations, start)
            while nonzero_bits:
                i, nonzero_bits = start + simd.count_trailing_zeros(nonzero_bits), nonzero_bits & (nonzero_bits - 1)
                weights = simd.load(parameters, weight_offset + i * row_length)
                sums = simd.add_scaled(sums, activations[np.uint64(input_offset + i)], weights)
        simd.store(activations, layer.output_offset + column, simd.where_positive(sums, sums) if layer.relu else sums)


@inline
def _get_nonzero_input_bits(layer: Record, activations: np.ndarray, start: int) -> int:
    """Return a bit mask of one SIMD vector's nonzero inputs. It excludes the padding, which a NaN can make nonzero."""
    padding = max(start + VECTOR_SIZE - layer.inputs, 0)
    nonzero_bits = simd.get_nonzero_mask(simd.load(activations, layer.input_offset + start))
    return nonzero_bits & np.int64(_ALL_BITS >> np.uint64(padding))


@inline
def select_greedy_action(mlp: PackedMLP, observation: np.ndarray, mask_offset: int) -> int:
    """Run `forward`, set the outputs of masked actions to -infinity, and return the argmax."""
    forward(mlp, observation)
    scores, best = mlp.outputs, 0
    for action in range(len(scores)):
        if is_masked(observation, mask_offset, action):
            scores[action] = -np.inf
        best = action if scores[action] > scores[best] else best
    return best


@inline
def is_masked(observation: np.ndarray, mask_offset: int, action: int) -> bool:
    return mask_offset != NO_MASK and observation[mask_offset + action] <= 0  # normalization makes a 0 negative


@inline
def backward(mlp: PackedMLP, parameter_gradients: np.ndarray, differentiates_inputs: bool = False) -> None:
    """Backpropagate `mlp.output_gradients` through the last `forward`, and add the result to `parameter_gradients`.

    Every layer but the last must have an activation. `mlp.gradients` is zero afterward, except that with
    `differentiates_inputs` it starts with the gradient of each nonzero input.
    """
    activations, gradients = mlp.activations, mlp.gradients
    for depth in range(len(mlp.layout) - 1, -1, -1):
        layer = mlp.layout[depth]
        for index in range(layer.output_offset, layer.output_offset + layer.outputs * layer.tanh):
            gradients[index] *= np.float32(1) - activations[index] * activations[index]
        propagate = depth > 0 or differentiates_inputs
        if layer.output_major:
            _backward_output_major(layer, mlp, parameter_gradients, propagate)
        else:
            _backward_input_major(layer, mlp, parameter_gradients, propagate)


@inline
def _backward_output_major(layer: Record, mlp: PackedMLP, parameter_gradients: np.ndarray, propagate: bool) -> None:
    for output in range(layer.outputs):
        index, row_offset = layer.output_offset + output, layer.weight_offset + output * layer.row_length
        output_gradient, mlp.gradients[index] = mlp.gradients[index], 0
        if output_gradient != 0 and not (layer.relu and mlp.activations[index] <= 0):
            parameter_gradients[layer.bias_offset + output] += output_gradient
            for start in range(0, layer.inputs, VECTOR_SIZE):
                inputs = simd.load(mlp.activations, layer.input_offset + start)
                _add_scaled(parameter_gradients, row_offset + start, output_gradient, inputs)
                if propagate:
                    weights = simd.load(mlp.parameters, row_offset + start)
                    _add_scaled(mlp.gradients, layer.input_offset + start, output_gradient, weights)


@inline
def _backward_input_major(layer: Record, mlp: PackedMLP, parameter_gradients: np.ndarray, propagate: bool) -> None:
    row_length, input_offset, activations = layer.row_length, layer.input_offset, mlp.activations
    for column in range(0, row_length, VECTOR_SIZE):
        gradients, weight_offset = simd.load(mlp.gradients, layer.output_offset + column), layer.weight_offset + column
        simd.store(mlp.gradients, layer.output_offset + column, simd.zeros())
        if layer.relu:
            gradients = simd.where_positive(simd.load(activations, layer.output_offset + column), gradients)
        _add_scaled(parameter_gradients, layer.bias_offset + column, 1.0, gradients)
        for start in range(0, layer.inputs, VECTOR_SIZE):
            nonzero_bits = _get_nonzero_input_bits(layer, activations, start)
            while nonzero_bits:
                i, nonzero_bits = start + simd.count_trailing_zeros(nonzero_bits), nonzero_bits & (nonzero_bits - 1)
                index, row_offset = np.uint64(input_offset + i), weight_offset + i * row_length
                if propagate:
                    mlp.gradients[index] += simd.dot(simd.load(mlp.parameters, row_offset), gradients)
                _add_scaled(parameter_gradients, row_offset, activations[index], gradients)


@inline
def _add_scaled(array: np.ndarray, index: int, scale: float, vector: Any) -> None:
    simd.store(array, index, simd.add_scaled(simd.load(array, index), scale, vector))
