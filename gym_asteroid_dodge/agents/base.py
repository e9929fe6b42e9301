"""The interface of all agents (`BaseAgent`), and the base class of the built-in ones (`Agent`)."""

import copy
import hashlib
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gym_asteroid_dodge.core.checks import check_int
from gym_asteroid_dodge.core.engine import DropCachesMixin, Engine
from gym_asteroid_dodge.core.game import Game, Task, make_task
from gym_asteroid_dodge.core.rng import SEED_RANGE
from gym_asteroid_dodge.core.views import RenderOverlay, View, make_overlay
from gym_asteroid_dodge.storage.runs import Run

State = tuple[np.ndarray, ...]  # the recurrent state; its last array is the fingerprint of the agent that returned it
OptionalRNG = np.random.Generator | None
MaskFn = Callable[[], Any] | None  # returns the action mask of each environment
NO_EPISODE_STARTS = np.zeros(0, bool)


class BaseAgent(ABC):
    """The interface that `evaluate` and the viewers use. The defaults suit an agent without subgoals or wrappers."""

    game: Game
    env_id: str
    env_kwargs: dict[str, Any]
    observation_space: Any  # None if unknown
    name = "agent"
    is_function = False  # a function may keep state between calls, so it runs one episode at a time
    wrapper_stack: Any = None  # the `WrapperStack` of an SB3 model
    run: Run | None = None  # the run that a trained agent was loaded from

    @property
    def params(self) -> dict[str, Any]:
        """The agent's non-default parameters, such as a manager's `interval`."""
        return {}

    @abstractmethod
    def act(
        self, observations: Any, state: Any, episode_starts: np.ndarray, active_mask: np.ndarray, get_masks: MaskFn
    ) -> tuple[Any, Any]:
        """Return deterministic actions for a batch and the next `state`. Actions outside `active_mask` are unused."""

    def supports_task(self, task: Task) -> bool:
        """Return False if the agent is known not to take the observations of `task`."""
        return True

    def adapt_to_task(self, task: Task) -> Self:
        """Return this agent for an environment with the settings of `task`."""
        return self

    def make_initial_state(self, seeds: np.ndarray) -> State | None:
        """Return a state in which the agent's randomness in each environment depends only on its entry of `seeds`."""
        return None

    def get_subgoals(self, state: Any) -> np.ndarray | None:
        """Return the subgoal of the last action in each environment, or None if the agent has no subgoals."""
        return None

    def get_overlay(self, state: Any) -> RenderOverlay | None:
        """Return the overlay that shows the subgoal in the first environment."""
        return None

    def compute_scores(self, observations: Any, get_masks: MaskFn) -> tuple[np.ndarray | None, bool]:
        """Return an external model's action values or logits, if it exposes them, and whether they are logits."""
        return None, False


