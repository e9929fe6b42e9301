"""The states of a task's environments, and the Python interface to the kernels that run them.

An `Engine` owns its states, and allocates or converts every other array that it passes to a kernel. It can therefore
skip the kernels' argument checks, which take longer than stepping one environment.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gym_asteroid_dodge.core import kernels
from gym_asteroid_dodge.core.checks import check_action, check_actions, check_bool, check_int, to_action_array
from gym_asteroid_dodge.core.compiling import ArraySpec
from gym_asteroid_dodge.core.game import Game, Task
from gym_asteroid_dodge.core.kernels import get_thread_count, make_threaded_stepper
from gym_asteroid_dodge.core.metering import count_steps, record_usage
from gym_asteroid_dodge.core.rng import SEED_RANGE, fold_seed
from gym_asteroid_dodge.core.settings import (
    ENDED,
    RUNNING,
    UNSTARTED,
    Settings,
    copy_records,
    decode_settings,
    make_record,
    view_as_bytes,
)
from gym_asteroid_dodge.core.views import View

STATE_FORMAT = 2
MAX_COUNTER = 2**53  # the largest step count or episode index in a saved state
_FLOAT32, _INT64, _BOOL = np.dtype(np.float32), np.dtype(np.int64), np.dtype(bool)

StepOutputs = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # observations, rewards, terminations, truncations


class CompiledView:
    """A view's parameters and signature, in the form that kernels take."""

    def __init__(self, view: View) -> None:
        if view.observe_subgoal:
            record_usage(uses_subgoals=True)
        self.params = make_record(view.options)
        self.shape, self.dtype = view.box.shape, view.box.dtype
        params_spec = ArraySpec(self.params.dtype, per_env=False)
        self.signature = kernels.ViewSignature(view.observe, params_spec, ArraySpec(self.dtype, len(self.shape) + 1))


class _ObserverCache(dict[View, Callable[[np.ndarray], np.ndarray]]):
    """Maps each view to a function from states to a new array of observations, compiled on first access."""

    def __init__(self, state_dtype: np.dtype) -> None:
        self._state_dtype = state_dtype

    def __missing__(self, view: View) -> Callable[[np.ndarray], np.ndarray]:
        compiled = CompiledView(view)
        shape, dtype, view_params, empty = compiled.shape, compiled.dtype, compiled.params, np.empty
        observe_batch = kernels.compile_observe(self._state_dtype, compiled.signature).unchecked

        def observe(states: np.ndarray) -> np.ndarray:
            observations = empty((len(states),) + shape, dtype)  # noqa: RUF005  # unpacking is slower
            observe_batch(states, view_params, observations)
            return observations

        self[view] = observe
        return observe


class _CompiledTask:
    """A task's kernels, compiled on first use and shared by the engines that derive from one `Engine(task)`."""

    def __init__(self, task: Task) -> None:
        self.task, self.state_dtype = task, task.state_dtype
        self.view = CompiledView(task.view)
        self.initial_settings = task.settings.to_record()
        self.observers = _ObserverCache(self.state_dtype)
        state = np.zeros(1, self.state_dtype)
        state["settings"] = self.initial_settings
        self._unstarted_state = bytearray(state.tobytes())

    def allocate_states(self, num_envs: int) -> np.ndarray:
        return np.ndarray(num_envs, self.state_dtype, self._unstarted_state * num_envs)

    @cached_property
    def reset(self) -> Callable[..., None]:
        return kernels.compile_reset(self.state_dtype, self.view.signature, self.task.reset_fn).unchecked

    @cached_property
    def decode(self) -> Callable[..., bool]:
        return kernels.compile_decode(self.state_dtype, self.task.reset_fn, self.task.game.read).unchecked

    @cached_property
    def convert(self) -> Callable[..., bool]:
        kernel = kernels.compile_convert(self.state_dtype, self.view.signature, self.task.reset_fn, self.task.game.read)
        return partial(kernel.unchecked, self.allocate_states(1), self.view.params)

    @cached_property
    def default_observation_shape(self) -> tuple[int, ...]:
        return self.task.game.make_view(self.task.game.default_view_name).box.shape


