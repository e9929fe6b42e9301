"""Runs a kernel on the CPU: from XLA without entering Python, or on NumPy arrays for a host callback.

A kernel is a function `kernel(buffers, constants_address, row_count)` that returns a status.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import int64, types

from gym_asteroid_dodge.core.compiling import compile_c_function
from gym_asteroid_dodge.core.pointers import allocate_stack, call_c, view_rows, view_struct
from gym_asteroid_dodge.jax import xla_abi
from gym_asteroid_dodge.jax.operations import Operation, compute_checksum
from gym_asteroid_dodge.jax.xla_abi import CALL_FRAME, SUCCESS

RAISED, FINISHED, INVALID_INPUT = range(3)  # on an exception, Numba prints the traceback and returns 0
_EXCEPTION_MESSAGE = "the environment's compiled code raised an exception, which Numba has printed to stderr"
_KERNEL_SIGNATURE = int64(types.CPointer(types.voidptr), int64, int64)
_CHUNK_SIZE = 32  # environments that stay in the L1 cache between the input checksum and the output checksum


@cache
def make_kernel(operation: Operation) -> Callable[..., int]:
    function, layout, constants_dtype = operation.function, operation.layout, operation.constants_dtype

    def run_batch(buffers: Any, constants_address: int, num_envs: int) -> int:
        constants = view_struct(constants_address, constants_dtype)
        for offset in range(0, num_envs, _CHUNK_SIZE):
            # Separate loops, because a vector load stalls on the scalar stores just before it.
            chunk = range(offset, min(offset + _CHUNK_SIZE, num_envs))
            for i in chunk:
                stored = view_rows(buffers, i, layout)[0]
                if stored.checksum != compute_checksum(stored, constants.salt):
                    return INVALID_INPUT
            for i in chunk:
                rows = view_rows(buffers, i, layout)
                function(rows[0].state, constants, *rows[1:])
            for i in chunk:
                stored = view_rows(buffers, i, layout)[0]
                stored.checksum = compute_checksum(stored, constants.salt)
        return FINISHED

    return run_batch


def register_kernel(name: str, kernel: Callable[..., int], error_message: str = "") -> None:
    """Register the FFI target `name`. It reports `error_message` if `kernel` returns `INVALID_INPUT`."""
    address = compile_c_function(kernel, _KERNEL_SIGNATURE).address
    xla_abi.register_handler(name, "cpu", _handle_call, address, error_message, _EXCEPTION_MESSAGE)


def _handle_call(frame_address: int, kernel: int, error_message: int, exception_message: int) -> int:
    frame = view_struct(frame_address, CALL_FRAME)
    if xla_abi.answer_metadata_query(frame):
        return SUCCESS
    buffers = allocate_stack()
    row_count = xla_abi.read_buffers(frame, buffers)
    status = call_c(kernel, (buffers, xla_abi.get_attribute(frame), row_count))
    if status == FINISHED:
        return SUCCESS
    return xla_abi.create_error(frame, exception_message if status == RAISED else error_message)


def run_on_arrays(operation: Operation, constants: np.ndarray, arrays: list[np.ndarray]) -> None:
    """Run `operation` on `arrays`: the contiguous states, inputs and outputs, with the same batch axes."""
    buffers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
    kernel = compile_c_function(make_kernel(operation), _KERNEL_SIGNATURE).ctypes
    status = kernel(buffers, constants.ctypes.data, np.prod(arrays[0].shape[:-1], dtype=int))
    if status != FINISHED:
        raise ValueError(_EXCEPTION_MESSAGE if status == RAISED else operation.error_message)
