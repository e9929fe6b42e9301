"""The state transitions that all backends share, and the kernels that reset, step and observe any task."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from typing import NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded
from numba import int64

from gym_asteroid_dodge.core.compiling import ArraySpec, Kernel, Record, inline
from gym_asteroid_dodge.core.game import ResetFn, StepFn
from gym_asteroid_dodge.core.settings import ENDED, RUNNING
from gym_asteroid_dodge.core.simd import count_trailing_zeros
from gym_asteroid_dodge.core.views import ObserveFn

NO_TIME_LIMIT = 2**62
RESET_NEEDED_MESSAGE = "call reset() first: the episode has ended or has not started"
MIN_BYTES_PER_THREAD = 3 * 2**20  # of states and observations; for less, dispatch takes as long as the step
_CHUNK_SIZE = 64  # environments that pass through each stage together; they fit the L1 cache and an int64 bit mask

StartFn = Callable[[Record, int], tuple[bool, bool]]  # returns whether each of the two events is due
EventFn = Callable[[Record], None]
DecodeFn = Callable[[Record, np.ndarray], bool]  # the type of `Game.read`


class ViewSignature(NamedTuple):
    """The parts of a view that determine its machine code."""

    observe: ObserveFn
    params: ArraySpec
    observations: ArraySpec


class Stages(NamedTuple):
    """A step function split into stages, so that a vector environment can run its conditional events in bulk."""

    start: StartFn
    first_event: EventFn
    second_event: EventFn
    finish: StepFn


def compose_stages(start: StartFn, first_event: EventFn, second_event: EventFn) -> Callable[[StepFn], StepFn]:
    """Return a decorator that turns the last stage of a step into a step function that runs all four stages."""

    def decorate(finish: StepFn) -> StepFn:
        @wraps(inline(finish))
        def run_stages(state: Record, action: int) -> tuple[float, bool]:
            first_is_due, second_is_due = start(state, action)
            if first_is_due:
                first_event(state)
            if second_is_due:
                second_event(state)
            return finish(state, action)

        del run_stages.__wrapped__  # otherwise Numba takes the parameter names from `finish`, where they may differ
        finish.__qualname__ += ".stages.finish"  # the path by which pickle, and hence Numba's cache, imports it
        vars(run_stages)["stages"] = Stages(start, first_event, second_event, finish)
        return inline(run_stages)

    return decorate


def get_stages(step_fn: StepFn) -> Stages:
    """Return the stages of `step_fn`. Without `compose_stages`, the whole function is the `finish` stage."""
    return getattr(step_fn, "stages", None) or Stages(_skip_start, _skip_event, _skip_event, step_fn)


@inline
def _skip_start(state: Record, action: int) -> tuple[bool, bool]:
    return False, False


@inline
def _skip_event(state: Record) -> None:
    pass


@inline
def start_next_episode(state: Record) -> None:
    state.episode += 1
    state.steps = 0
    state.status = RUNNING


@inline
def reset_state(reset_fn: ResetFn, state: Record) -> None:
    """Set `state` to the initial state of its next episode."""
    start_next_episode(state)
    reset_fn(state)


@inline
def step_state(step_fn: StepFn, state: Record, action: int, time_limit: int) -> tuple[float, bool, bool]:
    """Step a running `state`, update its step count and status, and return `(reward, terminated, truncated)`."""
    reward, terminated = step_fn(state, action)
    state.steps += 1
    truncated = state.steps >= time_limit
    state.status = ENDED if bool(terminated) | truncated else RUNNING
    return float(reward), bool(terminated), truncated


@inline
def _apply_pending_settings(state: Record, pending_settings: np.ndarray, index: int) -> None:
    """Copy the next episode's settings to `state`. `pending_settings` has one row per environment, or a shared one."""
    state.settings = pending_settings[index] if len(pending_settings) > 1 else pending_settings[0]


