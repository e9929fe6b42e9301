"""The native vector environment as a Stable-Baselines3 `VecEnv`."""

import copy
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList, NormalizeObservation, NormalizeReward
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from gym_asteroid_dodge.core.batch import GameBatch, Info, fill_env_infos, get_env_info
from gym_asteroid_dodge.core.checks import check_int
from gym_asteroid_dodge.core.private import reset_returns
from gym_asteroid_dodge.core.rng import TEST_SEED_COUNT, get_training_seed
from gym_asteroid_dodge.registration import check_id
from gym_asteroid_dodge.sb3.private import is_called_by_algorithm

StepResult = tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]
VectorWrappers = Sequence[Callable[[VectorEnv], VectorEnv]]


class DirectStepper:
    """The fast path, for a vector environment with array observations and no wrappers."""

    def __init__(self, envs: GameBatch) -> None:
        self.envs = envs
        self.returns = np.zeros(envs.num_envs)  # of the current episodes

    def step(self, actions: Any) -> StepResult:
        envs = self.envs
        observations, rewards, terminated, truncated = envs.step_arrays(actions)
        if envs.render_mode == "human":
            envs.animate_step()
        self.returns += rewards
        return observations, rewards, terminated, truncated, envs.get_info_arrays(observations)

    def reset_done(self, dones: np.ndarray, observations: Any) -> tuple[Any, Info]:
        """Reset the sub-environments in `dones`, and return `observations` with their rows replaced, and the info."""
        self.envs.engine.reset(dones, observations)
        return observations, self.envs.get_info_arrays(observations)


class WrappedStepper:
    """The general path. It resets with a `reset_mask`, since Gymnasium's observation wrappers reject same-step mode."""

    def __init__(self, base_envs: GameBatch, wrappers: VectorWrappers) -> None:
        accumulator = ReturnAccumulator(base_envs)
        self.returns = accumulator.returns
        envs: VectorEnv = accumulator
        for wrap in wrappers:
            if isinstance(wrap, type) and not issubclass(wrap, VectorEnv):
                raise TypeError(f"wrappers must be Gymnasium vector wrappers, got {wrap.__name__}")
            envs = wrap(envs)  # type: ignore[call-arg]
            if isinstance(envs, DictInfoToList):
                raise TypeError("wrappers must not include DictInfoToList, because SB3's infos are already a list")
        self.envs = _adapt_to_masked_resets(envs)

    def step(self, actions: Any) -> StepResult:
        return self.envs.step(actions)

    def reset_done(self, dones: np.ndarray, observations: Any) -> tuple[Any, Info]:
        observations = _copy_observations(observations)  # a wrapper may reuse its arrays
        reset_observations, info = self.envs.reset(options={"reset_mask": dones.copy()})
        for array, reset_array in zip(_list_arrays(observations), _list_arrays(reset_observations), strict=True):
            array[dones] = reset_array[dones]
        return observations, info


def _copy_rows(observations: Any, indices: np.ndarray) -> Any:
    """Return a sequence with a copy of the observation of each sub-environment in `indices`."""
    if not isinstance(observations, dict):
        return observations[indices]
    return [{key: array[index].copy() for key, array in observations.items()} for index in indices]


def _list_arrays(observations: Any) -> list[np.ndarray]:
    return list(observations.values()) if isinstance(observations, dict) else [observations]


def _copy_observations(observations: Any) -> Any:
    if isinstance(observations, dict):
        return {key: array.copy() for key, array in observations.items()}
    return observations.copy()


