"""Runs a study: trains and evaluates the trials that are not cached, and collects the results."""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from gym_asteroid_dodge.core.checks import check_int
from gym_asteroid_dodge.registration import list_games
from gym_asteroid_dodge.sb3.extra import FAST_OPTION_HINT, require_train_extra
from gym_asteroid_dodge.storage.runs import Run, find_zoo_args_files
from gym_asteroid_dodge.storage.sources import find_manifest_directory
from gym_asteroid_dodge.studies import tasks
from gym_asteroid_dodge.studies.definition import Study, Variant, read_study
from gym_asteroid_dodge.studies.dependencies import InputWatcher, drop_remote_files, has_changed_dependency
from gym_asteroid_dodge.studies.results import Results, write_csv
from gym_asteroid_dodge.studies.store import Files, Score, ScoreKey, StudyStore, read_files
from gym_asteroid_dodge.training.identity import compute_digest, compute_job_keys, get_code_version
from gym_asteroid_dodge.training.pipeline import ignore_progress
from gym_asteroid_dodge.training.recipes import PlannedRun

AGENTS_FILE = "agents.csv"

Progress = Callable[[str, int, int], None]  # called with a stage's name, and its finished and total task counts

logger = logging.getLogger(__name__)


@dataclass
class Trial:
    """One variant of a study on one training seed, as `run_study` returns it.

    Attributes:
        name: The variant's name.
        seed: The training seed.
        error: The error message if the trial failed, and otherwise None.
        folder: The directory with its agent, or with the files that its function saved. If the trial failed, it also
            contains `traceback.txt`. It is None if there are no files.

    Examples:
        >>> from pathlib import Path
        >>> from gym_asteroid_dodge.studies import run_study
        >>> _ = Path("one.yml").write_text("{seeds: [7], variants: {ours: {trained: 'bundled:flat'}}}")
        >>> (trial,) = run_study("one.yml", "one", jobs=1)
        >>> trial.name, trial.seed, trial.error
        ('ours', 7, None)
    """

    name: str
    variant: Variant
    seed: int
    recipes: list[PlannedRun]
    runs: list[Run] = field(default_factory=list)
    error: str | None = None
    folder: Path | None = None

    @property
    def label(self) -> str:
        """The text that identifies the trial in messages and reports."""
        return self.variant.format_label(self.name, self.seed)


def run_study(
    study: str | os.PathLike[str],
    out: str | os.PathLike[str],
    jobs: int | None = None,
    scheduler: str | None = None,
    reuse: Sequence[Path] = (),
    progress: Progress = ignore_progress,
) -> list[Trial]:
    """Train each variant of a study on each seed, evaluate all on the same episodes, and write a report.

    Args:
        study: A YAML file, or the name of a bundled study.
        out: The output directory for runs, results and the report. Finished runs in it are reused.
        jobs: The number of parallel runs. The default is one per CPU core.
        scheduler: The address of a Dask scheduler, to run on its cluster.
        reuse: Directories to copy identical finished runs from.
        progress: Called with a stage's name, and its finished and total task counts.

    Returns:
        A `Trial` for each run, including failed ones. A failure is also logged as a warning.

    Examples:
        >>> from pathlib import Path
        >>> from gym_asteroid_dodge.studies import run_study
        >>> _ = Path("mine.yml").write_text("{seeds: [1], variants: {still: {agent: stay}, moving: {agent: random}}}")
        >>> trials = run_study("mine.yml", "results", jobs=1)
        >>> Path("results/1-length.pdf").exists()
        True
    """
    definition, output_directory = read_study(study), Path(out).expanduser()
    trials, results = run_trials(definition, output_directory, jobs, scheduler, reuse, progress)
    # Imported lazily, because SciPy and Matplotlib would add a second to the start of every task's process.
    from gym_asteroid_dodge.studies.report import write_study_report

    write_study_report(definition, results, [trial.label for trial in trials if trial.error], output_directory)
    return trials