@cache
def compile_observe(state_dtype: np.dtype, view: ViewSignature) -> Kernel:
    observe = view.observe

    def observe_batch(states: np.ndarray, view_params: np.ndarray, observations: np.ndarray) -> None:
        for i in range(len(states)):
            observe(states[i], view_params[0], observations[i])

    return Kernel(observe_batch, ArraySpec(state_dtype), view.params, view.observations)


@cache
def compile_read_field(state_dtype: np.dtype, name: str) -> Kernel:
    def read_field(states: np.ndarray, values: np.ndarray) -> None:
        for i in range(len(states)):
            values[i] = states[i][name]

    return Kernel(read_field, ArraySpec(state_dtype), ArraySpec(np.int64))


@cache
def compile_reset(state_dtype: np.dtype, view: ViewSignature, reset_fn: ResetFn) -> Kernel:
    observe = view.observe

    def reset_batch(
        states: np.ndarray,
        pending_settings: np.ndarray,
        view_params: np.ndarray,
        reset_mask: np.ndarray,
        observations: np.ndarray,
    ) -> None:
        for i in range(len(states)):
            if reset_mask[i]:
                _apply_pending_settings(states[i], pending_settings, i)
                reset_state(reset_fn, states[i])
                observe(states[i], view_params[0], observations[i])

    settings_spec = ArraySpec(state_dtype["settings"], per_env=False)
    return Kernel(reset_batch, ArraySpec(state_dtype), settings_spec, view.params, ArraySpec(bool), view.observations)


@cache
def compile_single_step(state_dtype: np.dtype, view: ViewSignature, step_fn: StepFn) -> Kernel:
    """Return a kernel that steps the first environment and returns `(reward, terminated)`."""
    observe = view.observe

    def step_single(states: np.ndarray, view_params: np.ndarray, action: int, out: np.ndarray) -> tuple[float, bool]:
        state = states[0]
        if state.status != RUNNING:
            raise ResetNeeded(RESET_NEEDED_MESSAGE)
        reward, terminated, _ = step_state(step_fn, state, action, NO_TIME_LIMIT)
        observe(state, view_params[0], out)
        return reward, terminated

    observation_spec = ArraySpec(view.observations.dtype, view.observations.ndim - 1, per_env=False)
    return Kernel(step_single, ArraySpec(state_dtype), view.params, int64, observation_spec)


@cache
def compile_batch_step(
    state_dtype: np.dtype, view: ViewSignature, reset_fn: ResetFn, step_fn: StepFn, action_count: int, nogil: bool
) -> Kernel:
    """Return a kernel that steps each running environment and resets each ended one (next-step autoreset).

    The kernel returns False, and changes nothing, if an action is out of range.
    """
    observe = view.observe
    start, first_event, second_event, finish = get_stages(step_fn)

    def step_batch(
        states: np.ndarray,
        pending_settings: np.ndarray,
        view_params: np.ndarray,
        time_limit: int,
        actions: np.ndarray,
        observations: np.ndarray,
        rewards: np.ndarray,
        terminations: np.ndarray,
        truncations: np.ndarray,
    ) -> bool:
        has_invalid_action = False
        for i in range(len(states)):
            has_invalid_action |= (actions[i] < 0) | (actions[i] >= action_count)
        if has_invalid_action:
            return False
        for offset in range(0, len(states), _CHUNK_SIZE):
            chunk = range(np.uint64(offset), np.uint64(min(offset + _CHUNK_SIZE, len(states))))
            first_mask = second_mask = np.int64(0)  # one bit per environment of the chunk, set if the event is due
            for i in chunk:  # includes ended environments, whose states the reset below overwrites
                first_is_due, second_is_due = start(states[i], actions[i])
                first_mask |= np.int64(first_is_due) << np.int64(i) % _CHUNK_SIZE
                second_mask |= np.int64(second_is_due) << np.int64(i) % _CHUNK_SIZE
            while first_mask:
                first_event(states[np.uint64(offset + count_trailing_zeros(first_mask))])
                first_mask &= first_mask - 1
            while second_mask:
                second_event(states[np.uint64(offset + count_trailing_zeros(second_mask))])
                second_mask &= second_mask - 1
            for i in chunk:
                state = states[i]
                if state.status == RUNNING:
                    reward, terminated, truncated = step_state(finish, state, actions[i], time_limit)
                else:
                    _apply_pending_settings(state, pending_settings, i)
                    reset_state(reset_fn, state)
                    reward, terminated, truncated = 0.0, False, False
                rewards[i], terminations[i], truncations[i] = reward, terminated, truncated
                observe(state, view_params[0], observations[i])
        return True

    settings_spec = ArraySpec(state_dtype["settings"], per_env=False)
    input_specs = ArraySpec(state_dtype), settings_spec, view.params, int64, ArraySpec(np.int64)
    output_specs = view.observations, ArraySpec(np.float64), ArraySpec(bool), ArraySpec(bool)
    return Kernel(step_batch, *input_specs, *output_specs, nogil=nogil)


