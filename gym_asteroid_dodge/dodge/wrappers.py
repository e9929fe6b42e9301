"""Wrappers for single Asteroid Dodge environments."""

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded

from gym_asteroid_dodge.core.checks import check_action
from gym_asteroid_dodge.core.kernels import RESET_NEEDED_MESSAGE
from gym_asteroid_dodge.core.settings import RUNNING, copy_records
from gym_asteroid_dodge.core.view_wrapper import ViewWrapper
from gym_asteroid_dodge.core.views import View
from gym_asteroid_dodge.dodge import managers
from gym_asteroid_dodge.dodge.game import GAME
from gym_asteroid_dodge.dodge.managers import OptionRunner, get_option_info
from gym_asteroid_dodge.dodge.subgoals import DEFAULT_INTERVAL, INTERVAL_FROM_SETTINGS, NO_RANDOM_SUBGOALS, NUM_LANES
from gym_asteroid_dodge.dodge.views import DEFAULT_LANDING_REACH, DEFAULT_LANDING_STEPS


class LandingObservation(ViewWrapper):
    """Observes where rocks will land around the paddle. This is the easiest observation to learn from.

    The paddle's position is followed by a row of flags for each future step, with 1 wherever the paddle would collide.

    Args:
        env: A single Asteroid Dodge environment.
        landing_steps: The number of future steps in the map.
        landing_reach: The number of positions on each side of the paddle.

    Examples:
        >>> import gymnasium as gym
        >>> from gym_asteroid_dodge.wrappers import LandingObservation
        >>> env = LandingObservation(gym.make("AsteroidDodge-v0"), landing_steps=4, landing_reach=2)
        >>> env.reset(seed=0)[0].shape
        (21,)
    """

    game, view_name = GAME, "landing"

    def __init__(
        self, env: gym.Env, landing_steps: int = DEFAULT_LANDING_STEPS, landing_reach: int = DEFAULT_LANDING_REACH
    ) -> None:
        super().__init__(env, landing_steps=landing_steps, landing_reach=landing_reach)


class _SubgoalObservation(ViewWrapper):
    """Observes the environment's subgoals or, given an `interval`, its own random subgoals of that duration."""

    game = GAME

    def __init__(self, env: gym.Env, interval: int | None = None) -> None:
        super().__init__(env, interval=interval)

    def set_subgoal(self, lanes: int, steps: int | None = None, where: bool | None = None) -> np.ndarray:
        """Set the target lane for `steps` steps, by default `interval`, and return the updated observation."""
        if steps is None and self._base_env.engine.task.settings.has_random_subgoals:  # type: ignore[attr-defined]
            steps = self._view.arguments["interval"]
        return self.observation(self.env.get_wrapper_attr("set_subgoal")(lanes, steps, where))

    def set_state(self, state: dict[str, Any], seed: int | None = None) -> np.ndarray:
        """Restore `state`. A new `seed` preserves the task's current subgoal or, if it has none, this wrapper's."""
        observation = super().set_state(state, seed)
        if seed is None or self._base_env.engine.task.view.subgoal:
            return observation
        super().set_state(state)
        assert self._view.subgoal is not None
        lane, _, remaining, duration = self._base_env.engine.observe(self._view.subgoal)[0].tolist()
        subgoal = {"target": lane, "deadline": state["t"] + remaining, "duration": duration}
        return super().set_state(self._base_env.get_state() | subgoal, seed)


class ReachObservation(_SubgoalObservation):
    """Observes the subgoal and the number of rocks near the paddle, but not their positions.

    Args:
        env: A single Asteroid Dodge environment.
        interval: The duration of this wrapper's random subgoals. By default, it observes the environment's subgoals.

    Examples:
        >>> import gymnasium as gym
        >>> from gym_asteroid_dodge.wrappers import ReachObservation
        >>> env = ReachObservation(gym.make("AsteroidDodge-v0"))
        >>> env.reset(seed=0)[0].shape
        (6,)
    """

    view_name = "reach"


class FullObservation(_SubgoalObservation):
    """Observes every rock, as `AsteroidDodge-v0` does, and then the subgoal.

    Args:
        env: A single Asteroid Dodge environment.
        interval: The duration of this wrapper's random subgoals. By default, it observes the environment's subgoals.

    Examples:
        >>> import gymnasium as gym
        >>> from gym_asteroid_dodge.wrappers import FullObservation
        >>> env = FullObservation(gym.make("AsteroidDodge-v0"))
        >>> env.reset(seed=0)[0].shape
        (69,)
    """

    view_name = "full"


class CompactObservation(_SubgoalObservation):
    """Observes the subgoal and the three lowest rocks, as the paper's best agent does.

    Args:
        env: A single Asteroid Dodge environment.
        interval: The duration of this wrapper's random subgoals. By default, it observes the environment's subgoals.

    Examples:
        >>> import gymnasium as gym
        >>> from gym_asteroid_dodge.wrappers import CompactObservation
        >>> env = CompactObservation(gym.make("AsteroidDodge-v0"))
        >>> _ = env.reset(seed=0)
        >>> env.set_subgoal(11, steps=8).shape
        (15,)
    """

    view_name = "compact"


