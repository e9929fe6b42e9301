"""Differentiable ReLU networks for JAX on the CPU, which run the passes of `nn.dense` through XLA's FFI.

Those passes skip the zeros in one-hot observations and after each ReLU, and the empty slots of a set. XLA's matrix
products cannot. A layer is a weight of shape (inputs, outputs) and a bias. Kernels are compiled for each architecture.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gym_asteroid_dodge.core.compiling import inline
from gym_asteroid_dodge.core.pointers import view_rows
from gym_asteroid_dodge.jax import ffi_cpu
from gym_asteroid_dodge.jax.ffi_cpu import FINISHED
from gym_asteroid_dodge.nn import dense
from gym_asteroid_dodge.nn.dense import Layer, PackedMLP

Layers = list[tuple[jax.Array, jax.Array]]
MAX_SPARSE_WIDTH = 128  # for wider layers, XLA's matrix products are faster


def apply_mlp(layers: Layers, inputs: jax.Array, differentiates_inputs: bool = False) -> jax.Array:
    """Return the outputs for a batch of `inputs`. If `differentiates_inputs`, the nonzero inputs get a gradient."""
    packing = _get_packing(_get_sizes(layers))
    return _define_mlp(packing, differentiates_inputs)(packing.pack(layers), inputs)


def pool_items(layers: Layers, items: jax.Array, is_occupied: jax.Array) -> jax.Array:
    """Return the maximum of 0 and of the outputs for the occupied `items`, of shape (batch, slots, inputs)."""
    packing = _get_packing(_get_sizes(layers))
    return _define_pooling(packing, items.shape[1])(packing.pack(layers), items, is_occupied)


def _get_sizes(layers: Layers) -> tuple[int, ...]:
    return len(layers[0][0]), *(len(bias) for _, bias in layers)


class _Packing:
    """The positions of one architecture's parameters and activations in the arrays of a `PackedMLP`."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        layers = [Layer(np.zeros(shape).T, np.zeros(shape[1]), "relu") for shape in pairwise(sizes)]
        mlp = dense.pack_layers([*layers[:-1], layers[-1]._replace(activation="none")])
        self.sizes, self.layout = sizes, mlp.layout
        self.parameter_count, self.activation_count = len(mlp.parameters), len(mlp.activations)
        self.hidden_offset, self.output_offset = mlp.layout["output_offset"][[0, -1]].tolist()
        indexed_layers = dense.unpack_layers(mlp._replace(parameters=np.arange(self.parameter_count)))
        self._indices = np.concatenate([np.append(layer.weight.T, layer.bias) for layer in indexed_layers])

    def pack(self, layers: Layers) -> jax.Array:
        values = jnp.concatenate(jax.tree.leaves(layers), axis=None)
        return jnp.zeros(self.parameter_count, jnp.float32).at[self._indices].set(values, unique_indices=True)


_get_packing = cache(_Packing)


@cache
def _define_mlp(packing: _Packing, differentiates_inputs: bool) -> Callable[..., jax.Array]:
    layout, hidden_offset, output_offset = packing.layout, packing.hidden_offset, packing.output_offset
    input_count, output_count, hidden_count = packing.sizes[0], packing.sizes[-1], output_offset - hidden_offset
    parameter_count, activation_count = packing.parameter_count, packing.activation_count
    input_gradient_count = input_count * differentiates_inputs
    # The row size of each argument and result of the two kernels
    forward_rows = _make_rows(input_count, parameter_count, output_count, hidden_count, activation_count)
    backward_rows = _make_rows(
        *(input_count, parameter_count, hidden_count, output_count),
        *(input_gradient_count, parameter_count, activation_count, activation_count),
    )

    def forward_mlp(buffers: Any, constants: int, row_count: int) -> int:
        _, parameters, _, _, activations = view_rows(buffers, 0, forward_rows)
        activations.fill(0)
        for i in range(row_count):
            inputs, _, outputs, hidden, _ = view_rows(buffers, i, forward_rows)
            dense.forward(PackedMLP(layout, parameters, activations, activations, outputs, outputs), inputs)
            _copy(hidden, activations[hidden_offset:], hidden_count)
            _copy(outputs, activations[output_offset:], output_count)
        return FINISHED

    def backward_mlp(buffers: Any, constants: int, row_count: int) -> int:
        _, parameters, _, _, _, parameter_gradients, activations, gradients = view_rows(buffers, 0, backward_rows)
        mlp = PackedMLP(layout, parameters, activations, gradients, activations, gradients)
        for array in (parameter_gradients, activations, gradients):
            array.fill(0)
        for i in range(row_count):
            inputs, _, hidden, output_gradients, input_gradients, _, _, _ = view_rows(buffers, i, backward_rows)
            _copy(activations, inputs, input_count)
            _copy(activations[hidden_offset:], hidden, hidden_count)
            _copy(gradients[output_offset:], output_gradients, output_count)
            dense.backward(mlp, parameter_gradients, differentiates_inputs)
            for j in range(input_gradient_count):
                input_gradients[j], gradients[j] = gradients[j], 0
        return FINISHED

    forward_call = _register_kernel(forward_mlp, packing, differentiates_inputs)
    backward_call = _register_kernel(backward_mlp, packing, differentiates_inputs)

    def run_forward(parameters: jax.Array, inputs: jax.Array) -> Any:
        shapes = (len(inputs), output_count), (len(inputs), hidden_count), (activation_count,)
        outputs, hidden, _ = forward_call(shapes, inputs, parameters)
        return outputs, (inputs, parameters, hidden)

    def run_backward(residuals: Any, output_gradients: jax.Array) -> Any:
        shapes = (len(output_gradients), input_gradient_count), (parameter_count,), *[(activation_count,)] * 2
        input_gradients, parameter_gradients, *_ = backward_call(shapes, *residuals, output_gradients)
        return parameter_gradients, input_gradients if differentiates_inputs else None

    return _define_vjp(run_forward, run_backward)


