"""Calls an operation from traced code: natively on the CPU, and through the host on other devices."""

import itertools
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from gym_asteroid_dodge.jax import ffi_cpu
from gym_asteroid_dodge.jax.operations import Operation

_target_indices = itertools.count()


def call_operation(
    operation: Operation, constants: np.ndarray, words: jax.Array, *inputs: jax.Array
) -> list[jax.Array]:
    """Return the outputs of `operation` for one state, followed by the state's new words."""
    shapes = []
    for name, dtype in operation.outputs.items():
        if jax.dtypes.canonicalize_dtype(dtype.base) != dtype.base:  # JAX would allocate half of the bytes
            raise ValueError(f"the {name} has dtype {dtype.base}, which requires jax_enable_x64")
        shapes.append(jax.ShapeDtypeStruct(dtype.shape, dtype.base))
    shapes.append(jax.ShapeDtypeStruct(words.shape, words.dtype))
    name = _register_target(operation)
    # With the alias, JAX copies `words` only if it is used again.
    ffi_call = jax.ffi.ffi_call(name, shapes, vmap_method="broadcast_all", input_output_aliases={0: len(shapes) - 1})
    native_call = partial(ffi_call, constants=constants.view(np.uint32))
    host_call = make_host_call(operation, constants, shapes)
    # Under `shard_map`, an array's type lists the mesh axes along which it varies. JAX does not infer them for a call.
    axes = frozenset().union(*map(_get_varying_axes, (words, *inputs)))
    arguments = [_mark_varying(array, axes) for array in (words, *inputs)]
    outputs = jax.lax.platform_dependent(*arguments, cpu=native_call, default=host_call)
    return [_mark_varying(output, axes) for output in outputs]


def _get_varying_axes(array: jax.Array) -> frozenset[str]:
    return jax.typeof(array).manual_axis_type.varying


def _mark_varying(array: jax.Array, axes: frozenset[str]) -> jax.Array:
    return jax.lax.pcast(array, tuple(sorted(axes - _get_varying_axes(array))), to="varying")


@cache
def _register_target(operation: Operation) -> str:
    """Register `operation` as an FFI target, and return its name."""
    # A program that runs again gets the same names, so JAX's persistent compilation cache applies.
    name = f"gym_asteroid_dodge_{operation.function.__name__}_{next(_target_indices)}"
    ffi_cpu.register_kernel(name, ffi_cpu.make_kernel(operation), operation.error_message)
    return name


def make_host_call(operation: Operation, constants: np.ndarray, shapes: list[Any]) -> Callable[..., Any]:
    """Return a traceable function that runs `operation` on host copies of the arrays."""

    def run_on_copies(*arguments: Any) -> list[np.ndarray]:
        words, *inputs = (np.array(array, order="C") for array in arguments)
        outputs = [np.empty(words.shape[:-1] + shape.shape, shape.dtype) for shape in shapes[:-1]]
        ffi_cpu.run_on_arrays(operation, constants, [words, *inputs, *outputs])
        return [*outputs, words]

    return partial(jax.pure_callback, run_on_copies, shapes, vmap_method="broadcast_all")