def run_trials(
    study: Study,
    output_directory: Path,
    jobs: int | None,
    scheduler: str | None,
    reuse: Sequence[Path],
    progress: Progress,
) -> tuple[list[Trial], Results]:
    """Train and evaluate every trial of `study`, and write the CSV files but no report."""
    if jobs is not None:
        jobs = check_int("jobs", jobs, 1)
    trials = [
        Trial(name, variant, seed, variant.plan_runs(seed))
        for name, variant in study.config.variants.items()
        for seed in study.config.get_seeds(name)
    ]
    if scheduler is None and not all(recipe.is_compiled for trial in trials for recipe in trial.recipes):
        require_train_extra(FAST_OPTION_HINT)
    reuse_directories = [Path(directory).expanduser() for directory in reuse]
    for directory in reuse_directories:
        if not directory.is_dir():
            raise FileNotFoundError(f"reuse must list existing directories, got {directory}")
    with tasks.open_executor(jobs, scheduler) as parallel_map:
        store = StudyStore(output_directory, study.name, study.config.variants)
        runner = _StudyRunner(study, store, parallel_map, progress)
        for index, stage in enumerate(("training", "training managers")):
            stage_trials = [trial for trial in trials if len(trial.recipes) > index and not trial.error]
            runner.train_next_component(stage, stage_trials, reuse_directories)
        results = runner.evaluate([trial for trial in trials if not trial.error])
    results.write(output_directory)
    _write_agent_index(trials, output_directory)
    return trials, results


def _write_agent_index(trials: list[Trial], output_directory: Path) -> None:
    """Write the table that maps each trial to its directory, whose name is only a digest."""
    rows = [
        [trial.name, trial.seed, trial.folder.relative_to(output_directory).as_posix()]
        for trial in trials
        if trial.folder and (trial.error or trial.variant.trained is None)
    ]
    write_csv(output_directory / AGENTS_FILE, ["variant", "seed", "folder"], rows)


@dataclass
class _PendingTask:
    """A task whose result one or more trials need."""

    make_task: Callable[[], Callable[[], Any]]  # deferred, because a task can hold all the files of a run
    save_result: Callable[[Any], None]
    trials: list[Trial] = field(default_factory=list)


