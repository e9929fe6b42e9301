"""Training with a compiled algorithm, into a run directory with RL Zoo's layout."""

import shutil
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

from gym_asteroid_dodge.agents.builtin import make_agent
from gym_asteroid_dodge.algorithms import COMPILED_ALGORITHMS
from gym_asteroid_dodge.algorithms.zoo_settings import JOINT_FLAG, remove_job_flags
from gym_asteroid_dodge.core.game import make_task
from gym_asteroid_dodge.core.metering import record_steps
from gym_asteroid_dodge.nn.network import NonFiniteError
from gym_asteroid_dodge.storage.recipe import has_callback
from gym_asteroid_dodge.storage.runs import CURVE, WORKER, Run, write_manifest
from gym_asteroid_dodge.storage.weights import WEIGHTS, Policy, save_policy
from gym_asteroid_dodge.training.recipes import PlannedRun
from gym_asteroid_dodge.training.validation import Validator

_SAVE_INTERVAL_SECONDS = 0.1  # a short run validates every few milliseconds, and saving takes as long
_DIVERGENCE_THRESHOLD = 1e15  # for the absolute value of a weight


def run_compiled(plan: PlannedRun, directory: Path, worker: Run | None, report: Callable[[int, str], None]) -> None:
    """Train `plan` and save its best checkpoint in `directory`. `report(steps, note)` follows each validation."""
    job = plan.job
    algorithm = COMPILED_ALGORITHMS[job.algo]
    settings: Any = algorithm.settings_class(**remove_job_flags(job.hyperparams))
    is_joint = has_callback(job.hyperparams, "JointTraining")
    report(0, "starting")
    task = make_task(job.env_id, job.env_kwargs)
    checkpoints = algorithm.iter_checkpoints(job, task, settings, worker)
    best = next(checkpoints)  # compiles the kernels, before the validator's timer starts
    validator = Validator(job.env_id, job.seed, settings.by, settings.episodes)
    if worker and not is_joint:
        worker.copy_to(directory / WORKER)

    def save_best(finished: bool) -> None:
        if is_joint:
            save_joint_worker(best.worker, env_steps, directory / WORKER)
        validator.save_curve(directory / CURVE)
        validator.save_best(directory, job, best.policy, finished, plan.command)

    has_unsaved_best, env_steps = False, 0
    last_save_time = time.monotonic()
    try:
        for checkpoint in chain([best], checkpoints):
            validator.stop_timer()
            record_steps(checkpoint.env_steps - env_steps, checkpoint.env_settings or task.settings)
            env_steps = checkpoint.env_steps
            if _has_diverged(checkpoint.policy):
                raise NonFiniteError
            agent = make_agent(job.env_id, job.env_kwargs, checkpoint.policy, checkpoint.worker)
            is_trained = checkpoint.steps > 0
            if validator.validate(agent, checkpoint.steps, env_steps, checkpoint.episode_count, is_trained):
                best, has_unsaved_best = checkpoint, is_trained
            if has_unsaved_best and time.monotonic() - last_save_time >= _SAVE_INTERVAL_SECONDS:
                save_best(finished=False)
                has_unsaved_best, last_save_time = False, time.monotonic()
            report(checkpoint.steps, validator.format_last_score())
            validator.start_timer()
    except NonFiniteError:
        shutil.rmtree(directory, ignore_errors=True)
        raise FloatingPointError(
            f"{job.algo} diverged, and was not saved; lower its step_size or learning_rate"
        ) from None
    except BaseException:
        if has_unsaved_best:
            save_best(finished=False)
        raise
    save_best(finished=True)


def _has_diverged(policy: Policy) -> bool:
    return any(array.dtype.kind == "f" and abs(array).max() > _DIVERGENCE_THRESHOLD for array in policy.arrays)


def save_joint_worker(worker: Any, env_steps: int, directory: Path) -> Run:
    """Copy the run of `worker` to `directory`, with its weights after `env_steps` steps of joint training."""
    manifest = worker.run.copy_to(directory).manifest
    job = manifest.job.model_copy(update={"hyperparams": manifest.job.hyperparams | {JOINT_FLAG: True}})
    training = manifest.training.model_copy(update={"steps": manifest.training.steps + env_steps})
    sha256 = save_policy(worker.policy, directory / WEIGHTS)
    write_manifest(directory, manifest.model_copy(update={"sha256": sha256, "job": job, "training": training}))
    return Run.open(directory)