class Engine:
    """Environments of one task, stored as a structured array of states.

    `Engine(task)` holds one environment, and `with_new_envs` returns an engine of any size.
    """

    def __init__(self, task: Task) -> None:
        self.task, self._compiled = task, _CompiledTask(task)
        self._states = self._compiled.allocate_states(1)
        # The settings of future episodes: one row per environment, or a single row for all.
        self._pending_settings = self._compiled.initial_settings
        self._parent: tuple[Engine, int] | None = None  # the engine and index that `share_env` was called with

    def __getstate__(self) -> tuple[Any, ...]:
        return self.task, self._parent, None if self._parent else (self._states, self._pending_settings)

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        task, parent, arrays = pickled
        if parent:
            parent_engine, index = parent
            vars(self).update(vars(parent_engine.share_env(index)))
        else:  # copy the arrays, which may be read-only or memory-mapped from a file that other processes share
            states, pending_settings = arrays
            vars(self).update(vars(Engine(task).with_states(states)))
            self._pending_settings = np.array(pending_settings, task.state_dtype["settings"])

    def __len__(self) -> int:
        return len(self._states)

    @property
    def states(self) -> np.ndarray:
        return self._states

    def with_states(self, states: Any) -> Engine:
        """Return an engine of the same task that holds a copy of `states`."""
        if not isinstance(states, np.ndarray) or states.ndim != 1 or states.dtype != self._compiled.state_dtype:
            raise TypeError("states must be a 1-d array with the state dtype of this task")
        return self._wrap_states(copy_records(states))

    def with_new_envs(self, num_envs: int) -> Engine:
        """Return an engine of the same task with `num_envs` environments that have not been reset."""
        return self._wrap_states(self._compiled.allocate_states(num_envs))

    def copy_envs(self, indices: np.ndarray) -> Engine:
        """Return an engine that holds copies of the states at `indices`."""
        return self._wrap_states(self._states.take(indices))

    def share_env(self, index: int) -> Engine:
        """Return an engine whose only environment shares its memory with environment `index` of this one."""
        index = range(len(self))[index]  # checks the bounds and resolves a negative index
        engine = self._wrap_states(self._states[index : index + 1])
        engine._pending_settings = self._expand_pending_settings()[index : index + 1]
        engine._parent = self, index
        return engine

    def _wrap_states(self, states: np.ndarray) -> Engine:
        engine = object.__new__(Engine)
        engine.task, engine._compiled, engine._states = self.task, self._compiled, states
        engine._pending_settings, engine._parent = self._compiled.initial_settings, None
        return engine

    def seed(self, seeds: Any, indices: Any = slice(None)) -> None:
        """Seed the environments at `indices`, so that their next reset starts episode 0 of `seeds`."""
        self._states["seed"][indices] = seeds
        self._states["episode"][indices] = -1

    def get_settings(self, index: int) -> Settings:
        """Return the settings of the current episode of environment `index`."""
        return decode_settings(self.task.settings_class, self._states["settings"][index].tobytes())

    def get_pending_settings(self, index: int) -> Settings:
        """Return the settings of the future episodes of environment `index`."""
        record = self._pending_settings[min(index, len(self._pending_settings) - 1)]
        return decode_settings(self.task.settings_class, record.tobytes())

    def list_varying_settings(self) -> list[str]:
        """Return the names of the pending settings whose values differ between environments."""
        distinct_rows = set(view_as_bytes(self._pending_settings).tolist())
        variants = [decode_settings(self.task.settings_class, row) for row in distinct_rows]
        names = self.task.settings.get_names()
        return [name for name in names if len({getattr(settings, name) for settings in variants}) > 1]

    def set_pending_setting(self, name: str, values: Iterable[Any], indices: Sequence[int]) -> None:
        """Set `name` for the future episodes of the environments at `indices`. An invalid value changes nothing."""
        pending_settings = self._expand_pending_settings()
        row_cache: dict[tuple[bytes, str], bytes] = {}  # most environments have the same settings and the same value
        new_rows = []
        for old_row, value in zip(view_as_bytes(pending_settings)[indices].tolist(), values, strict=True):
            key = old_row, repr(value)
            if key not in row_cache:
                settings = decode_settings(self.task.settings_class, old_row)
                row_cache[key] = replace(settings, **{name: value}).to_record().tobytes()
            new_rows.append(row_cache[key])
        pending_settings[indices] = np.frombuffer(b"".join(new_rows), pending_settings.dtype)

    def _expand_pending_settings(self) -> np.ndarray:
        """Give each environment a row of pending settings that is safe to modify, and return those rows."""
        if len(self._pending_settings) != len(self) or self._pending_settings is self._compiled.initial_settings:
            self._pending_settings = self._pending_settings.repeat(len(self))
        return self._pending_settings

    def observe(self, view: View) -> np.ndarray:
        """Return a new array with the observation of each environment."""
        return self._compiled.observers[view](self._states)

    def make_observer(self, view: View) -> Callable[[], np.ndarray]:
        """Return a faster equivalent of `lambda: self.observe(view)`, for callers that observe at every step."""
        return partial(self._compiled.observers[view], self._states)

    def make_field_reader(self, name: str, values: np.ndarray) -> Callable[[], None]:
        """Return a function that copies the integer field `name` of each state into the int64 array `values`."""
        return kernels.compile_read_field(self._states.dtype, name).bind(self._states, values.view())

    def decode_observations(self, observations: np.ndarray, episode_starts: np.ndarray) -> bool:
        """Update the states from default `observations`, and return whether all of those are valid.

        `episode_starts` flags the environments that start a new episode, and may be empty.
        """
        observations = self._check_default_observations(observations)
        episode_starts = np.ascontiguousarray(episode_starts, _BOOL)
        if len(observations) != len(self._states) or episode_starts.ndim != 1:
            raise ValueError(
                f"expected {len(self)} observations and 1-d episode_starts, "
                f"got {len(observations)} and shape {episode_starts.shape}"
            )
        return self._compiled.decode(self._states, observations, episode_starts)

    def convert_observations(self, observations: np.ndarray) -> np.ndarray | None:
        """Convert default `observations` to those of the task's view. Return None if any of them is invalid."""
        observations, view = self._check_default_observations(observations), self._compiled.view
        converted = np.empty((len(observations),) + view.shape, view.dtype)  # noqa: RUF005
        return converted if self._compiled.convert(observations, converted) else None

    def _check_default_observations(self, observations: np.ndarray) -> np.ndarray:
        shape = self._compiled.default_observation_shape
        if observations.ndim != 2 or observations.shape[1:] != shape:
            raise ValueError(f"expected a batch of observations of shape {shape}, got shape {observations.shape}")
        return np.ascontiguousarray(observations, _FLOAT32)

    def allocate_outputs(self) -> StepOutputs:
        view, num_envs = self._compiled.view, len(self._states)
        observations = np.empty((num_envs, *view.shape), view.dtype)
        return observations, np.empty(num_envs), np.empty(num_envs, bool), np.empty(num_envs, bool)

    def reset(self, reset_mask: np.ndarray, observations: np.ndarray) -> None:
        """Start the next episode where `reset_mask` is True, and write those rows of `observations`."""
        view, num_envs = self._compiled.view, len(self._states)
        reset_mask = np.ascontiguousarray(reset_mask, _BOOL)
        if reset_mask.shape != (num_envs,):
            raise ValueError(f"reset_mask must have shape {(num_envs,)}, got {reset_mask.shape}")
        shape = (num_envs,) + view.shape  # noqa: RUF005
        if observations.shape != shape or observations.dtype != view.dtype or not observations.flags.carray:
            raise ValueError(
                f"observations must be a writable contiguous {view.dtype} array of shape {shape}, "
                f"got {observations.dtype} with shape {observations.shape}"
            )
        self._compiled.reset(self._states, self._pending_settings, view.params, reset_mask, observations)

    def make_single_stepper(self) -> Callable[[Any], tuple[np.ndarray, float, bool]]:
        """Return a function that steps the first environment and returns `(observation, reward, terminated)`."""
        view, states, action_count = self._compiled.view, self._states, self.task.action_count
        step_single = kernels.compile_single_step(states.dtype, view.signature, self.task.step_fn).unchecked
        view_params, shape, dtype, empty = view.params, view.shape, view.dtype, np.empty  # saves attribute lookups

        def step(action: Any) -> tuple[np.ndarray, float, bool]:
            if type(action) is not int or not 0 <= action < action_count:
                action = check_action(action, action_count)
            observation = empty(shape, dtype)
            reward, terminated = step_single(states, view_params, action, observation)
            return observation, reward, terminated

        return count_steps(step, states, self.task.settings_class)

    def make_batch_stepper(
        self, time_limit: int, max_threads: int, buffers: StepOutputs | None
    ) -> Callable[[Any], StepOutputs]:
        """Return a function that steps all environments with next-step autoreset, and truncates at `time_limit`.

        The function fills and returns `buffers`, or returns new arrays if `buffers` is None.
        """
        task, states, view = self.task, self._states, self._compiled.view
        num_envs, action_count, view_params = len(states), task.action_count, view.params
        thread_count = get_thread_count(max_threads, num_envs * (states.itemsize + task.view.box.low.nbytes))
        nogil = thread_count > 1
        kernel = kernels.compile_batch_step(
            states.dtype, view.signature, task.reset_fn, task.step_fn, action_count, nogil
        )
        step_batch = make_threaded_stepper(kernel.unchecked, thread_count, action_count) if nogil else kernel.unchecked
        if buffers:  # `bind` validates them
            kernel.bind(states, self._pending_settings, view_params, time_limit, np.zeros(num_envs, np.int64), *buffers)
        # NumPy views keep their shape and dtype even if a user changes those of `buffers` in place.
        aliases = buffers and tuple(buffer.view() for buffer in buffers)
        shape, dtype, ndarray, empty = (num_envs, *view.shape), view.dtype, np.ndarray, np.empty

        def step(actions: Any) -> StepOutputs:
            is_int64 = type(actions) is ndarray and actions.dtype is _INT64
            if is_int64 and actions.strides == (8,) and len(actions) == num_envs:
                action_array = actions
            else:
                action_array = to_action_array(actions, num_envs, action_count)
            outputs = aliases or (empty(shape, dtype), empty(num_envs), empty(num_envs, _BOOL), empty(num_envs, _BOOL))
            observations, rewards, terminated, truncated = outputs  # faster than passing `*outputs`
            settings = self._pending_settings
            if not step_batch(
                states, settings, view_params, time_limit, action_array, observations, rewards, terminated, truncated
            ):
                check_actions(actions, num_envs, action_count)  # raises
            return buffers or outputs  # type: ignore[return-value]

        return count_steps(step, states, task.settings_class)


