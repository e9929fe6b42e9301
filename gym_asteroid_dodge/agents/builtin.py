"""The built-in agents: trained policies, hierarchies and scripted baselines."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gym_asteroid_dodge.agents.base import NO_EPISODE_STARTS, Agent, OptionalRNG, State
from gym_asteroid_dodge.core.checks import check_choice, check_keywords, to_builtin
from gym_asteroid_dodge.core.game import Task, get_view_defaults, make_task
from gym_asteroid_dodge.core.metering import record_usage
from gym_asteroid_dodge.nn.network import Network, PreprocessedNetwork
from gym_asteroid_dodge.storage.sources import get_scripted_agents
from gym_asteroid_dodge.storage.weights import Policy

COMMON_KWARGS = ("seed", "max_episode_steps")  # the keyword arguments of `Agent`
_ALL_ENVS = slice(None)

# Maps the indices of some environments, and their features, to their actions.
ActionSelector = Callable[[Any, np.ndarray], np.ndarray]


class LearnedAgent(Agent):
    """An agent with a trained policy. If the policy stacks frames, the stack is the second last array of the state."""

    action_repeat: Any = 1  # environment steps per decision

    def __init__(self, task: Task, policy: Policy, **common_kwargs: Any) -> None:
        super().__init__(task, **common_kwargs)
        if (policy.input_shape, policy.actions) != (task.view.box.shape, task.action_count):
            raise ValueError(
                f"policy must have input shape {task.view.box.shape} and {task.action_count} actions, "
                f"like its environment, got shape {policy.input_shape} and {policy.actions} actions"
            )
        self.policy = policy
        self._stacks_frames = isinstance(policy, PreprocessedNetwork) and policy.frames > 1

    def _predict(
        self, observations: np.ndarray, state: State | None, episode_starts: np.ndarray, rng: OptionalRNG
    ) -> tuple[np.ndarray, State | None]:
        policy: Any = self.policy
        if not self._stacks_frames:
            return self._decide(observations, state, episode_starts, lambda _, features: policy.act(features, rng))
        frame_stack = np.zeros((len(observations), *policy.network.input_shape), self.task.view.box.dtype)
        if state and state[-2].shape == frame_stack.shape:
            *inner_state, frame_stack[...], fingerprint = state
            state = (*inner_state, fingerprint) if inner_state else None
            frame_stack[episode_starts.nonzero()] = 0

        def select_actions(indices: Any, features: np.ndarray) -> np.ndarray:
            frames = frame_stack[indices]
            actions = policy.act(features, rng, frames)  # appends `features` to `frames` in place
            frame_stack[indices] = frames
            return actions

        actions, state = self._decide(observations, state, episode_starts, select_actions)
        return actions, (*(state or ())[:-1], frame_stack, self._fingerprint)

    @abstractmethod
    def _decide(
        self, observations: np.ndarray, state: State | None, episode_starts: np.ndarray, select_actions: ActionSelector
    ) -> tuple[np.ndarray, State | None]:
        """Return the actions and the next state, calling `select_actions` where a decision is due."""


class PolicyAgent(LearnedAgent):
    """One policy, with the features and action repeat that it was trained with. A worker gets random subgoals."""

    def __init__(self, task: Task, policy: Policy, frames_per_decision: int, **common_kwargs: Any) -> None:
        super().__init__(task, policy, **common_kwargs)
        self.frames_per_decision = frames_per_decision

    @cached_property
    def action_repeat(self) -> int:
        """The steps per decision, which are fewer in an environment that repeats actions itself."""
        return max(round(self.frames_per_decision / self.task.settings.frames_per_step), 1)

    def _decide(
        self, observations: np.ndarray, state: State | None, episode_starts: np.ndarray, select_actions: ActionSelector
    ) -> tuple[np.ndarray, State | None]:
        if self._has_random_view or self.action_repeat == 1:
            features, state = self._compute_features(observations, state, episode_starts)
            return select_actions(_ALL_ENVS, features), state
        if state:
            actions, repeats_left = state[0].copy(), state[1].copy()
        else:
            actions, repeats_left = np.zeros((2, len(observations)), np.int64)
        is_due = repeats_left == 0
        if len(episode_starts):
            is_due |= episode_starts
        if is_due.any():
            features, _ = self._compute_features(observations[is_due], None, NO_EPISODE_STARTS)
            actions[is_due] = select_actions(is_due, features)
            repeats_left[is_due] = self.action_repeat
        return actions.copy(), (actions, repeats_left - 1, self._fingerprint)

    def _get_fingerprint_parts(self) -> list[Any]:
        return [self.frames_per_decision, *self.policy.arrays]


class HierarchicalAgent(LearnedAgent):
    """A manager policy that selects a subgoal whenever an option ends, and a worker that selects the actions."""

    def __init__(self, task: Task, policy: Policy, worker: Any, **common_kwargs: Any) -> None:
        super().__init__(task, _remove_mask(policy) if task.mask_offset is None else policy, **common_kwargs)
        assert self.game.hierarchy is not None
        self._hierarchy = self.game.hierarchy
        self.worker = self._hierarchy.load_worker(task, worker)
        if self.worker.view.subgoal:
            self.overlay_view = self.worker.view

    def _decide(
        self, observations: np.ndarray, state: State | None, episode_starts: np.ndarray, select_actions: ActionSelector
    ) -> tuple[np.ndarray, State]:
        engine, view = self._decode_states(observations, state, episode_starts), self.task.view
        self._hierarchy.renew_subgoals(engine, lambda due, indices: select_actions(indices, due.observe(view)))
        return self.worker.policy.act(self.worker.observe(engine)), (engine.states, self._fingerprint)

    def _get_fingerprint_parts(self) -> list[Any]:
        return [*self.policy.arrays, *getattr(self.worker.policy, "arrays", [])]


class ScriptedAgent(Agent):
    """An entry of `Game.scripted`: a view whose first output is the action."""

    def __init__(self, script: str, **arguments: Any) -> None:
        games = get_scripted_agents()
        game = games[check_choice("a scripted agent", script, games)]
        make_view = game.scripted[script.removeprefix(f"{game.default_id}:")]
        arguments, defaults = to_builtin(arguments), get_view_defaults(make_view)
        check_keywords(arguments, [*game.settings.get_names(), *defaults, *COMMON_KWARGS])
        record_usage(loaded_agents={script})
        self.script = script
        self.arguments = {name: value for name, value in arguments.items() if name != "seed"}
        self._default_params = defaults
        common_kwargs = _pop_keys(arguments, COMMON_KWARGS)
        params = defaults | _pop_keys(arguments, defaults)
        view = replace(make_view(**params), name=script, arguments=params)
        super().__init__(replace(game.make_task(**arguments), view=view), **common_kwargs)

    @property
    def params(self) -> dict[str, Any]:
        return {name: value for name, value in self.task.view.arguments.items() if value != self._default_params[name]}

    def _predict(
        self, observations: np.ndarray, state: State | None, episode_starts: np.ndarray, rng: OptionalRNG
    ) -> tuple[np.ndarray, State | None]:
        outputs, state = self._compute_features(observations, state, episode_starts)
        return outputs[:, 0].copy(), state

    def _get_fingerprint_parts(self) -> list[Any]:
        return [self.script]


def make_agent(
    env_id: str, env_kwargs: dict[str, Any], policy: Policy, worker: Any = None, /, **overrides: Any
) -> Agent:
    """Return the agent for a `policy` trained on `env_id`. `overrides` are environment settings or agent parameters."""
    training_task = make_task(env_id, env_kwargs)
    common_kwargs = _pop_keys(overrides, COMMON_KWARGS)
    settings = replace(training_task.settings.without_training_only(), **_check_overrides(training_task, overrides))
    task = replace(training_task, settings=settings)
    if task.has_worker:
        return HierarchicalAgent(task, policy, worker, **common_kwargs)
    return PolicyAgent(task, policy, training_task.settings.frames_per_step, **common_kwargs)


def _check_overrides(training_task: Task, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the `overrides` that are settings. Raise for one that the agent does not support."""
    settings, fixed = training_task.settings, training_task.fixed_arguments
    task_names = [name for name in settings.get_names() if name not in settings.training_only]
    supported = list(dict.fromkeys([*training_task.game.settings.get_names(), *task_names, *COMMON_KWARGS]))
    for name, value in overrides.items():
        if name in fixed and value != fixed[name]:
            raise ValueError(f"{name} must be {fixed[name]!r}, which this agent was trained with, got {value!r}")
        if name in settings.training_only and name not in supported:
            raise ValueError(f"{name} affects only training; the settings of this agent are {', '.join(supported)}")
    check_keywords(overrides.keys() - fixed.keys(), supported)
    return {name: value for name, value in overrides.items() if name in supported}


def _remove_mask(policy: Any) -> Any:
    if isinstance(policy, PreprocessedNetwork):
        return replace(policy, network=_remove_mask(policy.network))
    return replace(policy, mask_at=None) if isinstance(policy, Network) else policy


def _pop_keys(kwargs: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: kwargs.pop(name) for name in names if name in kwargs}
