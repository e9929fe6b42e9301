"""The evaluation configuration: the environment that an agent runs in, and the settings reported with its score."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from gym_asteroid_dodge.agents.base import BaseAgent
from gym_asteroid_dodge.core.checks import to_builtin
from gym_asteroid_dodge.core.engine import Engine
from gym_asteroid_dodge.core.game import Task, make_task
from gym_asteroid_dodge.core.views import spaces_match
from gym_asteroid_dodge.registration import IDS, check_id, get_default_id, get_game
from gym_asteroid_dodge.storage.weights import EMBEDDED_PREFIX

_RESERVED_KWARGS = (
    "num_envs",
    "autoreset_mode",
    "copy",
    "vectorization_mode",
    "vector_kwargs",
    "wrappers",
    "settings_per_env",
)
_UNREPORTED_KWARGS = ("render_mode", "num_threads")  # these do not affect scores
_NON_TASK_KWARGS = ("max_episode_steps", "worker")  # these affect scores, but `make_task` does not take them
VARYING = "varies"  # the reported value of a setting that differs between episodes


@dataclass(frozen=True)
class ResolvedEvalConfig:
    """The result of `resolve_eval_config`."""

    env_id: str
    env_kwargs: dict[str, Any]  # for `gym.make_vec`
    settings: dict[str, Any]  # the JSON-safe values that differ from the defaults of the ID and of the agent
    requested_names: frozenset[str]  # the keys of the caller's `env_kwargs`
    _first_episode_settings: dict[str, Any] = field(default_factory=dict)

    def record_episode_settings(self, engine: Engine, episode_count: int) -> None:
        """Update `settings` from the first `episode_count` environments of `engine`, which have just been reset.

        A wrapper may have changed their settings. Raise `ValueError` if it changed one in `requested_names`.
        """
        configured = engine.with_new_envs(1).get_settings(0).as_dict()
        for index in range(episode_count):
            for name, value in engine.get_settings(index).as_dict().items():
                first_value = self._first_episode_settings.setdefault(name, value)
                if name in self.requested_names and value != configured[name]:
                    raise ValueError(
                        f"env_kwargs has {name}={configured[name]!r}, but a wrapper changed it to {value!r}; "
                        f"remove that wrapper, or remove {name} from env_kwargs"
                    )
                if value != first_value:
                    self.settings[name] = VARYING
                elif value != configured[name] and self.settings.get(name) != VARYING:
                    self.settings[name] = value


def resolve_eval_config(
    agent: BaseAgent | None,
    env_id: str | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
) -> ResolvedEvalConfig:
    """Merge the settings of `agent`, `env_id` and `env_kwargs`. The later ones take precedence."""
    env_id = check_id(env_id or (agent.env_id if agent else get_default_id()))
    requested = to_builtin(dict(env_kwargs or {}))
    for name in _RESERVED_KWARGS:
        if name in requested:
            raise ValueError(f"env_kwargs must not contain {name}, because evaluate makes its own vector environments")
    kwargs, agent_params = {}, {}
    if agent and agent.game is get_game(env_id):
        overridden = () if env_id == agent.env_id else IDS[env_id].kwargs
        kwargs = to_builtin({name: value for name, value in agent.env_kwargs.items() if name not in overridden})
        agent_params = agent.params
    kwargs |= requested

    task_kwargs = {name: value for name, value in kwargs.items() if name not in _NON_TASK_KWARGS + _UNREPORTED_KWARGS}
    task, time_limit = make_task(env_id, task_kwargs), IDS[env_id].step_limit
    if agent and agent.wrapper_stack and time_limit and task.settings.frames_per_step > 1:
        # Give an SB3 model as many environment steps as its converted agent, which repeats actions itself.
        kwargs.setdefault("max_episode_steps", time_limit // task.settings.frames_per_step)

    defaults = make_task(env_id).arguments | {"max_episode_steps": time_limit}
    actual = task.arguments | {name: kwargs[name] for name in _NON_TASK_KWARGS if name in kwargs}
    settings = {name: value for name, value in actual.items() if value != defaults.get(name)} | agent_params
    if wrappers:
        settings["wrappers"] = list(wrappers)
    return ResolvedEvalConfig(env_id, kwargs, _to_jsonable(settings), frozenset(requested))


def check_observation_space(agent: BaseAgent, env_space: gym.Space, task: Task, env_id: str) -> None:
    """Raise `ValueError` if `agent` does not take the observations of `env_space`, which `task` produces."""
    agent_space = agent.observation_space
    if agent_space is None:
        return
    # The dimensions are sorted because SB3 transposes images.
    if sorted(agent_space.shape or ()) != sorted(env_space.shape or ()) or not agent.supports_task(task):
        raise ValueError(
            f"the agent expects different observations (shape {agent_space.shape}) than {env_id} returns (shape "
            f"{env_space.shape}); pass its env_id and settings, or its run directory if it stacks frames"
        )
    if agent.wrapper_stack and not spaces_match(agent_space, env_space):
        raise ValueError(
            f"the model expects different observations than {env_id} returns: the bounds of its space differ, so a "
            "wrapper that it was trained with is missing; evaluate the live model, or pass wrappers=[...]"
        )


def format_config(env_id: str, settings: dict[str, Any]) -> str:
    """Return a short label for `env_id` and `settings`. It is empty for a default ID with default settings."""
    parts = [] if env_id == get_game(env_id).default_id else [env_id]
    parts += [f"{name}={value}".replace("'", "") for name, value in settings.items()]
    return ", ".join(parts)


def _to_jsonable(value: Any) -> Any:
    """Convert `value` to JSON types, replacing functions and other objects with their names."""
    if isinstance(value, dict):
        return {name: _to_jsonable(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_to_jsonable(item) for item in value]
    if isinstance(value, str) and value.startswith(EMBEDDED_PREFIX):
        return "embedded"
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    value = getattr(value, "func", value)  # unwraps a `partial`
    return value.name if isinstance(value, BaseAgent) else getattr(value, "__name__", type(value).__name__)