@cache
def compile_decode(state_dtype: np.dtype, reset_fn: ResetFn, decode_fn: DecodeFn) -> Kernel:
    """Return a kernel that updates each state from a default observation, and returns whether all were valid."""

    def decode_batch(states: np.ndarray, observations: np.ndarray, episode_starts: np.ndarray) -> bool:
        all_valid = True
        for i in range(len(states)):
            state = states[i]
            state.steps += 1
            if state.status != RUNNING or (i < len(episode_starts) and episode_starts[i]):
                reset_state(reset_fn, state)
            all_valid &= decode_fn(state, observations[i])
        return all_valid

    return Kernel(decode_batch, ArraySpec(state_dtype), ArraySpec(np.float32, 2), ArraySpec(bool, per_env=False))


@cache
def compile_convert(state_dtype: np.dtype, view: ViewSignature, reset_fn: ResetFn, decode_fn: DecodeFn) -> Kernel:
    """Return a kernel that converts default observations to those of `view`, and returns whether all were valid."""
    observe = view.observe

    def convert_batch(scratch: np.ndarray, view_params: np.ndarray, inputs: np.ndarray, outputs: np.ndarray) -> bool:
        state = scratch[0]
        reset_fn(state)
        for i in range(len(inputs)):
            if not decode_fn(state, inputs[i]):
                return False
            observe(state, view_params[0], outputs[i])
        return True

    scratch_spec = ArraySpec(state_dtype, per_env=False)
    return Kernel(convert_batch, scratch_spec, view.params, ArraySpec(np.float32, 2), view.observations)


def get_thread_count(max_threads: int, byte_count: int) -> int:
    """Return the number of threads to use for `byte_count` bytes of states and observations."""
    return max(min(max_threads, byte_count // MIN_BYTES_PER_THREAD, os.process_cpu_count() or 1), 1)


def make_threaded_stepper(step_batch: Callable[..., bool], thread_count: int, action_count: int) -> Callable[..., bool]:
    """Wrap the kernel of `compile_batch_step` so that each thread steps one shard of the environments."""

    def step_in_threads(
        states: np.ndarray,
        pending_settings: np.ndarray,
        view_params: np.ndarray,
        time_limit: int,
        actions: np.ndarray,
        *outputs: np.ndarray,
    ) -> bool:
        if actions.view(np.uint64).max() >= action_count:  # checked here, before any thread has stepped its shard
            return False
        shard_size = math.ceil(len(states) / thread_count)

        def step_shard(offset: int) -> None:
            shard = slice(offset, offset + shard_size)
            settings = pending_settings[shard] if len(pending_settings) > 1 else pending_settings
            shard_outputs = [output[shard] for output in outputs]
            step_batch(states[shard], settings, view_params, time_limit, actions[shard], *shard_outputs)

        pool = _get_thread_pool(thread_count - 1, os.getpid())
        futures = [pool.submit(step_shard, offset) for offset in range(shard_size, len(states), shard_size)]
        step_shard(0)
        for future in futures:
            future.result()
        return True

    return step_in_threads


@cache
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return a shared pool. `process_id` is part of the cache key because threads do not survive a fork."""
    return ThreadPoolExecutor(thread_count)
