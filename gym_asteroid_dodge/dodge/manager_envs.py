"""The single and vector Gymnasium environments of the manager task."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from gym_asteroid_dodge.core.batch import Info, add_info_masks
from gym_asteroid_dodge.core.checks import check_action, check_actions
from gym_asteroid_dodge.core.engine import StepOutputs
from gym_asteroid_dodge.core.env import extend_signature
from gym_asteroid_dodge.core.kernels import RESET_NEEDED_MESSAGE
from gym_asteroid_dodge.core.settings import ENDED, RUNNING
from gym_asteroid_dodge.dodge import managers
from gym_asteroid_dodge.dodge.envs import DodgeBatch, DodgeEnv
from gym_asteroid_dodge.dodge.game import GAME
from gym_asteroid_dodge.dodge.managers import OptionRunner, StepCallback, get_option_info, get_vector_option_info
from gym_asteroid_dodge.dodge.rules import NO_IMPACT
from gym_asteroid_dodge.dodge.settings import ManagerSettings
from gym_asteroid_dodge.dodge.subgoals import NUM_LANES


@extend_signature(managers.make_task, ManagerSettings)
class ManagerEnv(DodgeEnv):
    """Asteroid Dodge as a semi-MDP: each action selects a lane, which a frozen worker then pursues as an option.

    **Actions:** a lane, from 0 on the left to 11 on the right. `info["action_mask"]` marks the lanes to which the
    paddle can move without a collision. A masked lane is replaced by the nearest legal one.

    **Observation:** 42 values. For each lane, they give the time until a rock lands there, its average with the
    adjacent lanes, and the mask. The last six describe the paddle and its target.

    **Reward:** the sum of the rewards of the option's environment steps.

    **Episode end:** a collision terminates the episode, and `max_paddle_steps` truncates it.

    Args:
        worker: A stored agent's name or directory, or any object whose `predict` takes a batch. The default is the
            bundled worker for `worker_observation`.
        render_mode: As for `DodgeEnv`, or "rgb_array_list" for one frame per environment step.
        worker_observation: The name of the worker's observation function, or a function that transforms a batch of
            Full observations. The parameters of a named function, such as `landing_steps`, are also accepted.
        manager_observation: "engineered" is the observation above, and "flat" has every rock and then the mask.
        spawn_interval, max_rocks, speeds, paddle_width, max_drift, reward: As for `DodgeEnv`.
        interval: The duration of an option in environment steps, which is K in the paper.
        gamma: The discount factor for the rewards within an option.
        mask: If False, every lane is legal.
        max_paddle_steps: The number of environment steps after which an episode is truncated.

    Examples:
        >>> import gymnasium as gym
        >>> env = gym.make("gym_asteroid_dodge:AsteroidDodgeCompactManager-v0", interval=8)
        >>> observation, info = env.reset(seed=0)
        >>> observation, reward, terminated, truncated, info = env.step(11)
        >>> info["executed_action"], info["steps"]
        (11, 8)
    """

    metadata = GAME.metadata | {"render_modes": [*GAME.metadata["render_modes"], "rgb_array_list"]}

    def __init__(self, worker: Any = None, render_mode: str | None = None, **arguments: Any) -> None:
        assert self.game.hierarchy is not None
        task = self.game.hierarchy.make_task(self.game, **arguments)
        # A copy, because `replace_worker` modifies it in place.
        self.frozen_worker = replace(managers.load_worker(task, worker), source=worker)
        task = replace(task, fixed_arguments=task.fixed_arguments | {"worker": worker})
        self._initialize(task, dict(self.metadata), render_mode)
        if self.frozen_worker.view.subgoal:
            self.overlay_view = self.frozen_worker.view
        self._frames: list[np.ndarray] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        observation, info = super().reset(seed=seed, options=options)
        self._frames = [super().render()] if self.render_mode == "rgb_array_list" else []
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        lane, states = check_action(action, NUM_LANES), self.engine.states
        if states["status"].item() != RUNNING:
            raise ResetNeeded(RESET_NEEDED_MESSAGE)
        callback = self._render_worker_step if self.render_mode in ("human", "rgb_array_list") else None
        reward = self._option_runner.run(lane, self.frozen_worker, callback).item()
        states["steps"][0] += 1
        observation = self.engine.observe(self.engine.task.view)[0]
        terminated = truncated = False
        if states["status"].item() == ENDED:
            terminated, truncated = (flags.item() for flags in _get_done_flags(states))
        return observation, reward, terminated, truncated, self._get_info(observation)

    def action_masks(self) -> np.ndarray:
        """Return a boolean mask of the legal lanes, for sb3-contrib's MaskablePPO.

        Examples:
            >>> import gymnasium as gym
            >>> env = gym.make("gym_asteroid_dodge:AsteroidDodgeCompactManager-v0").unwrapped
            >>> _ = env.reset(seed=0)
            >>> int(env.action_masks().sum())
            12
        """
        return self._get_info(self.observe())["action_mask"].astype(bool)

    def replace_worker(self, worker: Any) -> None:
        """Use `worker` from the next step on. All sub-environments of a vector environment share one worker.

        Args:
            worker: Any value of the `worker` argument. It must have the same observation function as the current one.

        Examples:
            >>> import gymnasium as gym
            >>> env = gym.make("gym_asteroid_dodge:AsteroidDodgeCompactManager-v0").unwrapped
            >>> env.replace_worker("hrl-compact")
        """
        vars(self.frozen_worker).update(vars(managers.load_worker(self.engine.task, worker)), source=worker)
        self.sync_settings()

    def get_current_arguments(self) -> dict[str, Any]:
        return super().get_current_arguments() | {"worker": self.frozen_worker.source}

    def render(self) -> Any:
        if self.render_mode != "rgb_array_list":
            return super().render()
        frames, self._frames = self._frames, []
        return frames

    def _get_info(self, observation: np.ndarray) -> Info:
        masks = managers.get_action_masks(self.engine.task, observation[None], self.engine.states["settings"])
        return get_option_info(self.engine, masks)

    def _render_worker_step(self, *_: Any) -> None:
        if self.render_mode == "human":
            self._animate_step()
        else:
            self._frames = [*self._frames, super().render()]

    @cached_property
    def _option_runner(self) -> OptionRunner:
        return OptionRunner(self.engine, self.engine.states["settings"])


class ManagerBatch(DodgeBatch):
    env_class = ManagerEnv
    prototype: ManagerEnv
    step_callback: StepCallback | None = None

    def __init__(self, num_envs: int = 1, **kwargs: Any) -> None:
        super().__init__(num_envs, **kwargs)
        if self.render_mode == "rgb_array_list":
            raise ValueError("a vector environment of managers does not support render_mode='rgb_array_list'")
        if self.num_threads > 1:
            raise ValueError(f"num_threads must be 1 in a vector environment of managers, got {self.num_threads}")
        self.frozen_worker = self.prototype.frozen_worker

    def step_arrays(self, actions: Any) -> StepOutputs:
        self._require_running()
        lanes, states = check_actions(actions, self.num_envs, NUM_LANES), self.engine.states
        reset_mask = states["status"] != RUNNING
        callback = self._render_worker_step if self.render_mode == "human" else self.step_callback
        rewards = self._option_runner.run(lanes, self.frozen_worker, callback)
        states["steps"] += 1
        observations = self.engine.observe(self.task.view)
        if reset_mask.any():
            self.engine.reset(reset_mask, observations)
        terminated, truncated = _get_done_flags(states)
        truncated |= states["steps"] >= self.time_limit
        states["status"][truncated] = ENDED
        return self._to_output_buffers(observations, rewards, terminated, truncated)  # type: ignore[return-value]

    def get_info_arrays(self, observations: np.ndarray) -> Info:
        masks = managers.get_action_masks(self.task, observations, self.engine.states["settings"])
        return get_vector_option_info(self.engine, masks)

    def action_masks(self) -> np.ndarray:
        """Return boolean masks of the legal lanes, for sb3-contrib's MaskablePPO."""
        return managers.get_action_masks(self.task, self.observe(), self.engine.states["settings"]).astype(bool)

    def animate_step(self) -> None:
        """Do nothing, because `step_arrays` has already rendered each environment step."""

    def _get_step_info(self, observations: np.ndarray) -> Info:
        return add_info_masks(self.get_info_arrays(observations), np.ones(self.num_envs, bool))

    def _render_worker_step(self, *_: Any) -> None:
        super().animate_step()

    @cached_property
    def _option_runner(self) -> OptionRunner:
        return OptionRunner(self.engine, self.engine.states["settings"])


def _get_done_flags(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each environment has terminated, and whether it has reached `max_paddle_steps`."""
    return states["impact"] != NO_IMPACT, states["t"] >= states["settings"]["max_paddle_steps"]
