"""`train`, which trains an agent's components in order and skips the finished ones."""

import os
import re
import runpy
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from itertools import count
from pathlib import Path
from typing import Any

from gym_asteroid_dodge.algorithms.zoo_settings import JOINT_FLAG
from gym_asteroid_dodge.core.checks import to_builtin
from gym_asteroid_dodge.core.metering import Usage, get_usage, start_metering
from gym_asteroid_dodge.sb3.extra import FAST_OPTION_HINT, require_train_extra
from gym_asteroid_dodge.storage.files import TEMPORARY_PREFIX, atomic_write, require_empty_directory
from gym_asteroid_dodge.storage.runs import MANIFEST, Job, Run, list_run_directories
from gym_asteroid_dodge.training.compiled import run_compiled
from gym_asteroid_dodge.training.identity import compute_digest, is_same_job, open_finished_runs
from gym_asteroid_dodge.training.processes import ExecutionError, call_in_process
from gym_asteroid_dodge.training.recipes import PlannedRun, TrainOverrides, make_rl_zoo_arguments, plan_runs
from gym_asteroid_dodge.training.validation import NotStoredWarning, ValidationNote

ProgressCallback = Callable[[str, int, int, str], None]  # (env_id, steps, total_steps, note)
_MARKER = ".training"  # identifies the unfinished agent that an output directory is reserved for


def ignore_progress(*_: object) -> None:
    """Do nothing. This is the default progress callback."""


def train(
    agent: str, out: str | os.PathLike[str], seed: int = 0, progress: ProgressCallback = ignore_progress, **changes: Any
) -> Run:
    """Train an agent with its recipe, as `asteroid-dodge train` does. A repeated call skips finished components.

    Args:
        agent: A name in hyperparams/agents.yml, such as "flat", "hrl-compact" or "breakout-sarsa".
        out: The output directory, which must be new or empty. `load_agent` and `evaluate` then accept it.
        seed: The training seed.
        progress: Called periodically with a component's environment ID, its step count, its step budget and a note.
        **changes: Overrides of the recipe. `fast=True` runs a DQN or PPO recipe without PyTorch. `steps` and
            `manager_steps` are step budgets, and `settings`, `hyperparams` and `manager_hyperparams` are dictionaries.
            `joint=True` keeps training a worker with its manager, and `env_id` selects another environment for a
            classic algorithm.

    Returns:
        The finished run. Its `curve()` has the validation "score" against "paddle_steps" (environment steps).

    Examples:
        >>> from gym_asteroid_dodge import load_agent
        >>> from gym_asteroid_dodge.training import train
        >>> run = train("hrl-reach", "mine", fast=True, steps=2_000)
        >>> agent = load_agent("mine")
    """
    output_directory = Path(out).expanduser()
    plans = plan_runs(agent, seed, TrainOverrides(**to_builtin(changes)))
    with _reserve_directory(output_directory, [plan.job for plan in plans]):
        run = _train_or_reuse(plans[0], output_directory, None, progress)
        for plan in plans[1:]:
            run = _train_or_reuse(plan.with_worker(run.manifest.sha256), output_directory, run, progress)
        return run.copy_to(output_directory)


def _train_or_reuse(plan: PlannedRun, log_directory: Path, worker: Run | None, progress: ProgressCallback) -> Run:
    """Return the finished run of `plan` under `log_directory`, training it first if there is none."""
    job = plan.job
    finished_runs = open_finished_runs(list_run_directories(log_directory))
    cached_run = next((run for run in finished_runs if is_same_job(run.manifest.job, job)), None)
    run = cached_run or run_recipe(plan, log_directory, worker, progress)
    training = run.manifest.training
    note = "already finished" if cached_run else "finished"
    if training.steps < job.steps:
        note += f", on reaching its budget of {run.curve()['games'][-1]:,} episodes"
    if not cached_run:
        note += f", after {training.seconds:,.1f} s of learning"
    progress(job.env_id, min(training.steps, job.steps), job.steps, note)
    return run


