"""Converting any `agent` argument of `evaluate` or a viewer to a `BaseAgent`."""

import os
import sys
from typing import Any

from gym_asteroid_dodge.agents import Agent, load_agent
from gym_asteroid_dodge.agents.external import ExternalAgent
from gym_asteroid_dodge.registration import IDS, check_id, get_default_id
from gym_asteroid_dodge.sb3.extra import require_train_extra
from gym_asteroid_dodge.storage.sources import SourceKind, parse_source


def resolve_agent(
    source: Any, env_id: str | None = None, for_training: bool = False, /, **settings: Any
) -> Agent | ExternalAgent:
    """Return the agent for a `load_agent` source, a local SB3 zip or RL Zoo run, a model or a function.

    `env_id` is the environment of a source that does not specify one. A zip or a run is unpickled, but the user's
    schedules in it only if `for_training` is True.
    """
    env_id = env_id and check_id(env_id)
    if isinstance(source, (str, os.PathLike)):
        parsed = parse_source(source)
        if parsed.kind is not SourceKind.SB3:
            return load_agent(source, **settings)
        require_train_extra()
        from gym_asteroid_dodge.sb3.agent import load_model_agent

        return load_model_agent(parsed.path, env_id, settings, str(source), for_training)
    if settings:
        raise ValueError(f"settings require an agent name or path, got a {type(source).__name__} object")
    if isinstance(source, (Agent, ExternalAgent)):
        return source
    sb3 = sys.modules.get("stable_baselines3.common.base_class")  # avoids importing PyTorch
    if sb3 and isinstance(source, sb3.BaseAlgorithm):
        from gym_asteroid_dodge.sb3.agent import make_model_agent

        return make_model_agent(source, env_id)
    source_env_id = getattr(source, "env_id", None)
    if source_env_id is None or (env_id and source_env_id not in IDS):
        source_env_id = env_id or get_default_id()
    return ExternalAgent(source, source_env_id, dict(getattr(source, "env_kwargs", None) or {}))


def is_sb3_checkpoint(source: Any) -> bool:
    return parse_source(source).kind is SourceKind.SB3
