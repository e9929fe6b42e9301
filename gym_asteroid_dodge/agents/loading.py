"""Loading a built-in agent from a name, a directory or the Hub."""

from pathlib import Path
from typing import Any

from gym_asteroid_dodge.agents.base import Agent
from gym_asteroid_dodge.agents.builtin import ScriptedAgent, make_agent
from gym_asteroid_dodge.storage.runs import MANIFEST, Run, ScriptedManifest, read_manifest
from gym_asteroid_dodge.storage.sources import BUNDLED_PREFIX, SourceKind, StrPath, parse_source


def load_agent(name: StrPath, revision: str | None = None, **settings: Any) -> Agent:
    """Load a pretrained or scripted agent. This needs no PyTorch, and executes no code from the files that it reads.

    Args:
        name: A bundled agent, as listed by `asteroid-dodge agents`; a directory from `train` or `export`; an RL Zoo
            run of this package's recipes; or "owner/repo" on the Hugging Face Hub.
        revision: A branch, tag or commit on the Hub. It can also be written as `owner/repo@revision`.
        **settings: Environment settings, such as `paddle_width`; agent parameters, such as the planner's
            `look_ahead`; and the `seed` of the agent's RNG. An unsupported setting is an error.

    Returns:
        An `Agent` whose `predict` takes the observations of `gym.make(agent.env_id, **agent.env_kwargs)`.

    Examples:
        >>> from gym_asteroid_dodge import load_agent
        >>> load_agent("planner", paddle_width=7).env_id
        'AsteroidDodgeWide-v0'
    """
    source = parse_source(name, revision)
    if source.kind is SourceKind.SCRIPTED:
        agent: Agent = ScriptedAgent(source.name, **settings)
    else:
        agent = _load_from_directory(source.resolve_directory(), settings)
    agent.name = str(name).removeprefix(BUNDLED_PREFIX)
    return agent


def _load_from_directory(directory: Path, settings: dict[str, Any]) -> Agent:
    manifest = read_manifest(directory)
    if isinstance(manifest, ScriptedManifest):
        return ScriptedAgent(manifest.scripted, **manifest.settings | settings)
    run = Run(directory, manifest)
    policy, job = run.load_policy(), manifest.job
    try:
        agent = make_agent(job.env_id, job.env_kwargs, policy, run.worker, **settings)
    except (TypeError, ValueError) as error:
        if settings:  # the caller's settings may be the cause, so do not attribute the error to the manifest
            raise
        raise ValueError(f"{directory / MANIFEST}: {error}") from None
    agent.run = run
    return agent
