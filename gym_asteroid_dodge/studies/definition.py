"""The schema of a study file, and the functions that read and validate one."""

import importlib.util
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import gymnasium as gym
from pydantic import AfterValidator, Field, StrictBool, StrictInt, StringConstraints, model_validator

from gym_asteroid_dodge import hyperparams
from gym_asteroid_dodge.agents.builtin import ScriptedAgent, get_scripted_agents
from gym_asteroid_dodge.core.checks import check_names
from gym_asteroid_dodge.core.game import Game
from gym_asteroid_dodge.evaluation import Evaluation, evaluate
from gym_asteroid_dodge.evaluation.resolution import resolve_agent
from gym_asteroid_dodge.registration import check_id, get_default_id, get_game, list_games
from gym_asteroid_dodge.storage.files import (
    StrictModel,
    parse_number_list,
    parse_yaml,
    read_bytes_limited,
    validate_model,
)
from gym_asteroid_dodge.storage.sources import (
    BUNDLED_PREFIX,
    find_manifest_directory,
    get_bundled_agents,
    resolve_agent_directory,
)
from gym_asteroid_dodge.training.recipes import MAX_SEED, PlannedRun, TrainOverrides, get_trainable_agents, plan_runs

BUNDLED_STUDY_DIRECTORY = Path(hyperparams.__file__).parent / "studies"
BENCHMARK_NAME = "benchmark"  # the bundled file that defines tracks instead of variants
BENCHMARK_VERSION = 2  # increment it when a track or the protocol changes
MARKER_FILE = "study.json"  # identifies a study's output directory
SEED_PLACEHOLDER = "{seed}"  # replaced by each training seed in a variant's `trained` path
MAX_RUNS, MAX_EPISODES, MAX_NAME_LENGTH = 10_000, 10_000_000, 60
_OVERRIDE_KEYS = {override.name for override in fields(TrainOverrides)}


def _check_name(name: str) -> str:
    """Return `name` if none of its characters is special in spreadsheets, Markdown, plots or file names."""
    # Many scripts need combining marks and joiners between their letters, so those are allowed and not counted.
    base = "".join(char for char in name if unicodedata.category(char)[0] != "M" and char not in "\u200c\u200d")
    is_too_long = len(base) > MAX_NAME_LENGTH or len(name) > 4 * MAX_NAME_LENGTH
    if is_too_long or not re.fullmatch(r"[\w .,=+()-]+", base) or not name[0].isalnum():
        raise ValueError(
            f"a name must have up to {MAX_NAME_LENGTH} letters, digits, spaces or any of .,=+()-_ "
            f"and start with a letter or digit, got {name!r}"
        )
    return name


def _check_unique_seeds(seeds: list[int]) -> list[int]:
    if repeated := [seed for seed, count in Counter(seeds).items() if count > 1]:
        raise ValueError(f"seeds must be unique, got {repeated[0]} more than once")
    return seeds


Name = Annotated[str, AfterValidator(_check_name)]
Count = Annotated[StrictInt, Field(ge=1)]
Seed = Annotated[StrictInt, Field(ge=0, le=MAX_SEED)]
Seeds = Annotated[list[Seed], Field(min_length=1), AfterValidator(_check_unique_seeds)]
SettingValue = Annotated[Any, AfterValidator(partial(parse_number_list, source="a setting"))]


class Audit(NamedTuple):
    """What a benchmark run was measured to use."""

    paddle_steps: int | None  # environment steps of training; None in the results of benchmark version 1
    subgoals: bool = False
    notes: str = ""  # the reasons to distrust its score, separated by semicolons


