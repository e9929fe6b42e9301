"""The benchmark's tracks, read from hyperparams/studies/benchmark.yml, and their evaluation protocol."""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import Field

from gym_asteroid_dodge.core.game import make_task
from gym_asteroid_dodge.core.metering import Usage, pause_step_count, start_metering
from gym_asteroid_dodge.evaluation import Evaluation, evaluate
from gym_asteroid_dodge.evaluation.resolution import resolve_agent
from gym_asteroid_dodge.registration import IDS, get_game
from gym_asteroid_dodge.storage.files import StrictModel, parse_yaml, validate_model
from gym_asteroid_dodge.studies.definition import BENCHMARK_NAME, BUNDLED_STUDY_DIRECTORY, Audit, Variant
from gym_asteroid_dodge.studies.dependencies import PROCESS_MODULE_PREFIX, is_library_path
from gym_asteroid_dodge.studies.isolation import evaluate_isolated

FLOOR, CEILING = "floor", "ceiling"  # the methods whose normalized scores are 0 and 1
BUDGET_TOLERANCE = 0.01  # for the last rollout
_UNMETERED_MODULES = (PROCESS_MODULE_PREFIX, "gym_asteroid_dodge.jax")


class EvalConfig(StrictModel):
    """The protocol of one run: its budget, and the environment that it is evaluated on."""

    env_id: str
    other_ids: list[str]
    settings: dict[str, Any]
    step_limit: int
    steps: int
    excluded_settings: dict[str, Any]


class BenchmarkVariant(Variant):
    """One run of a method on a track."""

    eval_config: EvalConfig = Field(exclude=True)

    def run_function(self, train: Callable[[], Any], episodes: int) -> tuple[Evaluation, Audit]:
        """Measure the usage of `train`, and evaluate its agent. Raise `ValueError` if it exceeds the step budget."""
        usage, budget, initial_modules = start_metering(), self.eval_config.steps, set(sys.modules)
        agent = train()
        if usage.env_steps > budget * (1 + BUDGET_TOLERANCE):
            raise ValueError(f"the run took {usage.env_steps:,} environment steps, but its budget is {budget:,}")
        evaluation = self.evaluate(agent, episodes)  # before the notes, because it may load a bundled worker
        notes = list(self._iter_notes(usage, episodes))
        if any(name.startswith(_UNMETERED_MODULES) for name in sys.modules.keys() - initial_modules):
            notes.append("may have unseen steps in subprocesses or JAX")
        return evaluation, Audit(usage.env_steps, usage.uses_subgoals, "; ".join(notes))

    def _iter_notes(self, usage: Usage, episodes: int) -> Iterator[str]:
        config = self.eval_config
        if not usage.env_steps:
            yield "no steps seen"
        if usage.loaded_agents - usage.saved_agents:
            yield "uses a bundled or pretrained agent"
        if usage.min_seed < episodes:
            yield "trained or selected on test episodes"
        task = make_task(config.env_id, config.settings)
        exempt_names = {*task.settings.training_only, *task.settings.render_only}
        expected = {name: value for name, value in task.settings.as_dict().items() if name not in exempt_names}
        changed_names = {
            name
            for settings in usage.settings.values()
            for name, value in settings.items()
            if expected.get(name, value) != value or (name, value) in config.excluded_settings.items()
        }
        if changed_names:
            yield f"trained with another {' and '.join(sorted(changed_names))}"

    @pause_step_count()
    def evaluate(self, agent: Any, episodes: int, seed: int = 0) -> Evaluation:
        """Evaluate `agent` on the track's settings, keeping only its own observation function and action repeat."""
        config, resolved = self.eval_config, resolve_agent(agent)
        env_id = resolved.env_id if resolved.env_id in config.other_ids else config.env_id
        task = make_task(config.env_id, config.settings)
        settings = task.game.get_base_settings(task.settings)
        agent_settings = {name: settings.pop(name) for name in task.settings.training_only if name in settings}
        agent_settings |= {name: value for name, value in resolved.env_kwargs.items() if name in agent_settings}
        if env_id == config.env_id:
            defaults = {name: value for name, value in config.settings.items() if name not in resolved.env_kwargs}
            settings = defaults | settings
        action_repeat = make_task(config.env_id, agent_settings).settings.frames_per_step
        settings["max_episode_steps"] = config.step_limit // action_repeat
        if IDS[env_id].worker:  # a manager environment has its own limit on environment steps
            settings["max_paddle_steps"] = config.step_limit
        run_episodes = partial(evaluate, env_id=env_id, env_kwargs=settings)
        return evaluate_isolated(resolve_agent(agent, env_id), run_episodes, episodes, seed, self._is_user_module)

    def _is_user_module(self, module: ModuleType) -> bool:
        file = vars(module).get("__file__")
        is_method = module.__name__ == str(self.function).partition(":")[0]
        return is_method or (isinstance(file, str) and not is_library_path(Path(file)))

    def get_evaluation_key(self) -> dict[str, Any]:
        return {"protocol": self.eval_config.model_dump()}

    def format_label(self, name: str, seed: int) -> str:
        return name  # a benchmark variant has one seed, which its name includes