class _StudyRunner:
    """Runs a study's stages. Each stage finds the uncached tasks, runs them in parallel, and reads the cache back."""

    def __init__(self, study: Study, store: StudyStore, parallel_map: tasks.ParallelMap, progress: Progress) -> None:
        self._study, self._store = study, store
        self._parallel_map, self._progress = parallel_map, progress
        self._watcher = InputWatcher(store.directory, study.path)

    def train_next_component(self, stage: str, trials: list[Trial], reuse_directories: list[Path]) -> None:
        """Append the next component's run to each trial's `runs`, from a cache or by training it."""
        missing = []
        for trial in trials:
            recipe = trial.recipes[1].with_worker(trial.runs[0].manifest.sha256) if trial.runs else trial.recipes[0]
            if run := self._store.find_run(recipe.job):
                trial.runs.append(run)
            else:
                missing.append((trial, recipe))
        self._store.import_runs(reuse_directories, [recipe.job for _, recipe in missing])
        pending: dict[str, _PendingTask] = {}
        for trial, recipe in missing:
            if not self._store.find_run(recipe.job):
                task = _PendingTask(
                    partial(_make_training_task, trial, recipe), partial(self._store.save_run, recipe.job)
                )
                pending.setdefault(compute_job_keys(recipe.job)[0], task).trials.append(trial)
        self._run_tasks(stage, pending)
        for trial, recipe in missing:
            if run := self._store.find_run(recipe.job):
                trial.runs.append(run)

    def evaluate(self, trials: list[Trial]) -> Results:
        """Return the results of `trials`, and set each one's `folder`. Training functions run in this stage."""
        keyed_trials = [(trial, self._make_score_key(trial)) for trial in trials]
        pending: dict[str, _PendingTask] = {}
        for trial, key in keyed_trials:
            score, function = self._store.load_score(key), self._study.functions.get(trial.name)
            if score is None or (function and has_changed_dependency(score.dependencies or {}, function.directory)):
                task = _PendingTask(partial(self._make_scoring_task, trial), partial(self._save_score, key))
                pending.setdefault(compute_digest(key), task).trials.append(trial)
        with self._watcher.watch_outputs():
            self._run_tasks("evaluating", pending)
        results = Results()
        for trial, key in keyed_trials:
            if trial.error or (score := self._store.load_score(key)) is None:
                continue
            if trial.variant.function:
                model_directory = self._store.get_model_directory(key, score)
                trial.folder = model_directory if model_directory.exists() else None
                curves = [score.curve] if score.curve else []
            else:
                trial.folder = self._get_agent_path(trial)
                curves = _read_curves(trial.folder)
            results.add(trial.name, trial.seed, score.episodes, curves, score.config_label, score.audit)
        return results

    def _run_tasks(self, stage: str, pending: dict[str, _PendingTask]) -> None:
        """Run the `pending` tasks and save each result as it arrives. A failure sets `error` on the task's trials."""
        if not pending:
            return
        self._progress(stage, 0, len(pending))
        calls = ((task_id, task.make_task()) for task_id, task in pending.items())
        for finished_count, (task_id, result, error) in enumerate(self._parallel_map(tasks.run_task, calls), 1):
            if error is None:
                pending[task_id].save_result(result)
            else:
                directory = self._store.save_failure(task_id, error)
                for trial in pending[task_id].trials:
                    trial.error, trial.folder = str(error), directory
                    logger.warning("%s failed: %s", trial.label, error)
            self._progress(stage, finished_count, len(pending))

    def _make_score_key(self, trial: Trial) -> ScoreKey:
        """Return everything that determines the trial's test episodes."""
        game = self._study.games[trial.name]
        env_ids = [candidate.default_id for candidate in ([game] if game else list_games())]
        key = {"episodes": self._study.config.get_episode_count(trial.name), "code": get_code_version(*env_ids)}
        key |= trial.variant.get_evaluation_key()
        if trial.runs:
            return key | {"run": trial.runs[-1].directory.name, "weights": trial.runs[-1].manifest.sha256}
        key |= trial.variant.model_dump(exclude_unset=True, exclude={"episodes", "seeds"})
        if function := self._study.functions.get(trial.name):
            key |= {"seed": trial.seed, "source": _hash_bytes(function.source)}
            key["inputs"] = self._watcher.get_versions(function, trial.variant.arguments)
        if path := self._get_agent_path(trial):
            files, agent_path = _read_agent_files(path)
            key["trained"] = [agent_path, {name: _hash_bytes(contents) for name, contents in files.items()}]
        return key

    def _make_scoring_task(self, trial: Trial) -> Callable[[], Score]:
        episodes = self._study.config.get_episode_count(trial.name)
        if path := self._get_agent_path(trial):
            return partial(tasks.score_trained_agent, *_read_agent_files(path), trial.variant, episodes)
        if function := self._study.functions.get(trial.name):
            return partial(tasks.score_function, function, trial.variant, trial.seed, episodes)
        return partial(tasks.score_scripted_agent, trial.variant, episodes)

    def _save_score(self, key: ScoreKey, score: Score) -> None:
        if score.dependencies is not None:
            self._watcher.record_outputs(score.written_paths)
            score = score._replace(dependencies=drop_remote_files(score.dependencies))
        self._store.save_score(key, score)

    def _get_agent_path(self, trial: Trial) -> Path | None:
        """Return the path of the trial's stored agent, or None for a scripted agent or a function."""
        return trial.runs[-1].directory if trial.runs else self._study.trained_paths.get((trial.name, trial.seed))


def _make_training_task(trial: Trial, recipe: PlannedRun) -> Callable[[], Files]:
    worker_files = read_files(trial.runs[0].directory) if trial.runs else None
    return partial(tasks.train_component, recipe, worker_files)


def _read_agent_files(path: Path) -> tuple[Files, str]:
    """Return a stored agent's files and its relative path among them. A zip in a run also needs the run's files."""
    if path.is_dir():
        return read_files(path), "."
    if find_zoo_args_files(path.parent) or find_manifest_directory(path.parent):
        return read_files(path.parent), path.name
    return {path.name: path.read_bytes()}, path.name


def _read_curves(path: Path | None) -> list[Any]:
    """Return the learning curve of each component of the run at `path`, or an empty list if any is missing."""
    with suppress(ValueError, OSError):
        return [run.curve() for run in Run.open(path).components] if path else []
    return []


def _hash_bytes(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()
