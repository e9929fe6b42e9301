"""The base class of vector environments, and conversions of their `info` dictionaries."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv

from gym_asteroid_dodge.core.checks import check_bool, check_int, check_keywords, check_mask, to_builtin
from gym_asteroid_dodge.core.engine import StepOutputs
from gym_asteroid_dodge.core.env import VECTOR_ARGUMENTS, EnvMixin, GameEnv
from gym_asteroid_dodge.core.kernels import NO_TIME_LIMIT
from gym_asteroid_dodge.core.private import batch_space
from gym_asteroid_dodge.core.rng import MAX_NUM_ENVS, fold_seed
from gym_asteroid_dodge.core.settings import RUNNING

Info = dict[str, Any]

MAX_OBSERVATION_BYTES = 2**30  # per step, over all sub-environments
MAX_THREADS = 256
MAX_RENDERED_ENVS = 16  # in the window of render_mode="human"


def add_info_masks(info: Info, mask: np.ndarray) -> Info:
    """Return `info` in Gymnasium's vector format: each `key` has a copy of `mask` as `_key`, and is 0 outside it."""
    (indices,) = mask.nonzero()
    masked_info = {}
    for key, values in info.items():
        masked_info[key] = np.zeros(values.shape, values.dtype)
        masked_info[key][indices] = values[indices]
        masked_info[f"_{key}"] = mask.copy()
    return masked_info


def fill_env_infos(infos: list[Info], info: Info) -> list[Info]:
    """Add the vector `info`, with or without masks, to `infos`, which has a dictionary per sub-environment."""
    for key, values in info.items():
        if key.startswith("_") and key[1:] in info:
            continue
        if isinstance(values, dict):
            values = fill_env_infos([{} for _ in infos], values)
        elif values.ndim == 1:
            values = values.tolist()
        mask = info.get(f"_{key}")
        if mask is None or mask.all():
            for env_info, value in zip(infos, values, strict=True):
                env_info[key] = value
        else:
            for index in mask.nonzero()[0].tolist():
                infos[index][key] = values[index]
    return infos


def get_env_info(info: Info, index: int) -> Info:
    """Return the entries of the vector `info` that belong to sub-environment `index`."""
    return {
        key: get_env_info(values, index) if isinstance(values, dict) else values[index]
        for key, values in info.items()
        if not key.startswith("_") and (f"_{key}" not in info or info[f"_{key}"][index])
    }


