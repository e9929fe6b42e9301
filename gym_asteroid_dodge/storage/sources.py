"""Agent sources: bundled names, local paths and Hub repositories."""

import filecmp
import json
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from gym_asteroid_dodge.core.checks import check_names
from gym_asteroid_dodge.core.game import Game
from gym_asteroid_dodge.registration import list_games
from gym_asteroid_dodge.storage.runs import MANIFEST, Run, find_zoo_args_files, list_run_directories
from gym_asteroid_dodge.storage.sb3_zip import contains_weights
from gym_asteroid_dodge.storage.weights import WEIGHTS

ZOO = Path(str(files("gym_asteroid_dodge.zoo")))
INDEX = "agents.json"
BUNDLED_PREFIX = "bundled:"  # selects a bundled agent when a directory has the same name
_REPOSITORY_PATTERN = re.compile(r"(?P<id>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>.+))?")
_SB3_ADVICE = (
    "An SB3 model contains pickles, which are not read here; pass it to `evaluate` or a command, or convert it with "
    "`export` or gym_asteroid_dodge.training.save_agent"
)

StrPath = str | os.PathLike[str]


class SourceKind(Enum):
    SCRIPTED = auto()  # an entry of `Game.scripted`
    STORED = auto()  # a bundled or local directory with a manifest
    HUB = auto()  # a Hugging Face Hub repository
    SB3 = auto()  # an SB3 zip, or an RL Zoo run without a manifest; loading it unpickles
    WEIGHTS = auto()  # a safetensors file without a manifest


@dataclass(frozen=True)
class AgentSource:
    """The result of `parse_source`."""

    kind: SourceKind
    path: Path = Path()  # for STORED, SB3 and WEIGHTS
    name: str = ""  # for SCRIPTED, the script; for HUB, the repository ID
    revision: str | None = None  # for HUB

    def resolve_directory(self, checkpoints: bool = False) -> Path:
        """Return the directory with the manifest, without unpickling. `checkpoints` also downloads the SB3 zips."""
        if self.kind is SourceKind.STORED:
            return self.path
        if self.kind is SourceKind.HUB:
            from gym_asteroid_dodge.storage.hub import download_agent

            return download_agent(self.name, self.revision, checkpoints)
        if self.kind is SourceKind.SCRIPTED:
            raise ValueError(f"expected a trained agent, got the scripted agent {self.name}, which has no weights")
        if self.path.suffix == ".zip" and (directory := find_manifest_directory(self.path.parent)):
            if contains_weights(self.path, Run.open(directory).load_policy()):
                return directory
            raise ValueError(
                f"{self.path} could not be verified against {directory / WEIGHTS}; "
                f"pass the directory to load those weights. {_SB3_ADVICE}"
            )
        raise _make_missing_manifest_error(self.path)


def parse_source(source: StrPath, revision: str | None = None) -> AgentSource:
    """Classify a name, a path or "owner/repo", without downloading or unpickling anything.

    An existing path takes precedence over a repository, unless `revision` is given.
    """
    if not isinstance(source, (str, os.PathLike)):
        raise TypeError(f"agent must be a name, a path or 'owner/repo', got {type(source).__name__}")
    path = Path(source).expanduser()
    is_weights_file = path.suffix == ".safetensors" and path.name != WEIGHTS
    repository = _REPOSITORY_PATTERN.fullmatch(source) if isinstance(source, str) else None
    if repository and (revision or not (path.exists() or is_weights_file)):
        if revision and repository["revision"] not in (None, revision):
            raise ValueError(f"revision={revision!r} conflicts with the revision in {source!r}")
        return AgentSource(SourceKind.HUB, name=repository["id"], revision=revision or repository["revision"])
    if revision:
        raise ValueError(f"revision={revision!r} requires a Hub repository, got {str(source)!r}")

    bundled_runs = {name: entry["run"] for name, entry in get_bundled_agents().items() if "run" in entry}
    if name := match_bundled_name(source, bundled_runs):
        return AgentSource(SourceKind.STORED, ZOO / bundled_runs[name])
    if isinstance(source, str) and (name := match_bundled_name(source, get_scripted_agents())):
        return AgentSource(SourceKind.SCRIPTED, name=name)

    if not path.exists():
        if source == path.name and not path.suffix:  # probably a misspelled name
            check_names("agent", [path.name.removeprefix(BUNDLED_PREFIX)], get_bundled_agents())
        raise FileNotFoundError(f"{source} does not exist")
    if directory := find_manifest_directory(path):
        return AgentSource(SourceKind.STORED, directory)
    if (path.suffix == ".zip" and path.is_file()) or find_zoo_args_files(path):
        return AgentSource(SourceKind.SB3, path)
    if is_weights_file:
        return AgentSource(SourceKind.WEIGHTS, path)
    raise _make_missing_manifest_error(path)


def resolve_agent_directory(source: StrPath, revision: str | None = None, checkpoints: bool = False) -> Path:
    """Return the directory with the manifest of `source`, downloading it if necessary."""
    return parse_source(source, revision).resolve_directory(checkpoints)


def find_manifest_directory(path: Path) -> Path | None:
    """Return the stored agent's directory if `path` is that directory, its manifest or its weights file."""
    directory = path.parent if path.name in (MANIFEST, WEIGHTS) and not path.is_dir() else path
    return directory if (directory / MANIFEST).is_file() else None


@cache
def get_bundled_agents() -> dict[str, dict[str, Any]]:
    """Return the zoo's index: each agent's `summary` on the test seeds and, if it is trained, its `run` directory."""
    return json.loads((ZOO / INDEX).read_bytes())["agents"]


def get_scripted_agents() -> dict[str, Game]:
    """Return each scripted agent's environment definition. A name that is taken gets the prefix `DEFAULT_ID:`."""
    games: dict[str, Game] = {}
    for game in list_games():
        for name in game.scripted:
            is_taken = name in games or "run" in get_bundled_agents().get(name, {})
            games[f"{game.default_id}:{name}" if is_taken else name] = game
    return games


def match_bundled_name(source: StrPath, names: Collection[str]) -> str | None:
    """Return the entry of `names` that `source` refers to. Raise if a local directory makes `source` ambiguous."""
    if not isinstance(source, str) or (name := source.removeprefix(BUNDLED_PREFIX)) not in names:
        return None
    local_manifest, run = Path(source, MANIFEST), get_bundled_agents().get(name, {}).get("run")
    if local_manifest.is_file():
        is_ambiguous = not (run and filecmp.cmp(local_manifest, ZOO / run / MANIFEST, shallow=False))
    else:
        is_ambiguous = bool(list_run_directories(Path(source)))  # the output of an unfinished `train`
    if is_ambiguous:
        raise ValueError(f"{name} is both a bundled agent and a directory; write ./{name} or {BUNDLED_PREFIX}{name}")
    return name


def _make_missing_manifest_error(path: Path) -> ValueError:
    if runs := list_run_directories(path):
        return ValueError(f"expected one run, got the RL Zoo log directory {path}; pass a run such as {runs[-1]}")
    message = f"{path} is not a stored agent: it has no {MANIFEST}"
    if path.is_dir() and not any(path.glob("*.zip")):
        return ValueError(f"{message} and no SB3 model")
    return ValueError(f"{message}. {_SB3_ADVICE}")