@cache
def _define_pooling(packing: _Packing, slot_count: int) -> Callable[..., jax.Array]:
    layout, output_offset, output_count = packing.layout, packing.output_offset, packing.sizes[-1]
    parameter_count, activation_count = packing.parameter_count, packing.activation_count
    input_rows = output_count, (slot_count, packing.sizes[0]), parameter_count
    forward_rows = _make_rows(slot_count, *input_rows[1:], output_count, output_count, activation_count)
    backward_rows = _make_rows(*input_rows, output_count, parameter_count, activation_count, activation_count)

    def forward_pooling(buffers: Any, constants: int, row_count: int) -> int:
        _, _, parameters, _, _, activations = view_rows(buffers, 0, forward_rows)
        outputs = activations[output_offset:]
        activations.fill(0)
        for i in range(row_count):
            is_occupied, items, _, maxima, best_slots, _ = view_rows(buffers, i, forward_rows)
            maxima.fill(0)
            best_slots.fill(-1)
            for slot in range(slot_count):
                if is_occupied[slot]:
                    dense.forward(
                        PackedMLP(layout, parameters, activations, activations, outputs, outputs), items[slot]
                    )
                    for j in range(np.uint64(output_count)):
                        best_slots[j] = np.float32(slot) if outputs[j] > maxima[j] else best_slots[j]
                        maxima[j] = max(maxima[j], outputs[j])
        return FINISHED

    def backward_pooling(buffers: Any, constants: int, row_count: int) -> int:
        _, _, parameters, _, parameter_gradients, activations, gradients = view_rows(buffers, 0, backward_rows)
        mlp = PackedMLP(layout, parameters, activations, gradients, activations, gradients[output_offset:])
        for array in (parameter_gradients, activations, gradients):
            array.fill(0)
        for i in range(row_count):
            best_slots, items, _, output_gradients, _, _, _ = view_rows(buffers, i, backward_rows)
            slot_mask = np.int64(0)  # has the bit of each slot that gets a gradient, modulo 64
            for j in range(output_count):
                slot_mask |= 1 << (np.int64(best_slots[j]) & 63)
            for slot in range(slot_count):
                if slot_mask >> (slot & 63) & 1:
                    dense.forward(mlp, items[slot])  # faster than storing the activations of every slot
                    for j in range(np.uint64(output_count)):
                        mlp.output_gradients[j] = output_gradients[j] * np.float32(best_slots[j] == np.float32(slot))
                    dense.backward(mlp, parameter_gradients)
        return FINISHED

    forward_call = _register_kernel(forward_pooling, packing, slot_count)
    backward_call = _register_kernel(backward_pooling, packing, slot_count)

    def run_forward(parameters: jax.Array, items: jax.Array, is_occupied: jax.Array) -> Any:
        shapes = *[(len(items), output_count)] * 2, (activation_count,)
        maxima, best_slots, _ = forward_call(shapes, is_occupied, items, parameters)
        return maxima, (best_slots, items, parameters)

    def run_backward(residuals: Any, output_gradients: jax.Array) -> Any:
        shapes = (parameter_count,), *[(activation_count,)] * 2
        return backward_call(shapes, *residuals, output_gradients)[0], None, None

    return _define_vjp(run_forward, run_backward)


@inline
def _copy(destination: np.ndarray, source: np.ndarray, count: int) -> None:
    for i in range(np.uint64(count)):
        destination[i] = source[i]


def _make_rows(*shapes: Any) -> np.dtype:
    """Return the `layout` argument of `view_rows` for float32 buffers."""
    return np.dtype([(f"buffer{index}", np.float32, shape) for index, shape in enumerate(shapes)])


def _register_kernel(kernel: Callable[..., int], packing: _Packing, variant: int) -> Callable[..., Any]:
    """Return `call(result_shapes, *arguments)`. The row count is that of the first argument."""
    name = "_".join(map(str, ["gym_asteroid_dodge", kernel.__name__, *packing.sizes, variant]))
    ffi_cpu.register_kernel(name, kernel)

    def call(shapes: Any, *arguments: jax.Array) -> Any:
        results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
        inputs = [argument.astype(jnp.float32) for argument in arguments]
        return jax.ffi.ffi_call(name, results)(*inputs, constants=np.zeros(2, np.uint32))

    return call


def _define_vjp(run_forward: Callable[..., Any], run_backward: Callable[..., Any]) -> Callable[..., jax.Array]:
    function = jax.custom_vjp(lambda *arguments: run_forward(*arguments)[0])
    function.defvjp(run_forward, run_backward)
    return function