def save_state(engine: Engine) -> dict[str, Any]:
    """Return the state of the first environment as JSON-serializable values."""
    game, state = engine.task.game, engine.states[0]
    if game.save is None:
        raise NotImplementedError(f"{game.default_id} does not define Game.save; use copy.deepcopy")
    return {
        "format": STATE_FORMAT,
        "settings": _get_saved_settings(game, engine.get_settings(0)),
        "seed": int(state["seed"]),
        "episode": int(state["episode"]),
        "steps": int(state["steps"]),
        "ended": bool(state["status"] == ENDED),
        **game.save(state),
    }


def restore_state(engine: Engine, saved: Any, seed: int | None) -> None:
    """Restore a result of `save_state`, and replace its seed if `seed` is given. An invalid state changes nothing."""
    game, states = engine.task.game, copy_records(engine.states)
    if game.restore is None:
        raise NotImplementedError(f"{game.default_id} does not define Game.restore; use copy.deepcopy")
    if not isinstance(saved, dict):
        raise TypeError(f"state must be a dictionary from get_state(), got {type(saved).__name__}")
    state, settings = states[0], engine.get_settings(0)
    try:
        if check_int("format", saved["format"], 1) > STATE_FORMAT:
            raise ValueError(
                f"format must be at most {STATE_FORMAT}, got {saved['format']}; upgrade gym-asteroid-dodge"
            )
        # A setting that is newer than the state had its default. One that the task ignores may have any value.
        saved_settings = _get_saved_settings(game, game.settings()) | saved["settings"]
        saved_settings |= {name: getattr(settings, name) for name in settings.unused}
        if saved_settings != _get_saved_settings(game, settings) or state["status"] == UNSTARTED:
            settings = engine.get_pending_settings(0)  # a curriculum may have changed them
            states["settings"] = settings.to_record()
        expected_settings = _get_saved_settings(game, settings)
        if saved_settings != expected_settings:
            raise ValueError(f"settings must match the environment's {expected_settings}, got {saved['settings']}")
        state["seed"] = check_int("seed", saved["seed"], 0, SEED_RANGE - 1)
        state["episode"] = check_int("episode", saved["episode"], -1, MAX_COUNTER)
        state["steps"] = check_int("steps", saved["steps"], 0, MAX_COUNTER)
        state["status"] = ENDED if check_bool("ended", saved["ended"]) else RUNNING
        game.restore(state, saved, settings)
    except KeyError as error:
        raise ValueError(f"cannot restore this state: missing key {error}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"cannot restore this state: {error}") from None
    if seed is not None:
        state["seed"] = fold_seed(seed)
    engine.states[:] = states


def _get_saved_settings(game: Game, settings: Settings) -> dict[str, Any]:
    """Return the settings that a saved state includes: those of `game`, except the render-only ones."""
    return {name: value for name, value in game.get_base_settings(settings).items() if name not in settings.render_only}


class DropCachesMixin:
    """Omits every `cached_property` from copies and pickles, which recompute it on first use."""

    def __getstate__(self) -> dict[str, Any]:
        cls = type(self)
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(cls, name, None), cached_property)
        }