class Variant(StrictModel):
    """One method of a study: a trainable or scripted `agent`, a `trained` agent, or a user's training `function`."""

    agent: str | None = None
    trained: str | None = None
    function: Annotated[str, StringConstraints(pattern=r"^\w+(\.\w+)*:\w+$")] | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    episodes: Count | None = None
    seeds: Seeds | None = None

    # The fields of `TrainOverrides`, with the stricter types that a file needs.
    env_id: Annotated[str, AfterValidator(check_id)] | None = None
    settings: dict[str, SettingValue] = Field(default_factory=dict)
    steps: Count | None = None
    hyperparams: dict[str, Any] = Field(default_factory=dict)
    manager_steps: Count | None = None
    manager_hyperparams: dict[str, Any] = Field(default_factory=dict)
    joint: StrictBool = False
    fast: StrictBool = False

    @model_validator(mode="after")
    def _check_keys(self) -> Variant:
        sources = [key for key in ("agent", "function", "trained") if getattr(self, key) is not None]
        if len(sources) != 1:
            raise ValueError(f"a variant must set exactly one of agent, function and trained, got {sources}")
        if self.function:
            allowed = {"arguments", "env_id", "settings"}
        elif self.trained is not None:
            allowed = {"env_id", "settings"}
        elif self.agent in get_scripted_agents():
            allowed = {"settings"}
        else:
            allowed = _OVERRIDE_KEYS
        if unsupported := self.model_fields_set & ({"arguments", *_OVERRIDE_KEYS} - allowed):
            raise ValueError(f"{min(unsupported)} does not apply to {getattr(self, sources[0])}")
        if self.is_single_run and "seeds" in self.model_fields_set:
            raise ValueError(f"seeds needs {SEED_PLACEHOLDER} in trained, got the single run {self.trained}")
        return self

    @property
    def is_single_run(self) -> bool:
        """Whether the variant is one trained agent, whatever the study's seeds are."""
        return self.trained is not None and SEED_PLACEHOLDER not in self.trained

    def plan_runs(self, seed: int) -> list[PlannedRun]:
        """Return the components to train with `seed`, in order. Only a trainable agent has any."""
        if self.agent is None or self.agent in get_scripted_agents():
            return []
        return plan_runs(self.agent, seed, TrainOverrides(**{key: getattr(self, key) for key in _OVERRIDE_KEYS}))

    def evaluate(self, agent: Any, episodes: int, seed: int = 0) -> Evaluation:
        """Evaluate the variant's `agent`. Unless a function returned it, it already has the variant's settings."""
        if self.function is None:
            return evaluate(agent, episodes, seed, self.env_id if self.trained else None)
        return evaluate(agent, episodes, seed, self.env_id or resolve_agent(agent).env_id, self.settings)

    def run_function(self, train: Callable[[], Any], episodes: int) -> tuple[Evaluation, Audit | None]:
        """Evaluate the agent that `train` returns. A subclass also audits the training."""
        return self.evaluate(train(), episodes), None

    def get_evaluation_key(self) -> dict[str, Any]:
        """Return the entries that a subclass's `evaluate` adds to a score's cache key."""
        return {}

    def format_label(self, name: str, seed: int) -> str:
        """Return the label of one trial of the variant `name`, for messages and reports."""
        return f"{name}, seed {seed}"


