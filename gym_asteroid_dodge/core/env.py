"""The base class of single environments, and the mixin that it shares with vector environments."""

import copy
import secrets
from collections.abc import Callable
from functools import cache, cached_property, wraps
from inspect import Parameter, signature, unwrap
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded

from gym_asteroid_dodge.core.checks import check_choice, to_builtin
from gym_asteroid_dodge.core.engine import DropCachesMixin, Engine, restore_state, save_state
from gym_asteroid_dodge.core.game import Game, Task, make_task
from gym_asteroid_dodge.core.rng import SEED_RANGE, make_consecutive_seeds
from gym_asteroid_dodge.core.settings import UNSTARTED, Settings, tuple_to_list
from gym_asteroid_dodge.core.specs import SpecCopies
from gym_asteroid_dodge.core.views import Move, RenderOverlay, View, make_overlay
from gym_asteroid_dodge.registration import IDS

if TYPE_CHECKING:
    from pygame import Surface

    from gym_asteroid_dodge.core.rendering import Window

VECTOR_ARGUMENTS = ("num_envs", "max_episode_steps", "autoreset_mode", "num_threads", "copy", "settings_per_env")
_KEY_LEFT, _KEY_RIGHT = 0x40000050, 0x4000004F  # SDL key codes, copied here to avoid importing pygame


def extend_signature[Class: type](*sources: Callable[..., Any]) -> Callable[[Class], Class]:
    """Return a class decorator that replaces `**kwargs` in the signature with the optional parameters of `sources`.

    `help` and `inspect.signature` then list every setting, and no class has to repeat the defaults.
    """

    def decorate(cls: Any) -> Any:
        original_init = unwrap(cls.__init__)
        original_signature = signature(original_init)
        parameters = {
            name: parameter
            for name, parameter in original_signature.parameters.items()
            if parameter.kind != Parameter.VAR_KEYWORD
        }
        for source in sources:
            for name, parameter in signature(source).parameters.items():
                if parameter.default is not Parameter.empty and name not in getattr(source, "unused", ()):
                    parameters.setdefault(name, parameter.replace(kind=Parameter.KEYWORD_ONLY))

        @wraps(original_init)  # a new function, because the original may be inherited
        def init(*args: Any, **kwargs: Any) -> None:
            original_init(*args, **kwargs)

        init.__signature__ = original_signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
        cls.__init__ = init
        return cls

    return decorate


class EnvMixin(DropCachesMixin):
    """Seeding, view lookup and the render window. It must precede `gym.Env` or `VectorEnv` in the base classes."""

    engine: Engine
    initial_spec: EnvSpec | None = None  # as `gym.make` or `gym.make_vec` assigned it
    _is_seeded = False  # as in Gymnasium, the default seed is generated lazily, so that copies and forks differ

    @property
    def started(self) -> bool:
        """Whether the first episode has started."""
        raise NotImplementedError

    def require_reset(self) -> None:
        if not self.started:
            raise ResetNeeded("the environment has no episode yet; call reset() first")

    def check_attribute_name(self, name: str) -> None:
        """Raise `ValueError` if `name` is a constructor argument whose assignment would have no effect."""
        task = self.engine.task
        if name in VECTOR_ARGUMENTS:
            raise ValueError(f"{name} is fixed at construction and cannot change; make a new environment")
        if name not in task.arguments and name in _list_all_arguments(task.game):
            setting_names = ", ".join(task.settings.get_names())
            raise ValueError(f"{name} is not a setting of this environment; expected one of {setting_names}")

    def get_view(self, name: str | None = None, **params: Any) -> View:
        """Return the result of `Task.make_view`, and keep it, so that its kernel is looked up only once."""
        if name is None and not params:
            return self.engine.task.view
        key = repr((name, params))
        if key not in self._view_cache:
            self._view_cache[key] = self.engine.task.make_view(name, **params)
        return self._view_cache[key]

    @property
    def np_random(self) -> np.random.Generator:
        self._ensure_seeded()
        return super().np_random  # type: ignore[misc]

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        """Reseed the environments from `generator`, which thereby determines all future random events."""
        self._seed_envs(generator.integers(SEED_RANGE, size=len(self.engine), dtype=np.uint64))
        self._invalidate_seed(generator)

    @property
    def np_random_seed(self) -> int:
        """The seed with which `reset` reproduces the same episodes, or -1 if there is none."""
        self._ensure_seeded()
        return super().np_random_seed  # type: ignore[misc]

    def _before_reset(self, reset_mask: Any) -> None:
        """Clear state that would carry over to the next episode. `reset` calls this hook, and autoreset does not."""

    def _invalidate_seed(self, generator: np.random.Generator | None = None) -> None:
        """Set `np_random_seed` to -1, which in Gymnasium means that no single seed reproduces the episodes."""
        super(EnvMixin, type(self)).np_random.__set__(self, generator or self.np_random)  # type: ignore[misc]

    def _ensure_seeded(self) -> None:
        if not self._is_seeded:
            self._seed_consecutively(secrets.randbits(63))

    def _seed_consecutively(self, seed: int, mask: Any = slice(None)) -> None:
        """Seed `np_random` with `seed`, and each environment `i` in `mask` with `seed + i`."""
        self._seed_envs(make_consecutive_seeds(seed, len(self.engine))[mask], mask)
        self._seed_generator(int(seed))

    def _seed_generator(self, seed: int) -> None:
        super().reset(seed=seed)  # type: ignore[misc]
        self._is_seeded = True

    def _seed_envs(self, seeds: np.ndarray, mask: Any = slice(None)) -> None:
        self.engine.seed(seeds, mask)
        self._is_seeded = True

    @cached_property
    def _view_cache(self) -> dict[str, View]:
        return {}

    @cached_property
    def _window(self) -> Window:
        from gym_asteroid_dodge.core.rendering import Window

        return Window(self.initial_spec.id if self.initial_spec else type(self).__name__)

    def _close_window(self) -> None:
        if window := vars(self).pop("_window", None):
            window.close()


