"""Detects changes to the inputs of a user's training function, which invalidate its cached scores.

`track_file_access` sees what Python imports and opens, anywhere on disk. It cannot see native code, child processes,
directory listings or existence checks, so `InputWatcher` also compares every file in the paths that the function is
likely to read. That scan skips Python files, so that editing one method does not retrain the others.
"""

import hashlib
import json
import logging
import os
import site
import sys
import sysconfig
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from gym_asteroid_dodge.storage.files import write_text
from gym_asteroid_dodge.studies.definition import MARKER_FILE, TrainingFunction
from gym_asteroid_dodge.training.identity import CORRUPTION_ERRORS, compute_digest

SNAPSHOT_FILE = "inputs.json"
MAX_WATCHED_FILES = 20_000  # per watched directory
# Logs, notebooks and documents, which shells, job schedulers and users write beside a study.
_IGNORED_SUFFIXES = (".log", ".out", ".ipynb", ".md", ".tex", ".pdf", ".svg")
_PROCESS_EVENTS = {"subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.fork"}
_NUMBA_CACHE_SUFFIXES = (".nbi", ".nbc")
_SYSTEM_DIRECTORIES = ("/proc", "/sys", "/etc", "/usr/share")
_LIBRARY_DIRECTORIES = (
    Path(__file__).parent.parent,
    *map(Path, (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())),
)
_MODIFIED = "modified during the run"  # matches no hash

type Dependencies = dict[str, str]  # SHA-256 by path
type Snapshot = dict[str, list[int]]  # size, mtime and ctime by absolute path

logger = logging.getLogger(__name__)
# `multiprocessing` raises no audit event, but imports such a module to start a process.
PROCESS_MODULE_PREFIX = "multiprocessing.popen_"


def track_file_access(directory: Path, temporary_directory: Path) -> Callable[[], tuple[Dependencies, set[str]]]:
    """Track this process's file access, and return a function that gives the dependencies and written paths so far.

    The dependencies are the imported modules and the files that were only read, except those of libraries and
    those in `temporary_directory`. If a child process was started, they also include every Python file under
    `directory` and the working directory. Their names are relative to `directory` where possible.
    """
    start_time, initial_modules, roots = time.time(), set(sys.modules), {directory, Path.cwd()}
    read_paths, written_paths = set[str](), set[str]()
    has_started_process = False

    def record_event(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal has_started_process
        has_started_process |= event in _PROCESS_EVENTS
        if event == "open" and not isinstance(arguments[0], int):
            paths = written_paths if arguments[2] & (os.O_WRONLY | os.O_RDWR) else read_paths
            paths.add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100
        elif event == "os.rename":
            written_paths.add(os.path.abspath(os.fsdecode(arguments[1])))  # noqa: PTH100

    def get_accessed_files() -> tuple[Dependencies, set[str]]:
        paths = {path for path in map(Path, read_paths - written_paths) if _is_data_file(path, directory)}
        for name in sys.modules.keys() - initial_modules:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str) and Path(file).is_absolute():
                paths.add(Path(file))
        if has_started_process or any(name.startswith(PROCESS_MODULE_PREFIX) for name in list(sys.modules)):
            paths.update(path for root in roots for path in _list_watched_paths(root) if path.suffix == ".py")
        dependencies = {}
        for path in sorted(paths):
            if path.is_file() and not is_library_path(path) and not path.is_relative_to(temporary_directory):
                was_modified = start_time < path.stat().st_mtime <= time.time()
                dependencies[_make_relative(path, directory).as_posix()] = (
                    _MODIFIED if was_modified else _hash_file(path)
                )
        return dependencies, set(written_paths)

    sys.addaudithook(record_event)
    return get_accessed_files


def drop_remote_files(dependencies: Dependencies) -> Dependencies:
    """Return `dependencies` without the absolute paths that exist only on a cluster worker."""
    return {
        name: sha256 for name, sha256 in dependencies.items() if not Path(name).is_absolute() or Path(name).exists()
    }


def has_changed_dependency(dependencies: Dependencies, directory: str) -> bool:
    paths = {Path(directory, name): sha256 for name, sha256 in dependencies.items()}
    return any(not path.is_file() or _hash_file(path) != sha256 for path, sha256 in paths.items())


def _is_data_file(path: Path, directory: Path) -> bool:
    """Return whether `path` can be a user's data, as opposed to a system file or a library's cache."""
    path = _make_relative(path, directory)
    is_cache = path.suffix in _NUMBA_CACHE_SUFFIXES or any(map(_is_hidden, path.parent.parts))
    return not is_cache and not any(map(path.is_relative_to, _SYSTEM_DIRECTORIES))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def is_library_path(path: Path) -> bool:
    return any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))


def _make_relative(path: Path, directory: Path) -> Path:
    return path.relative_to(directory) if path.is_relative_to(directory) else path


def _hash_file(path: Path) -> str:
    return _hash_file_version(path, *_get_file_stamp(path.stat()))


