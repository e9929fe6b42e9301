"""Stepping and rendering one environment under the control of an agent or the keyboard."""

from typing import Any, NamedTuple, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from gym_asteroid_dodge.core.checks import check_int
from gym_asteroid_dodge.core.env import GameEnv
from gym_asteroid_dodge.core.rendering import STATUS_BAR_HEIGHT, draw_text, pygame, stack_horizontally
from gym_asteroid_dodge.core.rng import make_consecutive_seeds
from gym_asteroid_dodge.core.views import RenderOverlay
from gym_asteroid_dodge.evaluation.config import check_observation_space, resolve_eval_config
from gym_asteroid_dodge.viewing.explain import Decision, DecisionRecorder, render_panel

_MAX_LABEL_LENGTH = 24


class _AgentOutput(NamedTuple):
    """The agent's actions for one step, and the data for rendering how it selected them."""

    actions: Any
    overlay: RenderOverlay | None
    decisions: dict[str, Decision]


class EpisodeRunner:
    """Runs episodes of one environment, one step at a time.

    `agent` is a result of `resolve_agent`, or None if the caller supplies every action. With `explain`, frames include
    a panel for each of the agent's decisions. `env` is the unwrapped environment.
    """

    def __init__(self, env_id: str, env_kwargs: dict[str, Any], agent: Any, seed: int, explain: bool = False) -> None:
        wrapper_stack = agent and agent.wrapper_stack
        if wrapper_stack and wrapper_stack.has_wrappers:
            self._num_envs = wrapper_stack.num_envs or 1  # only the first sub-environment is rendered
            self._envs = agent.make_vector_env(env_id, env_kwargs, self._num_envs)
            self.env = cast(GameEnv, self._envs.first_env)
        else:
            self._num_envs = 1
            self._envs = SyncVectorEnv([lambda: gym.make(env_id, **env_kwargs)], autoreset_mode=AutoresetMode.DISABLED)
            self.env = cast(GameEnv, self._envs.envs[0].unwrapped)
        self.env_id, self.steps_per_second = env_id, self.env.metadata["render_fps"]
        self.agent = agent and agent.adapt_to_task(self.env.engine.task)
        self._recorder = DecisionRecorder(self.agent, self.env.engine) if explain else None
        if agent:
            check_observation_space(agent, self._envs.single_observation_space, self.env.engine.task, env_id)
        self._get_masks = getattr(self._envs, "action_masks", None)
        if self._get_masks is None and hasattr(self.env, "action_masks"):
            self._get_masks = lambda: self.env.action_masks()[None]  # type: ignore[attr-defined]
        self.reset(check_int("seed", seed, 0))

    @classmethod
    def from_agent(
        cls, agent: Any, seed: int, env_id: str | None = None, env_kwargs: Any = None, explain: bool = False
    ) -> EpisodeRunner:
        """Return a runner for the environment on which `evaluate` would run `agent`."""
        config = resolve_eval_config(agent, env_id, env_kwargs)
        return cls(config.env_id, config.env_kwargs, agent, seed, explain)

    def reset(self, seed: int) -> None:
        self.seed, self.done = seed, False
        observations, _ = self._envs.reset(seed=seed)
        self._agent_state = self.agent.make_initial_state(make_consecutive_seeds(seed, 1)) if self.agent else None
        self._previous_output = self.next_output = self._query_agent(observations, episode_start=True)

    def step(self, action: int | None = None) -> Any:
        """Apply `action`, by default the agent's, and return the step result of the vector environment."""
        result = self._envs.step(self.next_output.actions if action is None else [action] * self._num_envs)
        observations, _, terminated, truncated, _ = result
        self.done = bool(terminated[0] or truncated[0])
        self._previous_output = self.next_output
        if not self.done:
            self.next_output = self._query_agent(observations, episode_start=False)
        return result

    def draw(self, label: str, phase: float = 1.0) -> pygame.Surface:
        """Return a frame with `label`. It shows the next decision if `phase` is 1, or else that of the last step."""
        output = self.next_output if phase == 1 else self._previous_output
        frame, task = self.env.draw(phase, output.overlay), self.env.engine.task
        if len(label) > _MAX_LABEL_LENGTH:
            label = "..." + label[3 - _MAX_LABEL_LENGTH :]
        draw_text(frame, label, midleft=(10, STATUS_BAR_HEIGHT // 2))
        panels = [render_panel(role, decision, task, frame.get_height()) for role, decision in output.decisions.items()]
        return stack_horizontally([frame, *panels]) if panels else frame

    def _query_agent(self, observations: Any, episode_start: bool) -> _AgentOutput:
        """Return the agent's output. This also runs under manual control, to keep the agent's state up to date."""
        if not self.agent:
            return _AgentOutput(None, None, {})
        actor = self._recorder or self.agent
        episode_starts, active_mask = np.full(self._num_envs, episode_start), np.ones(self._num_envs, bool)
        actions, self._agent_state = actor.act(
            observations, self._agent_state, episode_starts, active_mask, self._get_masks
        )
        decisions = dict(self._recorder.decisions) if self._recorder else {}
        return _AgentOutput(actions, self.agent.get_overlay(self._agent_state), decisions)