class ManagerObservation(_SubgoalObservation):
    """Observes how safe each lane is, and which lanes are reachable. The actions still move the paddle.

    Args:
        env: A single Asteroid Dodge environment.
        interval: The duration of this wrapper's random subgoals. By default, it observes the environment's subgoals.

    Examples:
        >>> import gymnasium as gym
        >>> from gym_asteroid_dodge.wrappers import ManagerObservation
        >>> env = ManagerObservation(gym.make("AsteroidDodge-v0"))
        >>> env.reset(seed=0)[0].shape
        (42,)
    """

    view_name = "manager"


class Manager(ViewWrapper):
    """Converts `env` to a manager task: each action selects a lane, which a frozen worker then pursues as an option.

    Every worker action goes through `env.step`, so inner wrappers observe, limit and record environment steps.

    Args:
        env: A single Asteroid Dodge environment.
        worker: A stored agent's name or directory, or any object whose `predict` takes a batch. The default is the
            bundled worker for `worker_observation`.
        worker_observation: The name of the worker's observation function, or a function that transforms a batch of
            Full observations.
        interval: The duration of an option in environment steps.
        gamma: The discount factor for the rewards within an option.
        mask: Whether a lane that the paddle cannot reach safely is replaced by the nearest one that it can.

    Examples:
        >>> import gymnasium as gym
        >>> from gym_asteroid_dodge.wrappers import Manager
        >>> env = Manager(gym.make("AsteroidDodge-v0"), interval=8)
        >>> _ = env.reset(seed=0)
        >>> env.step(11)[-1]["steps"]
        8
    """

    game, view_name = GAME, "manager"

    def __init__(
        self,
        env: gym.Env,
        worker: Any = None,
        worker_observation: Any = "compact",
        interval: int = DEFAULT_INTERVAL,
        gamma: float = 1.0,
        mask: bool = True,
    ) -> None:
        if getattr(env, "action_space", None) == gym.spaces.Discrete(NUM_LANES):
            raise TypeError(f"env must not already have a manager, got {env}")
        super().__init__(
            env, worker=worker, worker_observation=worker_observation, interval=interval, gamma=gamma, mask=mask
        )
        self.action_space = gym.spaces.Discrete(NUM_LANES)
        self._last_step: list[Any] = [False, False, {}]  # the inner environment's terminated, truncated and info

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        self._last_step[:] = False, False, {}
        return observation, info | self._get_info(observation)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        lane = check_action(action, NUM_LANES)
        if any(self._last_step[:2]) or self._base_env.engine.states["status"].item() != RUNNING:
            raise ResetNeeded(RESET_NEEDED_MESSAGE)
        reward = self._option_runner.run(lane, self._worker).item()
        observation, (terminated, truncated, info) = self.observation(None), self._last_step
        return observation, reward, terminated, truncated, info | self._get_info(observation)

    def set_state(self, state: dict[str, Any], seed: int | None = None) -> np.ndarray:
        observation = super().set_state(state, seed)
        self._last_step[:] = False, False, {}
        return observation

    def action_masks(self) -> np.ndarray:
        """Return a boolean mask of the legal lanes, for sb3-contrib's MaskablePPO."""
        return self._get_info(self.observe())["action_mask"].astype(bool)

    def get_view(self, name: str, **params: Any) -> View:
        """Return the view `name` without random subgoals, so that an expired subgoal stays until the next option."""
        return _disable_random_subgoals(self.env.get_wrapper_attr("get_view")(name, **params))

    def _make_view(self, arguments: dict[str, Any]) -> View:
        """Return the manager's view, and prepare the task and the worker for `_apply_arguments`."""
        task = managers.make_task(GAME, **{name: value for name, value in arguments.items() if name != "worker"})
        self._pending_task_and_worker = task, managers.load_worker(task, arguments["worker"])
        return _disable_random_subgoals(task.view)

    def _apply_arguments(self) -> None:
        self._task, self._worker = self._pending_task_and_worker
        self._params = self._task.settings.to_record()
        self._base_env.overlay_view = replace(self._view, name=self._worker.view.name)
        vars(self).pop("_option_runner", None)

    def _get_info(self, observation: np.ndarray) -> dict[str, Any]:
        masks = managers.get_action_masks(self._task, observation[None], self._params)
        return get_option_info(self._base_env.engine, masks)

    def _step_inner_env(self, action: int) -> tuple[Any, bool]:
        _, reward, terminated, truncated, info = self.env.step(action)
        self._last_step[:] = terminated, truncated, info  # in place, because `ViewWrapper.__setattr__` is slow
        return reward, terminated or truncated

    @cached_property
    def _option_runner(self) -> OptionRunner:
        return OptionRunner(self._base_env.engine, copy_records(self._params), self._step_inner_env)


@lru_cache(maxsize=64)
def _disable_random_subgoals(view: View) -> View:
    uses_env_interval = view.options.get("interval") == INTERVAL_FROM_SETTINGS
    return replace(view, options=view.options | {"interval": NO_RANDOM_SUBGOALS}) if uses_env_interval else view