class GameBatch(EnvMixin, VectorEnv):
    """The base class of the package's vector environments. Create one with `gym.make_vec`.

    One compiled loop steps all sub-environments, with exactly the results of `SyncVectorEnv`.

    Args:
        make_env: The single environment's class, which the ID supplies.
        num_envs: The number of sub-environments.
        max_episode_steps: The episode length at which to truncate. The ID supplies its default.
        autoreset_mode: When a finished sub-environment is reset: "NextStep", "SameStep" or "Disabled".
        num_threads: The maximum number of threads per step. A second one is used only with many thousands of
            sub-environments.
        copy: If False, every step overwrites and returns the same arrays, which is faster.
        settings_per_env: Settings that differ between sub-environments, each as a list of values, as for `set_attr`.
        **env_kwargs: The single environment's arguments.

    Examples:
        >>> import gymnasium as gym
        >>> envs = gym.make_vec("gym_asteroid_dodge:AsteroidDodge-v0", 3)
        >>> observations, info = envs.reset(seed=0)
        >>> observations, rewards, terminated, truncated, info = envs.step([0, 1, 2])
        >>> rewards
        array([0.01, 0.01, 0.01])
    """

    def __init__(
        self,
        make_env: Callable[..., GameEnv],
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        num_threads: int = 1,
        copy: bool = True,
        settings_per_env: dict[str, Sequence[Any]] | None = None,
        **env_kwargs: Any,
    ) -> None:
        self.prototype = make_env(**env_kwargs)  # the template of the sub-environments, which is never stepped
        self.task = self.prototype.engine.task
        self.num_envs = check_int("num_envs", num_envs, 1, _get_max_num_envs(self.task.view.box))
        self.num_threads = check_int("num_threads", num_threads, 1, MAX_THREADS)
        self.copy = check_bool("copy", copy)
        self.time_limit = NO_TIME_LIMIT
        if max_episode_steps not in (None, -1):  # -1 disables the limit, as in gym.make
            self.time_limit = check_int("max_episode_steps", max_episode_steps, 1, NO_TIME_LIMIT)
        modes = [mode.value for mode in AutoresetMode]
        if autoreset_mode not in (*AutoresetMode, *modes):
            raise ValueError(f"autoreset_mode must be an AutoresetMode or one of {modes}, got {autoreset_mode!r}")
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**self.prototype.metadata, "autoreset_mode": self.autoreset_mode}
        self.render_mode = self.prototype.render_mode
        self.single_observation_space = self.prototype.observation_space
        self.single_action_space = self.prototype.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = spaces.MultiDiscrete(np.full(self.num_envs, self.task.action_count))
        self.engine = self.prototype.engine.with_new_envs(self.num_envs)
        self._sub_envs: dict[int, GameEnv] = {}  # created by `get_sub_env`, and kept for their custom attributes
        self._started = False
        self._autoreset_disabled = self.autoreset_mode is AutoresetMode.DISABLED
        self._autoreset_same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        self._needs_postprocessing = self.task.view.parts is not None or self.render_mode == "human"
        check_keywords(settings_per_env or {}, self.task.settings.get_names())
        for name, values in (settings_per_env or {}).items():
            self.set_attr(name, values)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(self, "engine") and name in self.task.arguments:
            raise AttributeError(f"{name} is a sub-environment attribute; change it with set_attr({name!r}, ...)")
        if hasattr(self, "engine") and name in VECTOR_ARGUMENTS:
            self.check_attribute_name(name)
        super().__setattr__(name, value)

    @property
    def spec(self) -> EnvSpec | None:
        """The spec from which `gym.make_vec` rebuilds this vector environment with its current settings."""
        if self.initial_spec is None:
            return None
        kwargs = to_builtin(self.initial_spec.kwargs) | {"settings_per_env": {}}
        initial = self.task.fixed_arguments | vars(self.task.settings)
        varying_names = self.engine.list_varying_settings()
        current = self.prototype.get_current_arguments() | vars(self.engine.get_pending_settings(0))
        for name, value in current.items():
            if name in varying_names:
                kwargs["settings_per_env"][name] = self.read_attr(name)
            elif value != initial[name]:
                kwargs[name] = value
        if not kwargs["settings_per_env"]:
            del kwargs["settings_per_env"]
        return replace(self.initial_spec, kwargs=kwargs)

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self.initial_spec = spec

    @property
    def started(self) -> bool:
        return self._started

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        """Reset the sub-environments, and return the observations and `info`.

        Args:
            seed: Sub-environment `i` gets `seed + i`, or `seed[i]` if `seed` is a list.
            options: `{"reset_mask": mask}` resets only the sub-environments where `mask` is True.

        Examples:
            >>> import gymnasium as gym
            >>> envs = gym.make_vec("gym_asteroid_dodge:AsteroidDodge-v0", 3)
            >>> envs.reset(seed=[5, 5, 7])[0].shape
            (3, 65)
        """
        reset_mask = np.ones(self.num_envs, bool)
        if options and "reset_mask" in options:
            reset_mask = check_mask("reset_mask", options["reset_mask"], self.num_envs)
        resets_all = reset_mask.all()
        if not resets_all:
            self.require_reset()
        seed = to_builtin(seed)
        if isinstance(seed, Sequence):
            self._seed_from_list(seed, reset_mask)
        elif seed is not None:
            self._seed_consecutively(seed, reset_mask)
        self._ensure_seeded()
        observations = self.engine.allocate_outputs()[0] if resets_all else self.engine.observe(self.task.view)
        self._before_reset(reset_mask)
        self.engine.reset(reset_mask, observations)
        (observations,) = self._to_output_buffers(observations)
        self._started = True
        if self.render_mode == "human":
            self.render()
        return self.task.view.split(observations), add_info_masks(self.get_info_arrays(observations), reset_mask)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        observations, rewards, terminated, truncated = self.step_arrays(actions)
        if self._autoreset_same_step:
            info = self._reset_finished_envs(terminated | truncated, observations)
        else:
            info = self._get_step_info(observations)
        if self._needs_postprocessing:
            observations = self.task.view.split(observations)
            if self.render_mode == "human":
                self.animate_step()
        return observations, rewards, terminated, truncated, info

    def step_arrays(self, actions: Any) -> StepOutputs:
        """Step without building `info` or `Dict` observations. A finished sub-environment is reset instead."""
        if self._autoreset_disabled or not self._started:
            self._require_running()
        return self._step_fn(actions)

    def get_info_arrays(self, observations: np.ndarray) -> Info:
        """Return the current `info` without masks, as a new array for each key."""
        return self._get_step_info(observations, with_mask=False)

    def observe(self, name: str | None = None, **options: Any) -> Any:
        """Return observations of the current states from any view (observation function), without side effects.

        Args:
            name: The view name, such as "landing" or "pixels". Defaults to the environment's view.
            **options: The view's options, such as `landing_steps`.

        Examples:
            >>> import gymnasium as gym
            >>> envs = gym.make_vec("gym_asteroid_dodge:AsteroidDodge-v0", 3)
            >>> _ = envs.reset(seed=0)
            >>> envs.observe("landing", landing_steps=4).shape
            (3, 37)
        """
        view = self.get_view(name, **options)
        self.require_reset()
        check_int(f"num_envs for the {view.name} view", self.num_envs, 1, _get_max_num_envs(view.box))
        return view.split(self.engine.observe(view))

    def get_sub_env(self, index: int) -> GameEnv:
        """Return a single environment that shares its state with sub-environment `index`."""
        (index,) = self._normalize_indices([index])
        if index not in self._sub_envs:
            self._ensure_seeded()
            self._sub_envs[index] = self.prototype.clone_with_engine(self.engine.share_env(index))
            self._sub_envs[index].spec = self._sub_env_spec
        return self._sub_envs[index]

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each sub-environment, or read an attribute, and return a tuple of the results.

        Args:
            name: The name of the method or attribute.
            *args: The method's positional arguments.
            **kwargs: The method's keyword arguments.

        Examples:
            >>> import gymnasium as gym
            >>> envs = gym.make_vec("gym_asteroid_dodge:AsteroidDodge-v0", 3)
            >>> _ = envs.reset(seed=0)
            >>> [state["paddle"] for state in envs.call("get_state")]
            [14, 14, 14]
        """
        return tuple(value(*args, **kwargs) if callable(value) else value for value in self.read_attr(name))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return a setting or an attribute of each sub-environment.

        Args:
            name: The name of the setting or attribute.

        Examples:
            >>> import gymnasium as gym
            >>> envs = gym.make_vec("gym_asteroid_dodge:AsteroidDodge-v0", 3)
            >>> envs.get_attr("paddle_width")
            (3, 3, 3)
        """
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set a custom attribute of each sub-environment, or a setting, which takes effect at its next reset.

        Args:
            name: The name of the setting or attribute.
            values: One value for all sub-environments, or a list of `num_envs` values.

        Examples:
            >>> import gymnasium as gym
            >>> envs = gym.make_vec("gym_asteroid_dodge:AsteroidDodge-v0", 3)
            >>> envs.set_attr("paddle_width", [3, 5, 7])
            >>> envs.get_attr("paddle_width")
            (3, 5, 7)
        """
        setting = getattr(self.task.settings, name) if name in self.task.settings.get_names() else None
        if isinstance(values, np.ndarray) and setting is not None:
            values = values.tolist()
        is_per_env = isinstance(values, (list, tuple))
        if is_per_env and isinstance(setting, tuple):  # a single value is a sequence too
            is_per_env = any(np.ndim(value) for value in values)
        if is_per_env and len(values) != self.num_envs:
            raise ValueError(f"{name} must be one value or num_envs={self.num_envs} values, got {len(values)}")
        self.write_attr(name, values if is_per_env else [values] * self.num_envs, range(self.num_envs))

    def read_attr(self, name: str, indices: Iterable[int] | None = None) -> list[Any]:
        """Return an attribute of the sub-environments `indices` (by default all), without calling methods."""
        indices = range(self.num_envs) if indices is None else self._normalize_indices(indices)
        if name in self.task.settings.get_names():
            return [getattr(self.engine.get_pending_settings(index), name) for index in indices]
        return [getattr(self.get_sub_env(index), name) for index in indices]

    def write_attr(self, name: str, values: Sequence[Any], indices: Iterable[int]) -> None:
        """Set a setting or an attribute of each sub-environment in `indices` to its entry in `values`."""
        indices = self._normalize_indices(indices)
        self.check_attribute_name(name)
        if name in self.task.settings.get_names():
            self.engine.set_pending_setting(name, values, indices)
            for index in self._sub_envs.keys() & set(indices):
                self._sub_envs[index].sync_settings()
        else:
            for index, value in zip(indices, values, strict=True):
                setattr(self.get_sub_env(index), name, value)

    def render(self) -> Any:
        if self.render_mode != "human":
            return self.call("render")
        self.require_reset()
        return self._window.show(self._draw_grid(1.0))

    def animate_step(self) -> None:
        """Animate the last step in the window."""
        self._window.animate(self._draw_grid, self.metadata["render_fps"])

    def close_extras(self, **kwargs: Any) -> None:
        self._close_window()
        for env in getattr(self, "_sub_envs", {}).values():  # Gymnasium also calls this if `__init__` raised
            env.close()

    def _reset_finished_envs(self, dones: np.ndarray, observations: np.ndarray) -> Info:
        """Apply same-step autoreset where `dones` is True, updating `observations`, and return the step's `info`."""
        (indices,) = dones.nonzero()
        if not len(indices):
            return self._get_step_info(observations)
        view, rows = self.task.view, observations.take(indices, axis=0)
        final_obs = np.empty(self.num_envs, object)
        final_obs[indices] = np.fromiter(rows if view.parts is None else map(view.split, rows), object, len(indices))
        final_info = add_info_masks(self.get_info_arrays(observations), dones)
        self.engine.reset(dones, observations)
        final = {"final_obs": final_obs, "final_info": final_info, "_final_obs": dones, "_final_info": dones.copy()}
        return self._get_step_info(observations) | final

    def _draw_grid(self, phase: float) -> Any:
        from gym_asteroid_dodge.core.rendering import tile_frames

        env_count = min(self.num_envs, MAX_RENDERED_ENVS)
        return tile_frames([self.get_sub_env(index).draw(phase) for index in range(env_count)])

    def _normalize_indices(self, indices: Iterable[int]) -> list[int]:
        """Return `indices` as non-negative integers. Raise `IndexError` if one is out of range."""
        indices = list(map(operator.index, indices))
        for index in indices:
            if not -self.num_envs <= index < self.num_envs:
                raise IndexError(f"sub-environment index {index} is out of range for num_envs={self.num_envs}")
        return [index % self.num_envs for index in indices]

    def _require_running(self) -> None:
        self.require_reset()
        if self._autoreset_disabled and (dones := self.engine.states["status"] != RUNNING).any():
            raise ResetNeeded(f"sub-environment {dones.argmax()} is done; call reset(options={{'reset_mask': mask}})")

    def _seed_from_list(self, seeds: Sequence[Any], reset_mask: np.ndarray) -> None:
        """Seed each sub-environment in `reset_mask` with its entry in `seeds`. An entry of None keeps its seed."""
        if len(seeds) != self.num_envs:
            raise ValueError(f"seed must be an integer or a list of num_envs={self.num_envs} seeds, got {len(seeds)}")
        folded_seeds = np.array([0 if seed is None else fold_seed(seed) for seed in seeds], np.uint64)
        mask = reset_mask & [seed is not None for seed in seeds]
        self._ensure_seeded()
        self._seed_envs(folded_seeds[mask], mask)
        if mask.any():
            self._invalidate_seed()

    def _seed_envs(self, seeds: np.ndarray, mask: Any = slice(None)) -> None:
        super()._seed_envs(seeds, mask)
        if self._sub_envs:
            for index in self._sub_envs.keys() & set(np.arange(self.num_envs)[mask].tolist()):
                self._sub_envs[index].sync_seed()

    def _to_output_buffers(self, *outputs: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return `outputs`, a prefix of `StepOutputs`. With `copy=False`, copy them to the reused buffers first."""
        if self._output_buffers is None:
            return outputs
        for buffer, output in zip(self._output_buffers, outputs, strict=False):
            buffer[...] = output
        return self._output_buffers[: len(outputs)]

    @property
    def _sub_env_spec(self) -> EnvSpec | None:
        """The spec of one sub-environment, as `gym.make` would have assigned it, with the time limit."""
        if (spec := self.initial_spec) is None:
            return None
        excluded = (*VECTOR_ARGUMENTS, "vectorization_mode")
        kwargs = {name: value for name, value in spec.kwargs.items() if name not in excluded}
        max_episode_steps = None if self.time_limit == NO_TIME_LIMIT else self.time_limit
        return replace(spec, kwargs=kwargs, max_episode_steps=max_episode_steps)

    @cached_property
    def _output_buffers(self) -> StepOutputs | None:
        return None if self.copy else self.engine.allocate_outputs()

    @cached_property
    def _get_step_info(self) -> Callable[..., Info]:
        """A function that returns the current `info`. A subclass overrides it together with `get_info_arrays`.

        It is a closure over preallocated arrays, because `add_info_masks` takes as long as a step of a few
        sub-environments.
        """
        key = self.task.game.info
        if key is None:
            return lambda observations, with_mask=True: {}
        values, mask = np.zeros(self.num_envs, np.int64), np.ones(self.num_envs, bool)
        read_values, mask_key, copy = self.engine.make_field_reader(key, values), f"_{key}", self.copy

        def get_info(observations: np.ndarray, with_mask: bool = True) -> Info:
            read_values()
            if not with_mask:
                return {key: values.copy()}
            return {key: values.copy(), mask_key: mask.copy()} if copy else {key: values, mask_key: mask}

        return get_info

    @cached_property
    def _step_fn(self) -> Callable[[Any], StepOutputs]:
        return self.engine.make_batch_stepper(self.time_limit, self.num_threads, self._output_buffers)


def _get_max_num_envs(observation_space: spaces.Box) -> int:
    return min(MAX_NUM_ENVS, MAX_OBSERVATION_BYTES // observation_space.low.nbytes)
