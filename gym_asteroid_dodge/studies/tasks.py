"""The tasks of a study, and the process pool or Dask cluster that runs them. Tasks exchange files as bytes."""

import copy
import importlib.util
import inspect
import math
import numbers
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from joblib import Parallel, delayed

from gym_asteroid_dodge.agents import load_agent
from gym_asteroid_dodge.agents.builtin import ScriptedAgent
from gym_asteroid_dodge.core.checks import check_int, to_builtin
from gym_asteroid_dodge.core.rng import get_validation_seed
from gym_asteroid_dodge.evaluation.resolution import resolve_agent
from gym_asteroid_dodge.registration import get_game
from gym_asteroid_dodge.storage.runs import Run
from gym_asteroid_dodge.studies.definition import TrainingFunction, Variant
from gym_asteroid_dodge.studies.dependencies import track_file_access
from gym_asteroid_dodge.studies.store import Files, Score, read_files, write_files
from gym_asteroid_dodge.training.pipeline import run_recipe
from gym_asteroid_dodge.training.processes import ExecutionError, call_in_process, capture_error, exit_with_parent
from gym_asteroid_dodge.training.recipes import PlannedRun

VALIDATION_EPISODES = 20
_MODEL_SUBDIRECTORY = "model"

# Calls a function with each tuple of arguments, and yields the results in order of completion.
type ParallelMap = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], Iterator[Any]]


@contextmanager
def open_executor(jobs: int | None, scheduler: str | None) -> Iterator[ParallelMap]:
    """Yield a map that runs `jobs` tasks at a time: by default, one per CPU core or per thread of the cluster."""
    if scheduler is None:
        yield partial(
            _map_unordered, n_jobs=jobs or -1, backend="loky", initializer=exit_with_parent, initargs=(os.getpid(),)
        )
        return
    if importlib.util.find_spec("distributed") is None:
        raise ModuleNotFoundError('--scheduler needs Dask: pip install "gym-asteroid-dodge[dask]"')
    from distributed import Client

    with Client(scheduler, timeout=10) as client:

        def call_remotely(function: Callable[..., Any], *arguments: Any) -> Any:
            return client.submit(partial(function, *arguments), pure=False).result()

        def map_remotely(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
            thread_count = jobs or sum(client.nthreads().values()) or 1
            return _map_unordered(partial(call_remotely, function), calls, n_jobs=thread_count, backend="threading")

        yield map_remotely


def _map_unordered(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]], **kwargs: Any) -> Iterator[Any]:
    parallel = Parallel(batch_size=1, return_as="generator_unordered", **kwargs)
    return parallel(delayed(function)(*arguments) for arguments in calls)


def run_task(task_id: str, task: Callable[[], Any]) -> tuple[str, Any, ExecutionError | None]:
    """Return `task_id` with the task's result and error. Raising the error would cancel the other tasks."""
    return task_id, *capture_error(task)


def train_component(recipe: PlannedRun, worker_files: Files | None) -> Files:
    """Train one component and return its run's files. A manager needs the `worker_files` of its worker's run."""
    with tempfile.TemporaryDirectory() as directory:
        worker = Run.open(write_files(worker_files, Path(directory, "worker"))) if worker_files else None
        run = run_recipe(recipe, Path(directory, "logs"), worker)
        return read_files(run.copy_to(Path(directory, "run")).directory)


def score_trained_agent(files: Files, agent_path: str, variant: Variant, episodes: int) -> Score:
    """Evaluate the agent at the relative `agent_path` among `files`."""
    with tempfile.TemporaryDirectory() as directory:
        path = write_files(files, Path(directory)) / agent_path
        agent = resolve_agent(path, variant.env_id, **variant.settings) if variant.trained else load_agent(path)
        evaluation = variant.evaluate(agent, episodes)
    return Score(evaluation.episodes, evaluation.config_label)


def score_scripted_agent(variant: Variant, episodes: int) -> Score:
    evaluation = variant.evaluate(ScriptedAgent(str(variant.agent), **variant.settings), episodes)
    return Score(evaluation.episodes, evaluation.config_label)


def score_function(function: TrainingFunction, variant: Variant, seed: int, episodes: int) -> Score:
    """Train and evaluate in a new process, so that trials share no arguments, threads or global RNG state."""
    with tempfile.TemporaryDirectory() as directory:
        model_directory = Path(directory, _MODEL_SUBDIRECTORY)
        model_directory.mkdir()
        try:
            score = call_in_process(_run_function, function, variant, seed, episodes, Path(directory))
        except ExecutionError as error:
            error.files = read_files(model_directory)
            raise
        return score._replace(model_files=read_files(model_directory))


def _run_function(
    function: TrainingFunction, variant: Variant, seed: int, episodes: int, temporary_directory: Path
) -> Score:
    """Call the training function in this process, and evaluate the agent that it returns."""
    curve: dict[str, list[float]] = {"paddle_steps": [], "score": []}

    def report_score(paddle_steps: int, score_or_agent: Any) -> float:
        previous_steps = int(curve["paddle_steps"][-1]) if curve["paddle_steps"] else 0
        steps = check_int("report_score's paddle_steps", paddle_steps, previous_steps)
        score = to_builtin(score_or_agent)
        if not isinstance(score, numbers.Real):
            validation = variant.evaluate(score, VALIDATION_EPISODES, get_validation_seed("a function", seed))
            score = validation.summary[get_game(validation.env_id).score]
        if not math.isfinite(score):
            raise ValueError(f"report_score's second argument must be an agent or a finite score, got {score}")
        curve["paddle_steps"].append(steps)
        curve["score"].append(float(score))
        return float(score)

    get_accessed_files = track_file_access(Path(function.directory), temporary_directory)
    optional_arguments = {
        "settings": copy.deepcopy(variant.settings),  # mutating them must not affect the evaluation
        "report_score": report_score,
        "model_folder": temporary_directory / _MODEL_SUBDIRECTORY,
    }

    def import_and_train() -> Any:
        train = getattr(_import_module(function, temporary_directory / "source"), function.name)
        parameters = inspect.signature(train).parameters
        arguments = {name: value for name, value in optional_arguments.items() if name in parameters}
        return train(seed=seed, **arguments | variant.arguments)

    evaluation, audit = variant.run_function(import_and_train, episodes)
    dependencies, written_paths = get_accessed_files()
    dependencies.pop(function.relative_path, None)  # its source is already part of the score's key
    stored_curve = curve if curve["score"] else None
    return Score(evaluation.episodes, evaluation.config_label, stored_curve, audit, dependencies, written_paths)


def _import_module(function: TrainingFunction, fallback_directory: Path) -> ModuleType:
    """Import the function's module. On a machine without its file, write that to `fallback_directory` first."""
    sys.dont_write_bytecode = True  # the bytecode cache misses an edit that keeps a file's size and mtime second
    if function.is_installed:
        return importlib.import_module(function.module)
    directory = Path(function.directory)
    if not (directory / function.relative_path).is_file():
        directory = write_files({function.relative_path: function.source}, fallback_directory)
    sys.path[:0] = dict.fromkeys([str(directory), function.directory])
    if package := function.module.rpartition(".")[0]:
        importlib.import_module(package)
    path = directory / function.relative_path
    spec = importlib.util.spec_from_file_location(function.module, path)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(function.module, module)
    exec(compile(function.source, path, "exec"), vars(module))  # run the source in the score's key, not a later edit
    return module