class Agent(DropCachesMixin, BaseAgent):
    """A trained or scripted agent, as returned by `load_agent`. It takes its environment's default observations.

    It decodes the environment state from each observation, and computes its features, subgoals and action mask from it.

    Attributes:
        name: The name that it was loaded by.
        env_id: The environment whose observations `predict` takes.
        env_kwargs: That environment's settings, for `gym.make`.

    Examples:
        >>> import gymnasium as gym
        >>> from gym_asteroid_dodge import load_agent
        >>> agent = load_agent("flat", max_rocks=16)
        >>> env = gym.make(agent.env_id, **agent.env_kwargs)
    """

    def __init__(self, task: Task, seed: int | None = None, max_episode_steps: int | None = None) -> None:
        """`task` has the settings that the agent assumes, and the view that computes its features."""
        self.game, self.task = task.game, task
        self.has_image_observations = task.view.box.dtype == np.uint8
        self.input_view = task.view  # the view whose observations `predict` takes
        if self.game.read and not self.has_image_observations:  # an image cannot be decoded into a state
            self.input_view = self.game.make_view(self.game.default_view_name)
        self.decodes_observations = self.input_view.name != task.view.name
        self.observation_space = self.input_view.box
        self.overlay_view: View = task.view  # the view whose subgoal and inputs are rendered
        self.max_episode_steps = None
        if max_episode_steps is not None:
            self.max_episode_steps = check_int("max_episode_steps", max_episode_steps, 1)
        self._has_random_view = task.view.random and not task.has_worker  # a manager's subgoals are not random
        self._observation_shape = self.observation_space.shape
        self._rng = np.random.default_rng(None if seed is None else check_int("seed", seed, 0))

    @cached_property
    def env_id(self) -> str:  # type: ignore[override]
        """The most specific ID whose observations and settings match the agent's."""
        arguments = self._get_env_arguments()
        kwarg_counts = {
            env_id: len(entry.kwargs)
            for env_id, entry in self.game.ids.items()
            if ({"task": self.game.default_view_name} | entry.kwargs).items() <= arguments.items()
        }
        return max(kwarg_counts, key=kwarg_counts.__getitem__, default=self.game.default_id)

    @property
    def env_kwargs(self) -> dict[str, Any]:  # type: ignore[override]
        """The environment settings that differ from those of `env_id`."""
        defaults = make_task(self.env_id).arguments
        kwargs = {name: value for name, value in self._get_env_arguments().items() if value != defaults.get(name)}
        if self.max_episode_steps:
            kwargs["max_episode_steps"] = self.max_episode_steps
        return kwargs

    @property
    def params(self) -> dict[str, Any]:
        defaults, env_names = self.task.settings_class().as_dict(), self.game.settings.get_names()
        settings = self.task.settings.as_dict()
        return {name: value for name, value in settings.items() if value != defaults[name] and name not in env_names}

    def predict(
        self, observation: Any, state: State | None = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, State | None]:
        """Select an action, with the interface of Stable-Baselines3's recurrent policies.

        Args:
            observation: One observation, or a batch of them.
            state: The state that the previous call returned, or None at the start of an episode.
            episode_start: For a batch, whether each environment has just started an episode.
            deterministic: If False, PPO and policy-gradient agents sample their actions.

        Returns:
            The action, or one per environment, and the state to pass to the next call.

        Examples:
            >>> import gymnasium as gym
            >>> from gym_asteroid_dodge import load_agent
            >>> agent, env = load_agent("hrl-compact"), gym.make("AsteroidDodge-v0")
            >>> action, state = agent.predict(env.reset(seed=0)[0])
            >>> action, state = agent.predict(env.step(action)[0], state)
        """
        observations, shape = np.asarray(observation), self._observation_shape
        is_single = observations.shape == shape
        if is_single:
            observations = observations[None]
        if observations.shape[1:] != shape or not len(observations) or observations.dtype.kind not in "fiu":
            raise ValueError(
                f"observation must have shape {shape}, as in {self.env_id}, or be a nonempty batch of that shape; "
                f"{self.name} got {observations.dtype} values of shape {observations.shape}"
            )
        if self.has_image_observations and observations.dtype != np.uint8 and not _fits_uint8(observations):
            raise ValueError(
                f"observation must contain integers from 0 to 255, which {self.name} scales itself, "
                f"got {observations.dtype} values from {observations.min()} to {observations.max()}"
            )
        num_envs = len(observations)
        episode_starts = NO_EPISODE_STARTS if episode_start is None else np.array(episode_start, bool).ravel()
        if episode_start is not None and len(episode_starts) != num_envs:
            raise ValueError(
                f"episode_start must have {num_envs} flags, one per observation, got {len(episode_starts)}"
            )
        if state is not None and not self._is_valid_state(state, num_envs):
            raise ValueError(f"state must be None or the state that {self.name} returned for {num_envs} observations")
        actions, state = self._predict(observations, state, episode_starts, None if deterministic else self._rng)
        return actions[0] if is_single else actions, state

    def act(
        self, observations: Any, state: Any, episode_starts: np.ndarray, active_mask: np.ndarray, get_masks: MaskFn
    ) -> tuple[Any, State | None]:
        """Call `predict`, which computes its own action masks. A stateless agent skips the inactive environments."""
        if state is not None or active_mask.all():
            return self.predict(observations, state, episode_starts)
        actions = np.zeros(len(active_mask), np.int64)
        actions[active_mask], _ = self.predict(observations[active_mask])
        return actions, None

    def supports_task(self, task: Task) -> bool:
        return self.game is task.game and self.input_view.name == task.view.name

    def adapt_to_task(self, task: Task) -> Self:
        settings = replace(self.task.settings, **self.game.get_base_settings(task.settings))
        adapted = copy.copy(self)
        adapted.task = replace(self.task, settings=settings)
        return adapted

    def make_initial_state(self, seeds: np.ndarray) -> State | None:
        if not self._has_random_view:
            return None
        engine = self._engine.with_new_envs(len(seeds))
        engine.seed(seeds)
        return engine.states, self._fingerprint

    def get_subgoals(self, state: State | None) -> np.ndarray | None:
        view = self.overlay_view.subgoal
        return self._engine.with_states(state[0]).observe(view)[:, 0] if view and state else None

    def get_overlay(self, state: State | None) -> RenderOverlay | None:
        view = self.overlay_view
        return make_overlay(view, self._engine.with_states(state[0]).observe) if view.subgoal and state else None

    def make_observation_error(self) -> ValueError:
        """Return the error for an observation that cannot be decoded under the agent's settings."""
        return ValueError(
            f"observation is impossible in {self.env_id} with {self.game.get_base_settings(self.task.settings)}, "
            f"which {self.name} assumes; pass the environment's settings to load_agent"
        )

    @abstractmethod
    def _predict(
        self, observations: np.ndarray, state: State | None, episode_starts: np.ndarray, rng: OptionalRNG
    ) -> tuple[np.ndarray, State | None]:
        """Return the actions and the next state. `episode_starts` may be empty, and `rng` is None if deterministic."""

    @abstractmethod
    def _get_fingerprint_parts(self) -> list[Any]:
        """Return the values, other than the settings, that determine the agent's behavior."""

    def _decode_states(self, observations: np.ndarray, state: State | None, episode_starts: np.ndarray) -> Engine:
        """Return an engine with the environment states decoded from `observations`. `state` is not modified."""
        if state is None and self._has_random_view:
            state = self.make_initial_state(self._rng.integers(SEED_RANGE, size=len(observations), dtype=np.uint64))
        engine = self._engine.with_states(state[0]) if state else self._engine.with_new_envs(len(observations))
        if not engine.decode_observations(observations, episode_starts):
            raise self.make_observation_error()
        return engine

    def _compute_features(
        self, observations: np.ndarray, state: State | None, episode_starts: np.ndarray
    ) -> tuple[np.ndarray, State | None]:
        """Convert `observations` to those of `task.view`. The returned state is None unless that view is random."""
        if self._has_random_view:
            engine = self._decode_states(observations, state, episode_starts)
            return engine.observe(self.task.view), (engine.states, self._fingerprint)
        if not self.decodes_observations:
            return observations, None
        features = self._engine.convert_observations(observations)
        if features is None:
            raise self.make_observation_error()
        return features, None

    def _is_valid_state(self, state: Any, num_envs: int) -> bool:
        if not isinstance(state, tuple) or len(state) < 2 or getattr(state[0], "shape", ())[:1] != (num_envs,):
            return False
        return state[-1] is self._fingerprint or np.array_equal(state[-1], self._fingerprint)

    def _get_env_arguments(self) -> dict[str, Any]:
        view = self.input_view
        return {"task": view.name, **view.arguments, **self.game.get_base_settings(self.task.settings)}

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self.task)

    @cached_property
    def _fingerprint(self) -> np.ndarray:
        """A hash of the agent's behavior, so that a state is valid for a copy or after a second `load_agent`."""
        digest = hashlib.sha256(repr((self.task.settings, self.task.view.arguments)).encode())
        for part in self._get_fingerprint_parts():
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else pickle.dumps(part))
        return np.frombuffer(digest.digest()[:8], np.uint64)


def _fits_uint8(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 255) & (values == np.rint(values))).all())