class ReturnAccumulator(VectorWrapper):
    """Sums the rewards of each sub-environment before any other wrapper changes them."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.returns = np.zeros(env.num_envs)

    def step(self, actions: Any) -> StepResult:
        result = self.env.step(actions)
        self.returns += result[1]
        return result


class MaskedResetAdapter(VectorWrapper):
    """Performs a masked reset for a normalizing wrapper, which would reject it or clear every return."""

    env: Any

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        wrapper = self.env
        if not options or "reset_mask" not in options:
            return wrapper.reset(seed=seed, options=options)
        reset_mask = options["reset_mask"]
        observations, info = wrapper.env.reset(seed=seed, options=options)
        if isinstance(wrapper, NormalizeReward):
            reset_returns(wrapper, reset_mask)
            return observations, info
        if is_updating := wrapper.update_running_mean:  # the other rows were counted in the last step
            wrapper.obs_rms.update(observations[reset_mask])
        wrapper.update_running_mean = False
        observations, wrapper.update_running_mean = wrapper.observations(observations), is_updating
        return observations, info


def _adapt_to_masked_resets(envs: VectorEnv) -> VectorEnv:
    if isinstance(envs, VectorWrapper):
        envs.env = _adapt_to_masked_resets(envs.env)
    return MaskedResetAdapter(envs) if isinstance(envs, (NormalizeObservation, NormalizeReward)) else envs


def make_sb3_env(
    env_id: str, num_envs: int = 1, seed: int | None = None, wrappers: VectorWrappers = (), **env_kwargs: Any
) -> NativeVecEnv:
    """Return a Stable-Baselines3 `VecEnv` with episode statistics that steps in one compiled loop.

    Args:
        env_id: An environment ID of this package.
        num_envs: The number of sub-environments.
        seed: Sub-environment `i` gets `seed + i`. Seeds below 1,000,000 are reserved for testing: when a model trains
            with such a seed, it is mapped to a block of training seeds.
        wrappers: Gymnasium vector wrappers, starting with the innermost. They do not affect the episode statistics.
        **env_kwargs: The environment's settings, as for `gym.make`.

    Examples:
        >>> from stable_baselines3 import PPO
        >>> from gym_asteroid_dodge.training import make_sb3_env
        >>> env = make_sb3_env("AsteroidDodgeLanding-v0", num_envs=16, seed=1_000_000)
        >>> model = PPO("MlpPolicy", env, n_steps=8).learn(128)
    """
    env = NativeVecEnv(env_id, num_envs, wrappers, **env_kwargs)
    if seed is not None:
        env.seed(seed)
    return env


class NativeVecEnv(VecEnv):
    """Adapts a `GameBatch` to SB3's `VecEnv` API, and reports episodes as `Monitor` does.

    If `results_writer` is given, it receives the episodes of all sub-environments.
    """

    def __init__(
        self,
        env_id: str,
        num_envs: int,
        wrappers: VectorWrappers = (),
        results_writer: ResultsWriter | None = None,
        **env_kwargs: Any,
    ) -> None:
        self.results_writer, self.env_id = results_writer, check_id(env_id)
        self._next_seed: int | None = None
        self._next_options: dict[str, Any] | None = None
        for name in ("autoreset_mode", "copy", "vectorization_mode"):
            if name in env_kwargs:
                raise ValueError(f"{name} cannot be set, because SB3's VecEnv API determines it")
        self.base_envs = cast(GameBatch, gym.make_vec(self.env_id, num_envs, **env_kwargs))
        is_direct = not wrappers and self.base_envs.task.view.parts is None
        self.stepper = DirectStepper(self.base_envs) if is_direct else WrappedStepper(self.base_envs, wrappers)
        envs = self.stepper.envs
        super().__init__(self.base_envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata = dict(self.base_envs.prototype.metadata)
        self._start_time = time.time()
        self._info_templates: list[Info] = [{"TimeLimit.truncated": False}] * self.num_envs

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Seed sub-environment `i` with `seed + i` at the next reset."""
        if seed is not None and (seed := check_int("seed", seed, 0)) < TEST_SEED_COUNT and is_called_by_algorithm():
            seed = get_training_seed(self.env_id, seed)
        seeds = super().seed(seed)
        self._next_seed = seeds[0]
        return seeds

    def set_options(self, options: list[dict[str, Any]] | dict[str, Any] | None = None) -> None:
        """Pass `options` to the next reset. A Gymnasium vector environment takes a single dictionary."""
        if isinstance(options, list):
            if len(options) != self.num_envs or not all(data_equivalence(item, options[0]) for item in options):
                raise ValueError(f"options must be one dictionary or {self.num_envs} equal ones, got {options}")
            options = options[0]
        self._next_options = copy.deepcopy(options) or None

    def reset(self) -> Any:
        if is_called_by_algorithm():
            first_seed = self.base_envs.np_random_seed if self._next_seed is None else self._next_seed
            if 0 <= first_seed < TEST_SEED_COUNT:
                self._next_seed = get_training_seed(self.env_id, first_seed)
        observations, info = self.stepper.envs.reset(seed=self._next_seed, options=self._next_options)
        self._next_seed, self._next_options, self.stepper.returns[:] = None, None, 0
        self.reset_infos = fill_env_infos([{} for _ in range(self.num_envs)], info)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[Info]]:
        observations, rewards, terminated, truncated, info = self.stepper.step(self._actions)
        infos = fill_env_infos(list(map(dict.copy, self._info_templates)), info)
        dones = terminated | truncated
        (done_indices,) = dones.nonzero()
        if len(done_indices):
            elapsed, returns = round(time.time() - self._start_time, 6), self.stepper.returns
            lengths, indices = self.base_envs.engine.states["steps"], done_indices.tolist()
            for index, terminal_observation in zip(indices, _copy_rows(observations, done_indices), strict=True):
                episode = {"r": round(returns.item(index), 6), "l": lengths.item(index), "t": elapsed}
                env_info = infos[index]
                env_info["TimeLimit.truncated"] = not terminated.item(index)
                env_info["terminal_observation"] = terminal_observation
                env_info["episode"] = episode
                returns[index] = 0
                if self.results_writer:
                    self.results_writer.logger.writerow(episode)
            observations, info = self.stepper.reset_done(dones, observations)
            if info:
                for index in indices:
                    self.reset_infos[index] = get_env_info(info, index)
        return observations, rewards.astype(np.float32), dones, infos

    def observe(self, name: str | None = None, **params: Any) -> Any:
        """Return the current observations without wrappers, from the observation function `name` or the default one."""
        return self.base_envs.observe(name, **params)

    def set_subgoal(self, lanes: Any, steps: Any = None, where: Any = None) -> Any:
        """Call `set_subgoal` on the base vector environment, and return its observations without wrappers."""
        return self.base_envs.set_subgoal(lanes, steps, where)  # type: ignore[attr-defined]

    def close(self) -> None:
        self.stepper.envs.close()
        if self.results_writer:
            self.results_writer.close()

    def render(self, mode: str | None = None) -> Any:
        return self.base_envs.render() if self.render_mode in ("human", "ansi") else super().render(mode)

    def get_images(self) -> Sequence[np.ndarray]:
        return self.base_envs.render()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "render_mode" and indices is None:  # `VecEnv.__init__` reads it for every sub-environment
            return [self.base_envs.render_mode] * self.num_envs
        if wrapper := self._find_wrapper_with(attr_name):
            return [getattr(wrapper, attr_name) for _ in self._resolve_indices(indices)]
        return self.base_envs.read_attr(attr_name, self._resolve_indices(indices))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute. A setting applies from the next episode, and a wrapper's attribute has only one value."""
        env_indices = self._resolve_indices(indices)
        if (wrapper := self._find_wrapper_with(attr_name)) is None:
            self.base_envs.write_attr(attr_name, [value] * len(env_indices), env_indices)
        elif len(env_indices) == self.num_envs:
            setattr(wrapper, attr_name, value)
        else:
            raise ValueError(
                f"indices must select all {self.num_envs} sub-environments, because {attr_name} is an attribute of "
                f"{type(wrapper).__name__}, got {indices}"
            )

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name == "action_masks" and indices is None:  # MaskablePPO calls it at every step
            return list(self.base_envs.action_masks())  # type: ignore[attr-defined]
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._resolve_indices(indices)]

    def _resolve_indices(self, indices: VecEnvIndices) -> list[int]:
        return list(range(self.num_envs) if indices is None else np.atleast_1d(indices))  # type: ignore[arg-type]

    def _find_wrapper_with(self, name: str) -> VectorEnv | None:
        """Return the outermost vector wrapper that has the instance attribute `name`, or None."""
        envs = self.stepper.envs
        while isinstance(envs, VectorWrapper):
            if name in vars(envs) and name != "env":
                return envs
            envs = envs.env
        return None


class CapReward(VecEnvWrapper):
    """A `VecEnv` wrapper that clips rewards from above. It does not affect the episode statistics.

    Args:
        venv: The `VecEnv` to wrap.
        max_reward: The upper bound. With 0, only negative rewards remain.

    Examples:
        >>> from gym_asteroid_dodge.training import CapReward, make_sb3_env
        >>> env = CapReward(make_sb3_env("AsteroidDodge-v0", 2))
        >>> _ = env.reset()
        >>> env.step([1, 1])[1].tolist()
        [0.0, 0.0]
    """

    def __init__(self, venv: VecEnv, max_reward: float = 0) -> None:
        super().__init__(venv)
        self.max_reward = max_reward

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, np.minimum(rewards, self.max_reward), dones, infos