def run_recipe(
    plan: PlannedRun, log_directory: Path, worker: Run | None = None, progress: ProgressCallback = ignore_progress
) -> Run:
    """Train one component into a new run under `log_directory`. An interrupted run is kept if it has trained."""
    job = plan.job
    run_training = run_compiled if plan.is_compiled else _run_rl_zoo

    def report(steps: int, note: str) -> None:
        progress(job.env_id, min(steps, job.steps), job.steps, note)

    log_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=log_directory) as temporary_directory:
        directory = Path(temporary_directory).resolve() / job.algo / f"{job.env_id}_1"  # RL Zoo's name for a first run
        try:
            run_training(plan, directory, worker, report)
            if not (directory / MANIFEST).exists() or not Run.open(directory).manifest.training.finished:
                raise ExecutionError(f"training on {job.env_id} did not finish")
        except BaseException:
            if (directory / MANIFEST).exists() and (best_step := Run.open(directory).manifest.training.best_step):
                report(best_step, f"stopped; its best weights are in {_move_run(directory, log_directory, job)}")
            raise
        return Run.open(_move_run(directory, log_directory, job))


def _move_run(directory: Path, log_directory: Path, job: Job) -> Path:
    """Move `directory` to the first unused ALGO/ID_NUMBER under `log_directory`, and return that path."""
    (log_directory / job.algo).mkdir(exist_ok=True)
    paths = (log_directory / job.algo / f"{job.env_id}_{number}" for number in count(1))
    return directory.rename(next(path for path in paths if not path.exists()))


def _run_rl_zoo(plan: PlannedRun, directory: Path, worker: Run | None, report: Callable[[int, str], None]) -> None:
    """Train `plan` with RL Zoo in a subprocess.

    Progress is read from its append-only log. On Windows, it could not replace a run's file that is open here.
    """
    require_train_extra(FAST_OPTION_HINT)
    log_directory = directory.parent.parent
    conf_file = f"gym_asteroid_dodge.hyperparams.{plan.config_name}"
    worker_path = str(worker.directory.resolve()) if worker else None
    arguments = make_rl_zoo_arguments(plan.job, conf_file, plan.hyperparam_overrides, worker_path)
    arguments += ["--verbose", "0", "--log-folder", str(log_directory)]
    log_path = log_directory / "output.log"
    log_path.touch()
    with log_path.open(encoding="utf-8") as log:

        def report_new_lines() -> None:
            for steps, note in re.findall(r"^step ([\d,]+) of [\d,]+: (.*)", log.read(), re.MULTILINE):
                report(int(steps.replace(",", "")), ValidationNote(note))

        usage = get_usage()
        run_usage = call_in_process(_run_rl_zoo_main, arguments, log_path, usage is not None, poll=report_new_lines)
    if usage:
        usage.merge(run_usage)


def _run_rl_zoo_main(arguments: list[str], log_path: Path, is_metered: bool) -> Usage | None:
    """Run `python -m rl_zoo3.train` with `arguments`, append its stdout to `log_path`, and return its usage."""
    usage = start_metering() if is_metered else None
    sys.argv[1:] = arguments
    warnings.simplefilter("error", NotStoredWarning)  # fail before training instead of after it
    with log_path.open("a", encoding="utf-8") as log, redirect_stdout(log):
        runpy.run_module("rl_zoo3.train", run_name="__main__", alter_sys=True)
    return usage


@contextmanager
def _reserve_directory(directory: Path, jobs: list[Job]) -> Iterator[None]:
    """Reserve `directory` for `jobs`. Raise `FileExistsError` if it has other contents, or another process has it."""
    marker = directory / _MARKER
    if (directory / MANIFEST).exists():
        stored_jobs = [_to_planned_job(run.manifest.job) for run in Run.open(directory).components]
        if len(stored_jobs) != len(jobs) or not all(map(is_same_job, stored_jobs, jobs, strict=True)):
            raise FileExistsError(
                f"{directory} contains an agent with another recipe, seed or code version; choose another directory"
            )
    else:
        key = compute_digest([job.model_dump(exclude={"code"}) for job in jobs])
        if not marker.exists():
            require_empty_directory(directory)
            # The marker is a nonempty directory, so that only one of several concurrent renames succeeds.
            with suppress(OSError), atomic_write(marker) as temporary_path:
                temporary_path.mkdir()
                (temporary_path / key).touch()
        if not (marker / key).exists():
            raise FileExistsError(f"{directory} is in use for an agent with another recipe or seed, or is not writable")
    try:
        yield
    finally:
        if (directory / MANIFEST).exists() or not list_run_directories(directory):
            shutil.rmtree(marker, ignore_errors=True)


def _to_planned_job(job: Job) -> Job:
    """Return a stored `job` without the values that are only known after training."""
    hyperparams = {name: value for name, value in job.hyperparams.items() if name != JOINT_FLAG}
    return job.model_copy(update={"worker": None, "hyperparams": hyperparams})