@lru_cache(maxsize=4_096)
def _hash_file_version(path: Path, *stamp: int) -> str:
    """Return the SHA-256 of `path`. It is cached, because every trial checks the same, possibly large, files."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_file_stamp(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]  # tar and rsync restore mtime, but not ctime


class InputWatcher:
    """Gives each watched path a version, which changes whenever anything but the study modifies a file under it.

    A training function may write beside its inputs. Its *outputs* are the paths that appear while it runs, and those
    that it opens for writing. `record_outputs` updates their snapshots without changing the version.
    """

    def __init__(self, output_directory: Path, study_path: Path | None) -> None:
        self._path = output_directory / SNAPSHOT_FILE
        self._excluded_paths = {output_directory.resolve(), study_path}
        self._checked_roots: set[str] = set()
        self._state: dict[str, Any] = {"versions": {}, "snapshots": {}, "outputs": [], "is_running": False}
        with suppress(*CORRUPTION_ERRORS):
            self._state |= json.loads(self._path.read_bytes())

    def get_versions(self, function: TrainingFunction, arguments: dict[str, Any]) -> list[str]:
        """Return the versions of the function's directory, the working directory and the paths in `arguments`."""
        directories = {Path(function.directory), Path.cwd()}
        # Any string may be a path, even one that does not exist yet. `Path.expanduser` would raise for "~5".
        names = {os.path.expanduser(text) for text in _iter_strings(arguments)}  # noqa: PTH111
        paths = directories | {directory / name for directory in directories for name in names}
        roots = set(map(os.path.normpath, paths))
        for root in roots - self._checked_roots:
            self._update_version(root)
        return sorted(self._state["versions"][root] for root in roots)

    @contextmanager
    def watch_outputs(self) -> Iterator[None]:
        """Record the outputs before and after a block that runs training functions, even if it is interrupted."""
        self._state["is_running"] = True
        self.record_outputs()
        try:
            yield
            self._state["is_running"] = False
        finally:
            self.record_outputs()

    def record_outputs(self, written_paths: Collection[str] = ()) -> None:
        """Add `written_paths` and any new paths to the outputs, and save the snapshots."""
        if not self._checked_roots:
            return
        outputs = set(self._state["outputs"])
        for root in self._checked_roots & self._state["snapshots"].keys():
            previous = self._state["snapshots"][root]
            if (current := self._take_snapshot(root)) is not None:
                outputs.update(path for path in current if path not in previous or path in written_paths)
                inputs = {path: stamp for path, stamp in previous.items() if path not in outputs}
                self._state["snapshots"][root] = inputs | {path: current[path] for path in outputs & current.keys()}
        self._state["outputs"] = sorted(outputs)
        write_text(self._path, json.dumps(self._state))

    def _update_version(self, root: str) -> None:
        self._checked_roots.add(root)
        previous, current = self._state["snapshots"].pop(root, None), self._take_snapshot(root)
        if current is None:
            logger.warning(
                "%s has more than %s files to check for changes, so training functions are not cached; "
                "put the study in a smaller directory, and run it from there",
                root,
                f"{MAX_WATCHED_FILES:,}",
            )
            self._state["versions"][root] = uuid.uuid4().hex
            return
        self._state["snapshots"][root] = current
        if previous is not None:
            changed = {path for path in previous | current if previous.get(path) != current.get(path)}
            if self._state["is_running"]:  # the study was killed before it could record its outputs
                changed.difference_update(self._state["outputs"])
            if not changed:
                return
            logger.warning("%s has changed, so training functions that may read it run again", min(changed))
        # With relative paths, a study that is moved along with its inputs keeps its scores.
        self._state["versions"][root] = compute_digest({path.removeprefix(root): current[path] for path in current})

    def _take_snapshot(self, root: str) -> Snapshot | None:
        """Return the stamps of `root` and the paths under it, or None if there are more than `MAX_WATCHED_FILES`."""
        paths = _list_watched_paths(Path(root), self._excluded_paths)
        if len(paths) > MAX_WATCHED_FILES:
            return None
        snapshot: Snapshot = {}
        for path in paths:
            with suppress(OSError, ValueError):  # the path is missing, unreadable or invalid
                if path.suffix != ".py" or str(path) == root:
                    snapshot[str(path)] = [] if path.is_dir() else _get_file_stamp(path.stat())
        return snapshot


def _list_watched_paths(root: Path, excluded_paths: Collection[Path | None] = ()) -> list[Path]:
    """Return `root` and the paths under it that are not ignored, stopping at one more than `MAX_WATCHED_FILES`."""

    def iter_paths() -> Iterator[Path]:
        pending = [root]
        while pending:
            path = pending.pop()
            if path not in excluded_paths and not is_library_path(path):
                yield path
                with suppress(OSError, ValueError):  # not a readable directory
                    pending += [child for child in path.iterdir() if not _is_ignored(child)]

    return list(islice(iter_paths(), MAX_WATCHED_FILES + 1))


def _is_ignored(path: Path) -> bool:
    """Return whether `path` is hidden, a log, a document, a study's output directory or a virtual environment."""
    if _is_hidden(path.name) or path.suffix in _IGNORED_SUFFIXES:
        return True
    if path.is_dir():
        return (path / MARKER_FILE).exists() or (path / "pyvenv.cfg").exists()
    with suppress(OSError):  # the file that stdout or stderr is redirected to is a log too
        return any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _iter_strings(value: Any) -> Iterator[str]:
    """Yield the strings in nested lists and dictionary values."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, (list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)
