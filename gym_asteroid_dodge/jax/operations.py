"""The operations that JAX applies to a state. Each is a compiled function of one environment, for every device.

JAX holds a state as an array of words, the last of which is a checksum. The rules do not validate states, and a JAX
program can modify any array. So a backend verifies the checksum before an operation, and updates it afterward.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numba import uint64

from gym_asteroid_dodge.core.compiling import ArraySpec, Kernel, Record, inline
from gym_asteroid_dodge.core.engine import CompiledView
from gym_asteroid_dodge.core.game import Task
from gym_asteroid_dodge.core.kernels import NO_TIME_LIMIT, reset_state, step_state
from gym_asteroid_dodge.core.rng import GOLDEN_GAMMA, mix_bits
from gym_asteroid_dodge.core.settings import RUNNING
from gym_asteroid_dodge.core.simd import hash_words
from gym_asteroid_dodge.core.views import View

_CHECKSUM_MESSAGE = "state must be an unmodified result of reset or step, from an environment with the same settings"
_SEED_MESSAGE = "seed must be an integer of at least 0, got a negative traced value"
_SEED = np.dtype((np.uint32, (2,)))  # the low and the high 32 bits
_BOOL, _INT, _FLOAT = np.dtype(bool), np.dtype(np.int32), np.dtype(np.float32)


@dataclass(frozen=True)
class Operation:
    """An inline `function(state, constants, *inputs, *outputs)`, and the dtypes of its arguments.

    It modifies `state` in place, and receives a scalar input or output as an array of length 1. Operations with the
    same machine code are equal, so tasks that differ only in their settings share it.
    """

    function: Callable[..., None] = field(compare=False)
    source: tuple[Any, ...]  # the code of `function`, and the values in its closure
    layout: Any  # the dtype argument of `view_rows`: a field for the state, and for each input and output
    constants_dtype: np.dtype
    outputs: dict[str, np.dtype] = field(compare=False)
    error_message: str  # for a wrong checksum


def _make_operation(
    function: Any,
    task: Task,
    view: View,
    inputs: dict[str, np.dtype],
    outputs: dict[str, np.dtype],
    error_message: str = _CHECKSUM_MESSAGE,
) -> Operation:
    source = function.__code__, *(cell.cell_contents for cell in function.__closure__ or ())
    rows = [  # Numba has no subarrays of booleans
        (name, np.uint8 if dtype.base == _BOOL else dtype.base, dtype.shape or (1,))
        for name, dtype in (inputs | outputs).items()
    ]
    layout = np.dtype([("state", get_stored_dtype(task.state_dtype)), *rows], align=True)
    constants_dtype = make_constants(task, view).dtype
    return Operation(inline(function), source, layout, constants_dtype, outputs, error_message)


def get_stored_dtype(state_dtype: np.dtype) -> np.dtype:
    """Return the union of a state and its words, followed by their checksum."""
    word_count = state_dtype.itemsize // 8
    formats, offsets = [state_dtype, (np.uint64, (word_count,)), np.uint64], [0, 0, 8 * word_count]
    return np.dtype({"names": ["state", "words", "checksum"], "formats": formats, "offsets": offsets}, align=True)


def make_constants(task: Task, view: View, autoreset: bool = False) -> np.ndarray:
    """Return the arguments that all environments of a call share, as one record."""
    view_params = CompiledView(view).params
    fields = [("salt", "u8"), ("view_params", view_params.dtype), ("autoreset", "?")]
    constants = np.zeros(1, np.dtype(fields, align=True))
    # A state includes its settings, so the salt must differ between settings and between reward functions.
    functions = task.reset_fn.__qualname__, task.step_fn.__qualname__
    dynamics = repr((task.state_dtype, task.settings.to_record().tobytes(), functions))
    constants["salt"] = int.from_bytes(hashlib.sha256(dynamics.encode()).digest()[:8])
    constants["view_params"], constants["autoreset"] = view_params, autoreset
    return constants


@inline
def compute_checksum(stored: Record, salt: int) -> Any:
    return mix_bits(hash_words(stored.words, salt, GOLDEN_GAMMA))


def make_unstarted_words(task: Task) -> np.ndarray:
    """Return the 32-bit words of the state that the reset operation takes."""
    stored, constants = np.zeros(1, get_stored_dtype(task.state_dtype)), make_constants(task, task.view)
    stored["state"]["settings"], stored["state"]["episode"] = task.settings.to_record(), -1
    _compile_checksum(stored.dtype)(stored, constants["salt"][0])
    return np.ndarray(stored.nbytes // 4, np.uint32, stored)


@cache
def _compile_checksum(stored_dtype: np.dtype) -> Kernel:
    def write_checksum(stored: np.ndarray, salt: int) -> None:
        stored[0].checksum = compute_checksum(stored[0], salt)

    return Kernel(write_checksum, ArraySpec(stored_dtype), uint64)


def _get_observation_output(view: View) -> dict[str, np.dtype]:
    return {"observation": np.dtype((view.box.dtype, view.box.shape))}


@inline
def _set_seed(state: Record, seed: np.ndarray) -> None:
    state.seed = np.uint64(seed[0]) | np.uint64(seed[1]) << np.uint64(32)


def define_reseed(task: Task, view: View) -> Operation:
    def reseed(state: Record, constants: Record, seed: np.ndarray) -> None:
        _set_seed(state, seed)

    return _make_operation(reseed, task, view, {"seed": _SEED}, {})


def define_reset(task: Task, view: View) -> Operation:
    observe, reset_fn = view.observe, task.reset_fn

    def reset(state: Record, constants: Record, seed: np.ndarray, observation: np.ndarray) -> None:
        _set_seed(state, seed)
        reset_state(reset_fn, state)
        observe(state, constants.view_params, observation)

    return _make_operation(reset, task, view, {"seed": _SEED}, _get_observation_output(view), _SEED_MESSAGE)


def define_observe(task: Task, view: View) -> Operation:
    observe = view.observe

    def get_observation(state: Record, constants: Record, observation: np.ndarray) -> None:
        observe(state, constants.view_params, observation)

    return _make_operation(get_observation, task, view, {}, _get_observation_output(view))


def define_set_subgoal(task: Task, view: View) -> Operation:
    assert task.game.hierarchy
    observe, apply_subgoal = view.observe, task.game.hierarchy.apply_subgoal

    def set_subgoal(
        state: Record, constants: Record, lane: np.ndarray, steps: np.ndarray, observation: np.ndarray
    ) -> None:
        apply_subgoal(state, lane[0], steps[0])
        observe(state, constants.view_params, observation)

    return _make_operation(set_subgoal, task, view, {"lane": _INT, "steps": _INT}, _get_observation_output(view))


def define_step(task: Task, view: View) -> Operation:
    """Return a step with optional same-step autoreset. It writes `final_observation` only if it resets."""
    observe, reset_fn, step_fn = view.observe, task.reset_fn, task.step_fn
    info_field = task.game.info or "steps"  # a placeholder if `info` has no field

    def step(
        state: Record,
        constants: Record,
        action: np.ndarray,
        truncated: np.ndarray,  # an input, because gymnax's time limit is a traced parameter
        observation: np.ndarray,
        final_observation: np.ndarray,
        reward: np.ndarray,
        terminated: np.ndarray,
        info: np.ndarray,
    ) -> None:
        if state.status == RUNNING:
            reward[0], terminated[0], _ = step_state(step_fn, state, action[0], NO_TIME_LIMIT)
        else:
            reward[0], terminated[0] = 0.0, True
        info[0] = state[info_field]
        if constants.autoreset & (terminated[0] | truncated[0]):
            observe(state, constants.view_params, final_observation)
            reset_state(reset_fn, state)
        observe(state, constants.view_params, observation)

    outputs = _get_observation_output(view)
    outputs |= {"final_observation": outputs["observation"], "reward": _FLOAT, "terminated": _BOOL, "info": _INT}
    return _make_operation(step, task, view, {"action": _INT, "truncated": _BOOL}, outputs)