class Track(StrictModel):
    """One benchmark task, with its step budget, seeds and reference methods."""

    title: str
    env_id: str  # passed to each method, and used for evaluation
    other_ids: list[str] = Field(default_factory=list)  # IDs with other observations, which an agent may use instead
    view_options: dict[str, Any] = Field(default_factory=dict)  # the observation parameters of `env_id`
    settings: dict[str, Any] = Field(default_factory=dict)  # those that every run shares
    excluded_settings: dict[str, Any] = Field(default_factory=dict)  # training-only values that the rules forbid
    steps: int  # the budget of each run, in environment steps
    seeds: list[int]
    levels: dict[str, list[int]] = Field(default_factory=dict)  # a setting's values, each trained with every seed
    by_seed: dict[str, list[int]] = Field(default_factory=dict)  # settings with one value per training seed
    episodes: int
    step_limit: int  # the length limit of a test episode, in environment steps
    scale: dict[str, Variant]  # the scripted FLOOR and CEILING agents
    baselines: dict[str, Variant]

    @property
    def stored_methods(self) -> dict[str, Variant]:
        return self.scale | self.baselines

    @property
    def metric(self) -> str:
        return get_game(self.env_id).score

    @property
    def level_settings(self) -> dict[str, dict[str, int]]:
        """The settings of each level, by its name. A track without `levels` has one level with an empty name."""
        levels = {f"{name}={value}": {name: value} for name, values in self.levels.items() for value in values}
        return levels or {"": {}}

    def iter_runs(self, seed_count: int | None) -> Iterator[tuple[str, int, dict[str, Any]]]:
        """Yield the level, training seed and settings of each run on the first `seed_count` seeds."""
        for index, seed in enumerate(self.seeds[:seed_count]):
            for level, settings in self.level_settings.items():
                seed_settings = {name: values[index] for name, values in self.by_seed.items()}
                yield level, seed, self.settings | settings | seed_settings

    def make_variant(self, method: str, seed: int, settings: dict[str, Any]) -> BenchmarkVariant:
        """Return the variant for one run of `method`, which is a stored method's name or a user's `module:name`."""
        env_settings = self.view_options | settings
        fields: dict[str, Any]
        variant = self.stored_methods.get(method) or Variant.model_construct(function=method)
        if variant.function:
            arguments = {"env_id": self.env_id, "settings": env_settings, "steps": self.steps}
            fields = {"function": variant.function, "arguments": arguments | variant.arguments}
        else:
            fields = variant.model_dump(exclude_unset=True) | {"settings": variant.settings | settings}
        other_ids = list(get_game(self.env_id).ids) if method in self.scale else self.other_ids
        shared_fields = self.model_dump(include={"env_id", "step_limit", "steps", "excluded_settings"})
        config = EvalConfig(other_ids=other_ids, settings=env_settings, **shared_fields)
        fields |= {"seeds": [seed], "episodes": self.episodes, "eval_config": config}
        return validate_model(BenchmarkVariant, fields, method)


@cache
def read_tracks() -> dict[str, Track]:
    path = BUNDLED_STUDY_DIRECTORY / f"{BENCHMARK_NAME}.yml"
    return {name: validate_model(Track, track, path) for name, track in parse_yaml(path.read_bytes(), path).items()}
