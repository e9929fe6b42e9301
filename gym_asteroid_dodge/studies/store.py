"""A study's output directory, which caches runs and scores under the digest of everything that determines them."""

import json
import shutil
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gym_asteroid_dodge.storage.files import atomic_write, is_nonempty, write_text
from gym_asteroid_dodge.storage.runs import MANIFEST, Job, Run, get_versions
from gym_asteroid_dodge.studies.definition import BENCHMARK_NAME, BENCHMARK_VERSION, MARKER_FILE, Audit
from gym_asteroid_dodge.studies.results import read_variant_names
from gym_asteroid_dodge.training.identity import (
    CORRUPTION_ERRORS,
    compute_digest,
    compute_job_keys,
    is_same_job,
    open_finished_runs,
)
from gym_asteroid_dodge.training.processes import ExecutionError

FORMAT_VERSION = 1
REPORT_FILE, TRACEBACK_FILE = "report.md", "traceback.txt"
SCORECARD_TITLE = "# Scorecard"

type Files = dict[str, bytes]  # contents by relative path
type ScoreKey = dict[str, Any]


class Score(NamedTuple):
    """The test episodes of one trial. The optional fields are set only for a training function."""

    episodes: dict[str, np.ndarray]
    config_label: str
    curve: dict[str, list[float]] | None = None
    audit: Audit | None = None
    dependencies: dict[str, str] | None = None  # see `track_file_access`
    written_paths: Collection[str] = ()  # not stored with the score
    model_files: Files | None = None  # stored in the model directory


def read_files(directory: Path) -> Files:
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_files(files: Files, directory: Path) -> Path:
    """Write `files` into `directory`, and return `directory`."""
    for name, contents in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(contents)
    return directory


def _replace_directory(directory: Path, files: Files) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    with atomic_write(directory) as temporary_path:
        write_files(files, temporary_path)


class StudyStore:
    """The cache in a study's output directory. Writes are atomic, and a corrupt entry counts as missing."""

    def __init__(self, directory: Path, study_name: str, variants: Collection[str]) -> None:
        """Open or create `directory`. Raise FileExistsError if this study would overwrite other results in it."""
        self.directory = directory
        marker = directory / MARKER_FILE
        if marker.exists():
            metadata = json.loads(marker.read_bytes())
            if metadata["format"] > FORMAT_VERSION:
                raise ValueError(
                    f"out={directory} must have format {FORMAT_VERSION} or older, got a newer format "
                    f"({metadata['format']}); upgrade gym-asteroid-dodge to read it"
                )
            if conflict := self._find_conflict(metadata.get("study"), study_name, variants):
                raise FileExistsError(
                    f"out={directory} holds the results of {conflict}, which {study_name} would overwrite; "
                    "choose another directory, and pass this one to --reuse"
                )
            version = metadata.get("benchmark_version", 1)
            if study_name == BENCHMARK_NAME and version != BENCHMARK_VERSION:
                raise FileExistsError(
                    f"out={directory} is from benchmark version {version}, whose results cannot be mixed with those "
                    f"of version {BENCHMARK_VERSION}; choose another directory"
                )
        elif is_nonempty(directory):
            raise FileExistsError(f"out={directory} must be an empty directory or contain {MARKER_FILE}")
        metadata = {"format": FORMAT_VERSION, "study": study_name, "benchmark_version": BENCHMARK_VERSION}
        write_text(marker, json.dumps(metadata) + "\n")

    def _find_conflict(self, owner: str | None, study_name: str, variants: Collection[str]) -> str | None:
        """Return the name of the study whose results `study_name` would overwrite, or None if there is none.

        `owner` is the study that last used the directory. Version 0.2 did not record it.
        """
        report = self.directory / REPORT_FILE
        if owner == study_name == BENCHMARK_NAME or not report.exists():
            return None
        if report.read_bytes().startswith(SCORECARD_TITLE.encode()):
            return None if study_name == BENCHMARK_NAME else "the benchmark"
        if study_name == BENCHMARK_NAME:
            return owner or "a study"
        stored_variants = read_variant_names(self.directory)
        keeps_all_variants = stored_variants.issubset(variants)
        is_edited_study = owner == study_name and not stored_variants.isdisjoint(variants)
        return None if keeps_all_variants or is_edited_study else owner

    def find_run(self, job: Job) -> Run | None:
        return next(open_finished_runs(self.directory / "runs" / key for key in compute_job_keys(job)), None)

    def save_run(self, job: Job, files: Files) -> None:
        _replace_directory(self.directory / "runs" / compute_job_keys(job)[0], files)

    def import_runs(self, directories: Iterable[Path], jobs: list[Job]) -> None:
        """Copy in any runs of `jobs` that `train`, RL Zoo or another study has finished under `directories`."""
        missing = {compute_job_keys(job)[-1]: job for job in jobs}
        manifests = (path for directory in directories for path in sorted(directory.rglob(MANIFEST)))
        for run in open_finished_runs(path.parent for path in manifests):
            key = compute_job_keys(run.manifest.job)[-1]
            if key in missing and is_same_job(run.manifest.job, missing[key]):
                with tempfile.TemporaryDirectory() as temporary_directory:
                    self.save_run(missing.pop(key), read_files(run.copy_to(Path(temporary_directory)).directory))

    def load_score(self, key: ScoreKey) -> Score | None:
        """Return the score stored under `key`, without its model files, or None if there is none."""
        with suppress(*CORRUPTION_ERRORS), np.load(self._get_score_path(key)) as arrays:
            metadata = json.loads(arrays["about"].item())
            episodes = {name: arrays[name] for name in arrays if name != "about"}
            audit = Audit(*metadata["audit"]) if metadata.get("audit") else None
            return Score(episodes, metadata["conditions"], metadata["curve"], audit, metadata["dependencies"])
        return None

    def save_score(self, key: ScoreKey, score: Score) -> None:
        if score.model_files:  # written first, because the score file marks the trial as complete
            _replace_directory(self.get_model_directory(key, score), score.model_files)
        metadata = {
            "settings": key,
            "conditions": score.config_label,
            "curve": score.curve,
            "audit": score.audit,
            "versions": get_versions(),
            "dependencies": score.dependencies,
        }
        arrays: dict[str, Any] = {"about": json.dumps(metadata), **score.episodes}
        with atomic_write(self._get_score_path(key)) as temporary_path:
            np.savez_compressed(temporary_path, **arrays)

    def save_failure(self, task_id: str, error: ExecutionError) -> Path:
        """Save a failed task's traceback and files in a new directory, and return that directory."""
        candidates = (self.directory / "failures" / f"{task_id}_{number}" for number in count(1))
        directory = next(path for path in candidates if not path.exists())
        _replace_directory(directory, {TRACEBACK_FILE: error.traceback.encode()} | (error.files or {}))
        return directory

    def get_model_directory(self, key: ScoreKey, score: Score) -> Path:
        """Return the directory for the files that a training function saved in its `model_folder`."""
        return self.directory / "models" / compute_digest(key | (score.dependencies or {}))

    def _get_score_path(self, key: ScoreKey) -> Path:
        return self.directory / "scores" / f"{compute_digest(key)}.npz"