class StudyConfig(StrictModel):
    """The contents of a study file."""

    seeds: Seeds
    variants: dict[Name, Variant] = Field(min_length=1)
    episodes: Count = 50
    comparisons: dict[Name, Annotated[list[Name], Field(min_length=1)]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_size(self) -> StudyConfig:
        run_count = sum(len(self.get_seeds(name)) for name in self.variants)
        if run_count > MAX_RUNS:
            raise ValueError(f"a study must have at most {MAX_RUNS:,} runs, got {run_count:,}")
        episode_count = sum(len(self.get_seeds(name)) * self.get_episode_count(name) for name in self.variants)
        if episode_count > MAX_EPISODES:
            raise ValueError(f"a study must have at most {MAX_EPISODES:,} episodes in total, got {episode_count:,}")
        return self

    @model_validator(mode="after")
    def _resolve_comparisons(self) -> StudyConfig:
        """Match the names in `comparisons` to variants, regardless of their Unicode normalization form."""
        variant_names = {unicodedata.normalize("NFC", name): name for name in self.variants}
        if len(variant_names) < len(self.variants):
            raise ValueError("two variants have names that differ only in their Unicode normalization")
        for names in self.comparisons.values():
            names[:] = [variant_names.get(unicodedata.normalize("NFC", name), name) for name in names]
            check_names("variant", names, self.variants)
        return self

    def get_seeds(self, name: str) -> list[int]:
        variant = self.variants[name]
        return self.seeds[:1] if variant.is_single_run else variant.seeds or self.seeds

    def get_episode_count(self, name: str) -> int:
        return self.variants[name].episodes or self.episodes


@dataclass(frozen=True)
class TrainingFunction:
    """A user's training function, with its module's source so that cluster workers need no copy of the file.

    Paths are strings, because a worker may run another operating system.
    """

    module: str
    name: str
    source: bytes
    directory: str  # for an installed module, the directory of its file; otherwise its import root
    relative_path: str  # of the module's file in `directory`
    is_installed: bool


@dataclass(frozen=True)
class Study:
    """A validated study, with the references in its variants resolved."""

    name: str  # the file's name, or BENCHMARK_NAME
    config: StudyConfig
    path: Path | None = None  # None for the benchmark
    functions: dict[str, TrainingFunction] = field(default_factory=dict)  # by variant
    games: dict[str, Game | None] = field(default_factory=dict)  # None if only a function's agent determines it
    trained_paths: dict[tuple[str, int], Path] = field(default_factory=dict)  # by variant and seed


def read_study(name_or_path: str | os.PathLike[str]) -> Study:
    """Read a study and validate every variant, so that errors are raised before any run starts."""
    path = _find_study_file(Path(name_or_path).expanduser())
    contents = parse_yaml(read_bytes_limited(path), path, ("variants", "comparisons"))
    config, directory = validate_model(StudyConfig, contents, path), path.resolve().parent
    study = Study(path.name, config, path.resolve())
    for name, variant in config.variants.items():
        try:
            if variant.trained is None:
                study.games[name] = _check_untrained_variant(variant, config.seeds[0])
            else:
                for seed in config.get_seeds(name):
                    agent_path = _find_trained_agent(variant.trained.replace(SEED_PLACEHOLDER, str(seed)), directory)
                    study.trained_paths[name, seed] = agent_path
                    study.games[name] = _check_trained_variant(variant, agent_path)
            if variant.function:
                study.functions[name] = find_function(variant.function, directory)
        except (TypeError, ValueError, SyntaxError, FileNotFoundError) as error:
            raise ValueError(f"{path}: variants.{name}: {error}") from None
    for title, names in config.comparisons.items():
        if len({study.games[name] for name in names} - {None}) > 1:
            raise ValueError(f"{path}: comparisons.{title}: the variants must share one environment, got {names}")
    return study


def _find_study_file(path: Path) -> Path:
    """Return `path` if it is a file, and otherwise the file of the bundled study with that name."""
    if path.is_file():
        return path
    if path.suffix or len(path.parts) != 1:
        raise FileNotFoundError(f"study file {path} does not exist")
    check_names("study", [path.name], sorted(file.stem for file in BUNDLED_STUDY_DIRECTORY.glob("*.yml")))
    if path.name == BENCHMARK_NAME:
        raise ValueError(f"study={BENCHMARK_NAME!r} defines tracks instead of variants; call run_benchmark")
    return BUNDLED_STUDY_DIRECTORY / f"{path.name}.yml"


def _check_untrained_variant(variant: Variant, seed: int) -> Game | None:
    """Validate an `agent` or `function` variant, and return its environment definition if that is known."""
    # These values become part of a cache key, which is JSON.
    json.dumps([variant.settings, variant.arguments, variant.hyperparams, variant.manager_hyperparams], allow_nan=False)
    if variant.agent is None:
        # Without `env_id`, the settings must be valid for one of the environments.
        games = [game for game in list_games() if variant.settings.keys() <= set(game.settings.get_names())]
        env_id = variant.env_id or (games[0].default_id if games else get_default_id())
        gym.make(check_id(env_id), **variant.settings)
        return get_game(variant.env_id) if variant.env_id else None
    if "/" in variant.agent:
        raise ValueError(f"agent must be a name, got a path; write trained: {variant.agent}")
    check_names("agent", [variant.agent], [*get_trainable_agents(), *get_scripted_agents()])
    if variant.agent in get_scripted_agents():
        return ScriptedAgent(variant.agent, **variant.settings).game
    return get_game(variant.plan_runs(seed)[-1].job.env_id)


def _check_trained_variant(variant: Variant, path: Path) -> Game:
    """Run the agent at `path` for one episode, and return its environment definition."""
    agent = resolve_agent(path, variant.env_id, **variant.settings)
    variant.evaluate(agent, 1)
    return agent.game


def _find_trained_agent(source: str, directory: Path) -> Path:
    """Return the path of `source`, which is a bundled agent or a path relative to `directory`."""
    if source.startswith(BUNDLED_PREFIX):
        return resolve_agent_directory(source)
    path = directory / Path(source).expanduser()
    if not source or not path.exists():
        is_bundled = "run" in get_bundled_agents().get(source, {})
        hint = f"; for the pretrained agent, write {BUNDLED_PREFIX}{source}" if is_bundled else ""
        raise FileNotFoundError(f"trained: {source!r} does not exist in {directory}{hint}")
    return find_manifest_directory(path) or path


def find_function(reference: str, directory: Path) -> TrainingFunction:
    """Locate `module:name` in `directory`, or else in an installed module, without running that module."""
    module, name = reference.split(":")
    stem = directory.joinpath(*module.split("."))
    path = stem / "__init__.py" if (stem / "__init__.py").is_file() else stem.with_suffix(".py")
    is_installed = not path.is_file()
    if is_installed:
        spec = importlib.util.find_spec(module) if importlib.util.find_spec(module.split(".")[0]) else None
        if spec is None or spec.origin is None:
            raise ValueError(f"function: {path} does not exist, and module {module} is not installed")
        path = Path(spec.origin)
        directory = path.parent
    source = path.read_bytes()
    if name not in compile(source, path, "exec").co_names:
        raise ValueError(f"function: {path.name} does not define {name}")
    return TrainingFunction(module, name, source, str(directory), path.relative_to(directory).as_posix(), is_installed)