@cache
def _list_all_arguments(game: Game) -> set[str]:
    """Return the names of the arguments that any ID of `game` accepts."""
    return {name for env_id in game.ids if env_id in IDS for name in make_task(env_id).arguments}


class GameEnv(EnvMixin, gym.Env):
    """The base class of the package's single environments. Create one with `gym.make`.

    Each setting is also an attribute. An assigned value takes effect at the next reset.

    Args:
        game: The environment definition.
        render_mode: One of `metadata["render_modes"]`.
        **arguments: The settings, a view name as `task`, and that view's options.

    Examples:
        >>> import gymnasium as gym
        >>> env = gym.make("gym_asteroid_dodge:AsteroidDodge-v0")
        >>> _ = env.set_wrapper_attr("spawn_interval", 2)
        >>> env.unwrapped.spawn_interval
        2
    """

    _spec: EnvSpec | None = None

    def __init__(self, game: Game, render_mode: str | None = None, **arguments: Any) -> None:
        self._initialize(game.make_task(**arguments), game.metadata, render_mode)

    def _initialize(self, task: Task, metadata: dict[str, Any], render_mode: str | None) -> None:
        self.metadata = metadata
        self.render_mode = check_choice("render_mode", render_mode, [None, *metadata["render_modes"]])
        self.action_space = gym.spaces.Discrete(task.action_count)
        self.observation_space = task.view.space
        self.overlay_view: View | None = task.view  # supplies the `RenderOverlay`
        self._info_key = task.game.info
        self._needs_postprocessing = task.view.parts is not None or render_mode == "human"
        self.engine = Engine(task)
        vars(self).update(task.fixed_arguments, **vars(task.settings))

    def __setattr__(self, name: str, value: Any) -> None:
        task = self.engine.task if hasattr(self, "engine") else None
        if task and name in task.fixed_arguments:
            raise ValueError(f"{name} is fixed at construction and cannot change; make a new environment")
        if task and name in task.settings.get_names():
            self.engine.set_pending_setting(name, [value], [0])
            self.sync_settings()
        else:
            if task and not name.startswith("_"):
                self.check_attribute_name(name)
            super().__setattr__(name, value)

    def sync_settings(self) -> None:
        """Copy the engine's pending settings to the attributes and the specs."""
        vars(self).update(vars(self.engine.get_pending_settings(0)))
        self._update_specs()

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        self.check_attribute_name(name)
        return super().set_wrapper_attr(name, value, force=force)

    @property
    def spec(self) -> EnvSpec | None:
        """The spec that rebuilds this environment with its current settings."""
        self._update_specs()
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self.initial_spec, self.spec_copies = spec, SpecCopies()
        self._spec = spec and self.spec_copies.track(vars(spec) | {"kwargs": to_builtin(spec.kwargs)})

    @property
    def initial_settings(self) -> Settings:
        """The settings at construction."""
        return self.engine.task.settings

    def get_unwrapped_spec(self) -> EnvSpec | None:
        """Return `spec` under a name that wrappers do not shadow with their deep copies."""
        return self.spec

    def get_current_arguments(self) -> dict[str, Any]:
        """Return the constructor arguments that can change, with their values for the next episode."""
        settings = self.engine.get_pending_settings(0)
        return {name: getattr(settings, name) for name in settings.get_names()}

    def _update_specs(self) -> None:
        """Write the arguments that have changed to the spec and its tracked copies."""
        if self._spec is None:
            return
        task, keywords = self.engine.task, set(self._spec.kwargs)
        recorded = task.fixed_arguments | vars(task.settings) | self._spec.kwargs
        current = self.get_current_arguments()
        changes = {name: value for name, value in current.items() if _is_changed(value, recorded[name])}
        if not changes:
            return
        for spec in self.spec_copies:
            if spec.kwargs.keys() == keywords:  # other copies, such as `make_vec`'s, describe another environment
                spec.kwargs = spec.kwargs | changes

    @property
    def started(self) -> bool:
        return self.engine.states["status"][0] != UNSTARTED

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._seed_consecutively(seed)
        self._ensure_seeded()
        self._before_reset(True)
        view = self.engine.task.view
        observations = np.empty((1, *view.box.shape), view.box.dtype)
        self.engine.reset(np.array([True]), observations)
        if self.render_mode == "human":
            self.render()
        return view.split(observations[0]), self._get_info(observations[0])

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated = self._step_fn(action)
        info = self._get_info(observation) if self._info_key else {}  # the check is faster than the call
        if self._needs_postprocessing:
            observation = self.engine.task.view.split(observation)
            if self.render_mode == "human":
                self._animate_step()
        return observation, reward, terminated, False, info

    def observe(self, name: str | None = None, **options: Any) -> Any:
        """Return an observation of the current state from any view (observation function), without side effects.

        Args:
            name: The view name, such as "landing" or "pixels". Defaults to the environment's view.
            **options: The view's options, such as `landing_steps`.

        Examples:
            >>> import gymnasium as gym
            >>> env = gym.make("gym_asteroid_dodge:AsteroidDodge-v0").unwrapped
            >>> _ = env.reset(seed=0)
            >>> env.observe("pixels").shape
            (36, 36, 1)
        """
        view = self.get_view(name, **options)
        self.require_reset()
        return view.split(self.engine.observe(view)[0])

    def get_state(self) -> dict[str, Any]:
        """Return the complete state, including the RNG state, as a JSON-serializable dictionary.

        Examples:
            >>> import gymnasium as gym
            >>> env = gym.make("gym_asteroid_dodge:AsteroidDodge-v0").unwrapped
            >>> _ = env.reset(seed=0)
            >>> env.get_state()["paddle"]
            14
        """
        self.require_reset()
        return save_state(self.engine)

    def set_state(self, state: dict[str, Any], seed: int | None = None) -> Any:
        """Restore a saved state, and return its observation.

        Args:
            state: A result of `get_state`, from an environment with the same settings.
            seed: If given, replaces the saved seed, which resamples all future random events.

        Examples:
            >>> import gymnasium as gym
            >>> env = gym.make("gym_asteroid_dodge:AsteroidDodge-v0").unwrapped
            >>> _ = env.reset(seed=0)
            >>> state, _ = env.get_state(), env.step(0)
            >>> observation = env.set_state(state)
            >>> env.get_state() == state
            True
        """
        previous_seed = self.engine.states["seed"].item()
        restore_state(self.engine, state, seed)
        if not self._is_seeded or self.engine.states["seed"].item() != previous_seed:
            self.sync_seed()
        return self.observe()

    def clone_with_engine(self, engine: Engine) -> GameEnv:
        """Return a shallow copy that runs on `engine`, which holds one sub-environment of a vector environment."""
        env = copy.copy(self)
        env.engine = engine
        env.sync_seed()
        env.sync_settings()
        return env

    def sync_seed(self) -> None:
        """Reseed `np_random` from the engine's seed, after a vector environment or `set_state` has changed it."""
        self._seed_generator(int(self.engine.states["seed"][0]))

    def draw(self, phase: float = 1.0, overlay: RenderOverlay | None = None) -> Surface:
        """Return the frame at the fraction `phase` of the last step. `overlay` defaults to that of `overlay_view`."""
        game = self.engine.task.game
        if game.draw is None:
            raise NotImplementedError(f"{game.default_id} cannot render frames, because its Game.draw is None")
        return game.draw(self.engine.states[0], phase, overlay or make_overlay(self.overlay_view, self.engine.observe))

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn("render() has no effect with render_mode=None; pass a render_mode to gym.make")
            return None
        self.require_reset()
        if self.render_mode == "human":
            return self._window.show(self.draw())
        if self.render_mode == "ansi" and (draw_text := self.engine.task.game.draw_text):
            return draw_text(self.engine.states[0], make_overlay(self.overlay_view, self.engine.observe))
        from gym_asteroid_dodge.core.rendering import surface_to_array

        return surface_to_array(self.draw())

    def close(self) -> None:
        self._close_window()

    def get_keys_to_action(self) -> dict[tuple[int, ...], int]:
        """Return the key bindings for `gymnasium.utils.play.play(env, noop=1)`: the arrow keys, and A and D."""
        keys = {_KEY_LEFT: Move.LEFT, ord("a"): Move.LEFT, _KEY_RIGHT: Move.RIGHT, ord("d"): Move.RIGHT}
        return {(key,): int(move) for key, move in keys.items()}

    def _get_info(self, observation: np.ndarray) -> dict[str, Any]:
        return {self._info_key: self._info_field.item()} if self._info_key else {}

    def _animate_step(self) -> None:
        self._window.animate(self.draw, self.metadata["render_fps"])

    @cached_property
    def _info_field(self) -> np.ndarray:
        return self.engine.states[str(self._info_key)]

    @cached_property
    def _step_fn(self) -> Callable[[Any], tuple[np.ndarray, float, bool]]:
        return self.engine.make_single_stepper()


def _is_changed(value: Any, recorded: Any) -> bool:
    """Return whether an argument differs from its `recorded` value, which JSON may have turned into a list."""
    return value is not recorded and tuple_to_list(value) != tuple_to_list(recorded)
