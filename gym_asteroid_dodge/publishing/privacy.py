"""Removal of private data from a copy of a run: the user's functions, objects, credentials and paths."""

import re
import shlex
import warnings
from typing import Any

from gym_asteroid_dodge.sb3.normalization import has_user_attributes
from gym_asteroid_dodge.storage import sb3_zip
from gym_asteroid_dodge.storage.recipe import RecipeEntry, parse_entries
from gym_asteroid_dodge.storage.runs import Run, write_manifest
from gym_asteroid_dodge.training.recipes import join_command

_PUBLIC_PACKAGES = ("gym_asteroid_dodge", "gymnasium", "rl_zoo3", "sb3_contrib", "stable_baselines3")
# The hyperparameters that list classes with arguments, and the placeholder for each in the training command.
_PLACEHOLDERS = {"callback": "CALLBACKS", "env_wrapper": "WRAPPERS", "vec_env_wrapper": "WRAPPERS"}
_PATH_ROOT = r"(?:(?:~[\w.-]*)?/|[A-Za-z]:[\\/]|\\\\)"
_ABSOLUTE_PATH = re.compile(
    rf"""
    \A{_PATH_ROOT}.*                                # a whole value, which may contain spaces
    | (?<='){_PATH_ROOT}[^']+(?=')                  # a quoted string, likewise
    | (?<="){_PATH_ROOT}[^"]+(?=")
    | (?<![\w./\\~)\]]){_PATH_ROOT}/*[^\s'",)/]     # part of a value, but not a relative path or a division,
      [^\s'",)]*(?:\ \w[^\s'",)=]*[\\/][^\s'",)]*)* # up to the first space that is not inside a directory name
    """,
    re.VERBOSE | re.DOTALL,
)


def remove_private_data(run: Run) -> None:
    """Edit the files of one component in place. The removed data does not affect the agent's actions."""
    _clean_checkpoint(run)
    _redact_manifest(run)


def _clean_checkpoint(run: Run) -> None:
    """Remove the user's objects from the SB3 zip, or delete it and its statistics if that is impossible."""
    checkpoint, statistics_path = run.checkpoint, run.statistics_path
    is_shareable = True
    if statistics_path:
        pickled = statistics_path.read_bytes()
        is_shareable = sb3_zip.is_portable(pickled) and not has_user_attributes(pickled)
    if is_shareable and (checkpoint is None or sb3_zip.remove_user_objects(checkpoint)):
        return
    paths = [path for path in (checkpoint, statistics_path) if path]
    warnings.warn(
        f"{paths[0].name} is omitted, because the model or its VecNormalize has a user-defined class, function or "
        "attribute",
        stacklevel=1,
    )
    for path in paths:
        path.unlink()


def _redact_manifest(run: Run) -> None:
    job, training = run.manifest.job, run.manifest.training
    hyperparams, arguments = dict(job.hyperparams), shlex.split(training.command)
    for key, placeholder in _PLACEHOLDERS.items():
        entries = parse_entries(hyperparams.get(key))
        if (public_entries := _redact_entries(key, entries)) != entries:
            hyperparams[key] = [{item.target: item.kwargs} if item.kwargs else item.target for item in public_entries]
            arguments = [re.sub(rf"(?s)^({key}[:=]).*", rf"\1{placeholder}", argument) for argument in arguments]
    hyperparams, arguments = _redact_paths(hyperparams), _redact_paths(arguments)
    if (hyperparams, arguments) != (job.hyperparams, shlex.split(training.command)):
        job = job.model_copy(update={"hyperparams": hyperparams})
        training = training.model_copy(update={"command": join_command(arguments)})
        write_manifest(run.directory, run.manifest.model_copy(update={"job": job, "training": training}))


def _redact_entries(key: str, entries: list[RecipeEntry]) -> list[RecipeEntry]:
    """Return `entries` without other packages' callbacks or the arguments of a user's wrappers, which may be tokens."""
    if key == "callback":
        return [entry for entry in entries if entry.package == "gym_asteroid_dodge"]
    return [entry if entry.package in _PUBLIC_PACKAGES else RecipeEntry(entry.target, {}) for entry in entries]


def _redact_paths(value: Any) -> Any:
    """Return the JSON value `value` with "PATH" in place of each absolute path."""
    if isinstance(value, dict):
        return {_redact_paths(key): _redact_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_paths(item) for item in value]
    return _ABSOLUTE_PATH.sub("PATH", value) if isinstance(value, str) else value
