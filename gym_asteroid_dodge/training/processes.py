"""Isolation of a call in a subprocess. RL Zoo and user functions seed global generators, and may patch Gymnasium."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

_SINGLE_THREAD_VARIABLES = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_POLL_INTERVAL_SECONDS = 0.2


class ExecutionError(RuntimeError):
    """A picklable record of a failed call, with the type and message of the original exception, if there was one."""

    traceback = ""  # the formatted traceback of the original exception
    files: dict[str, bytes] | None = None  # the files that the call saved before it failed


def call_in_process(function: Callable[..., Any], *arguments: Any, poll: Callable[[], None] = lambda: None) -> Any:
    """Return `function(*arguments)`, computed in a single-threaded subprocess that exits if this process does.

    `poll` is called periodically until then.
    """
    with tempfile.TemporaryDirectory() as directory:
        call_path, result_path = Path(directory, "call"), Path(directory, "result")
        call_path.write_bytes(pickle.dumps((function, arguments)))
        command = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
        command += [str(os.getpid()), str(call_path), str(result_path)]
        python_path = os.pathsep.join(map(os.path.abspath, sys.path))
        variables = os.environ | _SINGLE_THREAD_VARIABLES | {"PYTHONPATH": python_path}
        with subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL) as process:
            try:
                while process.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_INTERVAL_SECONDS)
                    poll()
            finally:
                process.kill()
        if process.returncode or not result_path.exists():
            raise ExecutionError(f"the subprocess exited with status {process.returncode}")
        result, error = pickle.loads(result_path.read_bytes())
    if error:
        raise error
    return result


def capture_error(
    function: Callable[..., Any], *arguments: Any, error_types: tuple[type[BaseException], ...] = (Exception,)
) -> tuple[Any, ExecutionError | None]:
    """Call `function`, and return `(result, None)`, or `(None, error)` if it raises one of `error_types`."""
    try:
        return function(*arguments), None
    except error_types as cause:
        error = cause if isinstance(cause, ExecutionError) else ExecutionError(f"{type(cause).__name__}: {cause}")
        error.traceback = error.traceback or traceback.format_exc()
        return None, error


def exit_with_parent(parent_pid: int) -> None:
    """Exit this process when its parent exits or is killed. This has no effect on Windows, where `getppid` is fixed."""

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_POLL_INTERVAL_SECONDS)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch_parent, daemon=True).start()


def main() -> None:
    """Run the pickled call. This is the entry point of the subprocess that `call_in_process` starts."""
    parent_pid, call_path, result_path = sys.argv[1:]
    exit_with_parent(int(parent_pid))
    function, arguments = pickle.loads(Path(call_path).read_bytes())
    result = capture_error(function, *arguments, error_types=(Exception, SystemExit))
    Path(result_path).write_bytes(pickle.dumps(result))
