"""The gymnax environment interface. Only `action_space` and `observation_space` import gymnax."""

import dataclasses
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gym_asteroid_dodge.core.checks import check_int, to_builtin
from gym_asteroid_dodge.core.game import Task, make_task
from gym_asteroid_dodge.core.rng import fold_seed
from gym_asteroid_dodge.core.settings import ENDED
from gym_asteroid_dodge.core.views import View
from gym_asteroid_dodge.jax import operations
from gym_asteroid_dodge.jax.backend import call_operation
from gym_asteroid_dodge.jax.operations import Operation
from gym_asteroid_dodge.registration import IDS, check_id

_MAX_INT32 = 2**31 - 1


class _ReplaceMixin:
    def replace(self, **changes: Any) -> Self:
        """Return a copy with `changes`, as gymnax's dataclasses do."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EnvParams(_ReplaceMixin):
    max_steps_in_episode: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GameState(_ReplaceMixin):
    """The state of one environment, including its seed (gymnax's `EnvState`). All fields but `time` are opaque.

    Attributes:
        time: The number of steps in the current episode.
        words: The compiled state as 32-bit words, with a checksum that detects modifications and other settings.

    Examples:
        >>> import jax
        >>> from gym_asteroid_dodge.jax import make
        >>> env, params = make("AsteroidDodge-v0")
        >>> int(env.reset(jax.random.key(0), params)[1].time)
        0
    """

    time: jax.Array
    words: jax.Array


def make(env_id: str, **settings: Any) -> tuple[JaxGame, EnvParams]:
    """Return a gymnax environment and its default parameters.

    Args:
        env_id: Any ID that has no manager.
        **settings: As for `gym.make`. `max_episode_steps` becomes `params.max_steps_in_episode`.

    Examples:
        >>> import jax
        >>> from gym_asteroid_dodge.jax import make
        >>> env, params = make("AsteroidDodgeLanding-v0", paddle_width=5)
        >>> keys = jax.random.split(jax.random.key(0), 1024)
        >>> observations, states = jax.vmap(env.reset, (0, None))(keys, params)
        >>> observations.shape
        (1024, 73)
    """
    env = JaxGame(env_id, **settings)
    return env, env.default_params


class JaxGame:
    """The gymnax environment that `make` returns. Its methods run the compiled rules on the CPU.

    The `key` of `reset` sets the seed, which determines all later episodes. `step` ignores its `key`.

    Args:
        env_id: Any ID that has no manager.
        max_episode_steps: The length at which an episode is truncated. The default is the ID's time limit.
        **settings: As for `gym.make`.

    Examples:
        >>> import jax
        >>> from gym_asteroid_dodge.jax import make
        >>> env, params = make("AsteroidDodge-v0")
        >>> observation, state = env.reset(key := jax.random.key(0), params)
        >>> observation, state, reward, terminated, truncated, info = env.step(key, state, 2, params)
    """

    supports_transition_gradients = transition_gradients_enabled = False

    def __init__(self, env_id: str, max_episode_steps: int | None = None, **settings: Any) -> None:
        self.env_id = env_id = check_id(env_id)
        if IDS[env_id].worker:
            raise ValueError(
                f"env_id must not have a manager under JAX, got {env_id!r}; use set_subgoal on a worker ID"
            )
        self._task = make_task(env_id, settings)
        if max_episode_steps is None:
            max_episode_steps = IDS[env_id].step_limit or _MAX_INT32
        self._default_params = EnvParams(check_int("max_episode_steps", max_episode_steps, 1, _MAX_INT32))

    @partial(jax.jit, static_argnames="self")
    def reset(self, key: jax.Array, params: EnvParams | None = None) -> tuple[Any, GameState]:
        return self.reset_env(key, params or self._default_params)

    @partial(jax.jit, static_argnames="self")
    def step(self, key: Any, state: GameState, action: Any, params: EnvParams | None = None) -> tuple[Any, ...]:
        """Step the environment, and return `(observation, state, reward, terminated, truncated, info)`.

        An episode that ends is reset in the same step, and `info["final_observation"]` holds its last observation.
        An `action` outside the action space is clipped.
        """
        truncated = state.time + 1 >= (params or self._default_params).max_steps_in_episode
        observation, final_observation, words, reward, terminated, info = self._step(state, action, truncated, True)
        done, split = terminated | truncated, self._task.view.split
        # The kernel writes only the rows that are done. XLA removes this copy of the others unless it is used.
        final_observation = split(jnp.where(done, final_observation, observation))
        info |= {"terminated": terminated, "truncated": truncated, "final_observation": final_observation}
        state = GameState(jnp.where(done, 0, state.time + 1), words)
        return split(observation), state, reward, terminated, truncated, info

    @partial(jax.jit, static_argnames="self")
    def step_env(self, key: Any, state: GameState, action: Any, params: EnvParams) -> tuple[Any, ...]:
        """Step without a time limit or autoreset. A terminated environment does not change."""
        observation, _, words, reward, terminated, info = self._step(state, action, truncated=False, autoreset=False)
        return self._task.view.split(observation), GameState(state.time + 1, words), reward, terminated, info

    def reset_env(self, key: jax.Array, params: EnvParams) -> tuple[Any, GameState]:
        return self._reset(_sample_seed(key), False)

    def reset_to_seed(self, seed: Any) -> tuple[Any, GameState]:
        """Start the episode that Gymnasium's `reset(seed=seed)` starts, and return its observation and state.

        Args:
            seed: A non-negative integer, such as one of the test seeds. It can be traced.

        Examples:
            >>> from gym_asteroid_dodge.jax import make
            >>> observation, state = make("AsteroidDodge-v0")[0].reset_to_seed(0)
        """
        if not isinstance(seed, jax.core.Tracer):  # converting it to a JAX array would truncate it to 32 bits
            high, low = divmod(fold_seed(seed), 2**32)
            return self._reset(np.array([low, high], np.uint32), False)
        seed = _check_scalar_integer("seed", seed)
        high = seed >> 32 if seed.dtype.itemsize == 8 else jnp.zeros_like(seed)
        return self._reset(jnp.stack([seed, high]).astype(jnp.uint32), seed < 0)

    @partial(jax.jit, static_argnames="self")
    def reseed(self, state: GameState, key: jax.Array) -> GameState:
        """Return `state` with the seed that `reset(key)` sets, so that its random events differ from now on.

        Args:
            state: The state of one environment.
            key: A PRNG key. In a tree search, one key per rollout samples the future instead of revealing it.

        Examples:
            >>> import jax
            >>> from gym_asteroid_dodge.jax import make
            >>> env, params = make("AsteroidDodge-v0")
            >>> _, state = env.reset_to_seed(0)
            >>> states = jax.vmap(env.reseed, (None, 0))(state, jax.random.split(jax.random.key(0), 64))
        """
        (words,) = self._apply(operations.define_reseed, self._task.view, state.words, _sample_seed(key))
        return state.replace(words=words)

    def set_subgoal(self, state: GameState, lane: Any, steps: Any = None) -> tuple[Any, GameState]:
        """Set the worker's target lane, and return the updated observation and state.

        Args:
            state: The state of one environment.
            lane: The lane, from 0 on the left to 11 on the right. A traced value is clipped to that range.
            steps: The duration of the subgoal, which can be traced too. The default is the `interval` setting.

        Examples:
            >>> from gym_asteroid_dodge.jax import make
            >>> env, params = make("AsteroidDodgeCompactWorker-v0")
            >>> observation, state = env.set_subgoal(env.reset_to_seed(0)[1], 11, steps=8)
        """
        if (hierarchy := self._task.game.hierarchy) is None:
            raise ValueError(f"set_subgoal requires an environment with subgoals, got {self.env_id}")
        concrete_values = [1 if isinstance(value, jax.core.Tracer) else to_builtin(value) for value in (lane, steps)]
        duration = hierarchy.check_subgoal(self._task, *concrete_values)
        return self._set_subgoal(state, lane, duration if steps is None else steps)

    def observe(self, state: Any, name: Any = None, *gymnax_arguments: Any, **options: Any) -> Any:
        """Return an observation of `state` from any view (observation function).

        Args:
            state: The state of one environment.
            name: The view name, such as "manager" or "pixels". Defaults to the environment's view.
            *gymnax_arguments: gymnax's form of the call, `observe(key, state, action, params)`, works too.
            **options: The view's options, such as `landing_steps`.

        Examples:
            >>> from gym_asteroid_dodge.jax import make
            >>> env, params = make("AsteroidDodgeCompactWorker-v0")
            >>> env.observe(env.reset_to_seed(0)[1], "manager").shape
            (42,)
        """
        if isinstance(name, GameState):  # gymnax's form, in which the state comes second
            return self.get_obs(name)
        if name is None and options.keys() == {"key", "action", "params"}:  # the same with keyword arguments
            return self.get_obs(state)
        if gymnax_arguments:
            raise TypeError(f"observe takes a view's options as keyword arguments, got {gymnax_arguments}")
        return self._observe(state, name, tuple((key, _to_hashable(value)) for key, value in options.items()))

    def get_obs(self, state: GameState, params: Any = None, key: Any = None) -> Any:
        return self.observe(state)

    def is_terminated(self, state: GameState, params: EnvParams | None = None) -> jax.Array:
        """Return whether `state` is terminal. Only `step_env` returns such a state, because `step` resets it."""
        fields: Any = self._task.state_dtype.fields
        return self._check_words(state.words).view(jnp.uint8)[fields["status"][1]] == ENDED

    is_terminal = is_terminated

    def is_truncated(self, state: GameState, params: EnvParams) -> jax.Array:
        return state.time >= params.max_steps_in_episode

    def discount(self, state: GameState, params: EnvParams | None = None) -> jax.Array:
        return _to_discount(self.is_terminated(state))

    @property
    def name(self) -> str:
        return self.env_id

    @property
    def default_params(self) -> EnvParams:
        return self._default_params

    @property
    def num_actions(self) -> int:
        return self._task.action_count

    def action_space(self, params: EnvParams | None = None) -> Any:
        return _import_gymnax_spaces().Discrete(self.num_actions)

    def observation_space(self, params: EnvParams | None = None) -> Any:
        spaces, view = _import_gymnax_spaces(), self._task.view
        bounds = view.split(view.box.low), view.split(view.box.high)
        boxes = jax.tree.map(lambda low, high: spaces.Box(low, high, low.shape, low.dtype), *bounds)
        return spaces.Dict(boxes) if view.parts else boxes

    @partial(jax.jit, static_argnames="self")
    def _reset(self, seed: jax.Array, is_negative: jax.Array) -> tuple[Any, GameState]:
        # Adding 1 invalidates the checksum, which is how a traced value raises an error.
        words = operations.make_unstarted_words(self._task) + is_negative.astype(jnp.uint32)
        observation, words = self._apply(operations.define_reset, self._task.view, words, seed)
        return self._task.view.split(observation), GameState(jnp.zeros_like(words[0], jnp.int32), words)

    def _step(self, state: GameState, action: Any, truncated: Any, autoreset: bool) -> tuple[Any, ...]:
        inputs = _clip_integer("action", action, self.num_actions - 1), jnp.asarray(truncated, bool).reshape(())
        *observations, reward, terminated, info_value, words = self._apply(
            operations.define_step, self._task.view, state.words, *inputs, autoreset=autoreset
        )
        info = {"discount": _to_discount(terminated)}
        if self._task.game.info:
            info[self._task.game.info] = info_value
        return *observations, words, reward, terminated, info

    @partial(jax.jit, static_argnames="self")
    def _set_subgoal(self, state: GameState, lane: Any, steps: Any) -> tuple[Any, GameState]:
        inputs = _clip_integer("lane", lane, _MAX_INT32), _clip_integer("steps", steps, _MAX_INT32)
        observation, words = self._apply(operations.define_set_subgoal, self._task.view, state.words, *inputs)
        return self._task.view.split(observation), state.replace(words=words)

    @partial(jax.jit, static_argnames=("self", "name", "options"))
    def _observe(self, state: GameState, name: str | None, options: tuple[tuple[str, Any], ...]) -> Any:
        view = self._task.make_view(name, **dict(options))
        return view.split(self._apply(operations.define_observe, view, state.words)[0])

    def _apply(
        self, define: Callable[[Task, View], Operation], view: View, words: Any, *inputs: Any, autoreset: bool = False
    ) -> list[jax.Array]:
        constants = operations.make_constants(self._task, view, autoreset)
        return call_operation(define(self._task, view), constants, self._check_words(words), *inputs)

    def _check_words(self, words: Any) -> jax.Array:
        words, shape = jnp.asarray(words), (operations.get_stored_dtype(self._task.state_dtype).itemsize // 4,)
        if words.shape != shape or words.dtype != jnp.uint32:
            raise ValueError(
                f"state must belong to one {self.env_id} environment (use jax.vmap for a batch); "
                f"expected uint32 words of shape {shape}, got {words.dtype} of shape {words.shape}"
            )
        return words


class WithDone:
    """A wrapper for the legacy step API, whose `step` returns five values with `done = terminated | truncated`.

    Libraries such as rejax expect that API. Unlike gymnax's `LegacyStepAPIWrapper`, this wrapper can be copied, which
    rejax requires.

    Args:
        env: A gymnax environment.

    Examples:
        >>> import jax
        >>> from gym_asteroid_dodge.jax import WithDone, make
        >>> env, params = make("AsteroidDodge-v0")
        >>> observation, state = env.reset(key := jax.random.key(0), params)
        >>> observation, state, reward, done, info = WithDone(env).step(key, state, 1, params)
    """

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return WithDone, (self.env,)

    @partial(jax.jit, static_argnames="self")
    def step(self, key: Any, state: Any, action: Any, params: Any = None) -> tuple[Any, ...]:
        observation, state, reward, terminated, truncated, info = self.env.step(key, state, action, params)
        return observation, state, reward, terminated | truncated, info


def _import_gymnax_spaces() -> ModuleType:
    if find_spec("gymnax") is None:
        raise ModuleNotFoundError(
            "action_space and observation_space return gymnax's spaces, and gymnax is not installed; the jax extra "
            "includes it on Python 3.14. Without it, use env.num_actions and the shape of an observation"
        )
    from gymnax.environments import spaces

    return spaces


def _check_scalar_integer(name: str, value: Any) -> jax.Array:
    array = jnp.asarray(value)
    if array.shape or not jnp.issubdtype(array.dtype, jnp.integer):
        raise ValueError(f"{name} must be one integer, got {array.dtype} with shape {array.shape}")
    return array


def _clip_integer(name: str, value: Any, high: int) -> jax.Array:
    array = _check_scalar_integer(name, value)
    return jnp.clip(array, 0, min(high, jnp.iinfo(array.dtype).max)).astype(jnp.int32)


def _sample_seed(key: jax.Array) -> jax.Array:
    return jax.random.bits(key, (2,), jnp.uint32)


def _to_discount(terminated: jax.Array) -> jax.Array:
    return 1 - terminated.astype(jnp.float32)


def _to_hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
