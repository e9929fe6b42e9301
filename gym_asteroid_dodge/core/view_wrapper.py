"""The base class of the wrappers that replace a single environment's observation function."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from gymnasium.utils.env_checker import data_equivalence

from gym_asteroid_dodge.core.checks import to_builtin
from gym_asteroid_dodge.core.engine import DropCachesMixin
from gym_asteroid_dodge.core.env import GameEnv
from gym_asteroid_dodge.core.game import Game, get_view_defaults
from gym_asteroid_dodge.core.private import record_arguments, update_argument
from gym_asteroid_dodge.core.views import View


class ViewWrapper(DropCachesMixin, gym.ObservationWrapper, RecordConstructorArgs):
    """Replaces the observations of `env` with those of the view `view_name`, computed from the environment's state.

    Each argument is also an attribute. An assigned value takes effect at the next reset, and must not change a space.
    """

    game: Game | None = None  # if set, the only environment definition that the wrapper accepts
    view_name: str
    _arguments: dict[str, Any]
    _remaining_checks = 32  # initial observations to compare, to detect inner wrappers that modify them

    def __init__(self, env: gym.Env, **arguments: Any) -> None:
        self._base_env = self._find_base_env(env)
        arguments = to_builtin(arguments)
        record_arguments(self, arguments)
        gym.ObservationWrapper.__init__(self, env)
        # An argument of None defers to the environment's setting of that name, so it must not shadow that attribute.
        settings = self._base_env.engine.task.settings.get_names()
        own_arguments = {name: value for name, value in arguments.items() if value is not None or name not in settings}
        self._view = self._pending_view = self._make_view(own_arguments)
        self.observation_space = copy.deepcopy(self._view.space)
        vars(self).update(own_arguments, _arguments=own_arguments)
        self._apply_arguments()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_arguments", ()):
            view = self._make_view(self._arguments | {name: value})
            if view.space != self.observation_space:
                raise ValueError(f"{name}={value!r} would change the observation space; make a new wrapper")
            self._arguments[name], self._pending_view = value, view
            self._update_specs(name, to_builtin(value))
        super().__setattr__(name, value)

    @property
    def view_arguments(self) -> dict[str, Any]:
        """The arguments of the current view, except those that are None."""
        return {name: value for name, value in self._view.arguments.items() if value is not None}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        inner_observation, info = self.env.reset(seed=seed, options=options)
        if self._remaining_checks:
            self._check_inner_observation(inner_observation)
        if self._view is not self._pending_view:
            self._view = self._pending_view
            vars(self).pop("_observe_fn", None)
            self._apply_arguments()
        return self.observation(inner_observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        inner_observation, reward, terminated, truncated, info = self.env.step(action)
        if self._remaining_checks:
            self._check_inner_observation(inner_observation)
        return self._observe_fn()[0], reward, terminated, truncated, info

    def observation(self, observation: Any) -> np.ndarray:
        return self._observe_fn()[0]

    def observe(self, name: str | None = None, **options: Any) -> Any:
        """Return an observation of the current state from the view `name`, by default this wrapper's."""
        view = self._view
        if name not in (None, view.name):
            view = self.get_wrapper_attr("get_view")(name, **options)
        elif options:
            view = self.get_wrapper_attr("get_view")(view.name, **view.arguments | options)
        self._base_env.require_reset()
        return view.split(self._base_env.engine.observe(view)[0])

    def set_state(self, state: dict[str, Any], seed: int | None = None) -> np.ndarray:
        """Restore a saved state, and return this wrapper's observation of it."""
        return self.observation(self.env.get_wrapper_attr("set_state")(state, seed))

    def _update_specs(self, name: str, value: Any) -> None:
        """Record an argument's new value, also in the specs that this wrapper and outer wrappers have cached."""
        update_argument(self, name, value)
        if inner_spec := self.env.spec:
            index = len(inner_spec.additional_wrappers)
            for spec in self._base_env.spec_copies:
                for entry in spec.additional_wrappers[index : index + 1]:
                    if entry.name == self.class_name():
                        entry.kwargs = (entry.kwargs or {}) | {name: value}

    def _make_view(self, arguments: dict[str, Any]) -> View:
        defaults = get_view_defaults(self._base_env.engine.task.game.views[self.view_name])
        return self.env.get_wrapper_attr("get_view")(self.view_name, **defaults | arguments)

    def _apply_arguments(self) -> None:
        """Put the current arguments into effect: at construction, and at the first reset after an assignment."""
        if self._view.subgoal:
            self._base_env.overlay_view = self._view

    @cached_property
    def _observe_fn(self) -> Callable[[], np.ndarray]:
        return self._base_env.engine.make_observer(self._view)

    def _find_base_env(self, env: Any) -> GameEnv:
        """Return `env.unwrapped`. Reject inner wrappers that modify observations, since this wrapper discards those."""
        base_env = getattr(env, "unwrapped", None)
        game = base_env.engine.task.game if isinstance(base_env, GameEnv) else None
        if game is None or self.game not in (None, game) or self.view_name not in game.views:
            expected = f"such as {self.game.default_id}" if self.game else f"with a {self.view_name} view"
            raise TypeError(
                f"{type(self).__name__} expects env to be a single environment {expected}, got {env}; "
                f"for a vector environment, call observe({self.view_name!r})"
            )
        while isinstance(env, gym.Wrapper):
            is_transform = isinstance(env, (gym.ObservationWrapper, gym.wrappers.MaxAndSkipObservation))
            changes_space = env.observation_space != env.env.observation_space
            if not isinstance(env, ViewWrapper) and (is_transform or changes_space):
                raise self._make_order_error(type(env).__name__)
            env = env.env
        return cast(GameEnv, base_env)

    def _check_inner_observation(self, inner_observation: Any) -> None:
        self._remaining_checks -= 1
        if not data_equivalence(inner_observation, self.env.get_wrapper_attr("observe")(), exact=True):
            raise self._make_order_error()

    def _make_order_error(self, inner_name: str | None = None) -> ValueError:
        """Return the error for an inner wrapper that modifies observations. `inner_name` is its class, if known."""
        name = type(self).__name__
        subject = inner_name or "A wrapper that changes the observation"
        order = f"{inner_name}({name}(env))" if inner_name else f"{name} first"
        return ValueError(f"{subject} has no effect inside {name}, which observes the state directly; write {order}")
