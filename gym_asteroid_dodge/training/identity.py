"""Cache keys for runs. A run is identified by its job, which includes the version of the code that trained it."""

import hashlib
import inspect
import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gym_asteroid_dodge.registration import get_game
from gym_asteroid_dodge.storage.runs import Job, Run

# Increment this whenever a change alters trajectories, trained weights or scores. Cached runs are then retrained.
RESULTS_VERSION = 1
CORRUPTION_ERRORS = (ValueError, OSError, EOFError, KeyError, zipfile.BadZipFile)
_PACKAGE_DIRECTORY = Path(__file__).parent.parent


def compute_digest(value: Any) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of `value` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(_encode_keys(value), sort_keys=True).encode()).hexdigest()[:16]


def _encode_keys(value: Any) -> Any:
    """Replace non-string keys with tagged strings, since `json` conflates 0 with "0" and cannot sort mixed keys."""
    if isinstance(value, dict):
        return {key if isinstance(key, str) else f"\0{key!r}": _encode_keys(item) for key, item in value.items()}
    return [_encode_keys(item) for item in value] if isinstance(value, (list, tuple)) else value


def get_code_version(*env_ids: str) -> str:
    """Return `RESULTS_VERSION`, followed by a digest of the source of the user-defined environments in `env_ids`."""
    files = {Path(inspect.getfile(inspect.unwrap(get_game(env_id).advance))) for env_id in env_ids}
    directories = sorted({file.parent for file in files if not file.is_relative_to(_PACKAGE_DIRECTORY)})
    # Subdirectories are skipped, because they may contain a whole virtual environment.
    sources = [path.read_bytes().hex() for directory in directories for path in sorted(directory.glob("*.py"))]
    return f"{RESULTS_VERSION}-{compute_digest(sources)}" if sources else str(RESULTS_VERSION)


def compute_job_keys(job: Job) -> list[str]:
    """Return the cache key of `job`, followed by its key in format 1, which had no `start` and no `code`."""
    keys = [compute_digest(job.model_dump())]
    if not job.start:
        keys.append(compute_digest(job.model_dump(exclude={"start", "code"})))
    return keys


def is_same_job(stored: Job, planned: Job) -> bool:
    """Return whether the jobs are equal. A stored job of format 1 has no code version, and matches any."""
    return stored.model_copy(update={"code": stored.code or planned.code}) == planned


def open_finished_runs(directories: Iterable[Path]) -> Iterator[Run]:
    """Yield the finished runs among `directories`. A corrupt run is skipped, so that it is retrained."""
    for directory in directories:
        with suppress(*CORRUPTION_ERRORS):
            run = Run.open(directory)
            if run.manifest.training.finished and run.curve() and all(each.load_policy() for each in run.components):
                yield run
