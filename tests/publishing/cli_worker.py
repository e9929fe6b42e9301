"""A process that runs many CLI commands against one mock Hub, so that imports and kernel loading happen once.

`huggingface_hub` reads its endpoint on import, so this module imports it only after setting the environment.
"""

import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from subprocess import CompletedProcess


def start_worker(environ):
    """Return an executor for `run_command`, whose process has the environment variables `environ`."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialize, (environ,))


def _initialize(environ):
    os.environ.update(environ, HF_HUB_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")  # as `cli.main` does
    from huggingface_hub import constants

    from gym_asteroid_dodge.viewing import video

    assert environ["HF_ENDPOINT"] == constants.ENDPOINT
    video.DEFAULT_SECONDS = 1  # recording would otherwise take most of the time of `publish`


def run_command(arguments, cache_directory, token, offline):
    """Run `cli.main` in the worker, and return its exit code and output."""
    from huggingface_hub import constants

    from gym_asteroid_dodge import cli

    constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE = str(cache_directory), offline
    os.environ["HF_TOKEN"], sys.argv[1:] = token, map(str, arguments)
    with tempfile.TemporaryFile(buffering=0) as stdout, tempfile.TemporaryFile(buffering=0) as stderr:
        # Redirect the file descriptors, because logging handlers keep references to the original streams.
        os.dup2(stdout.fileno(), 1), os.dup2(stderr.fileno(), 2)
        exit_code = 0
        try:
            cli.main()
        except SystemExit as error:
            exit_code = error.code
        if isinstance(exit_code, str):  # the interpreter's handling of `sys.exit(message)`
            print(exit_code, file=sys.stderr)
            exit_code = 1
        sys.stdout.flush(), sys.stderr.flush()
        stdout.seek(0), stderr.seek(0)
        output = [file.read().decode(errors="replace") for file in (stdout, stderr)]
    return CompletedProcess(arguments, exit_code, *output)
