import base64
import io
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from gym_asteroid_dodge.registration import IDS

ROOT = Path(__file__).parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
MANAGER_IDS = [env_id for env_id in IDS if "Manager" in env_id]
PAPER_AGENTS = ["flat", "hrl-reach", "hrl-full", "hrl-compact"]
parametrize_env_id = pytest.mark.parametrize("env_id", IDS)
requires_train_extra = pytest.mark.skipif(not find_spec("rl_zoo3"), reason="needs the train extra")
# The start of a script that runs `play`, which waits for a key.
KEY_PRESS_SCRIPT = """
import sys, threading, time
def post_key_presses():
    while not time.sleep(0.1):
        if "gym_asteroid_dodge.viewing.interactive" in sys.modules:
            from gym_asteroid_dodge.core.rendering import pygame
            if pygame.display.get_init():
                pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_RETURN))
threading.Thread(target=post_key_presses, daemon=True).start()
"""


def has_upper_bound(library):
    project = PYPROJECT["project"]
    requirements = map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["train"]])
    (requirement,) = (requirement for requirement in requirements if requirement.name == library)
    return any(specifier.operator == "<" for specifier in requirement.specifier)


def make_config_variables(directory):
    """Return the environment variables that move the user's configuration to `directory`."""
    return {"XDG_CONFIG_HOME": directory, "APPDATA": directory} | (
        {"HOME": directory} if sys.platform == "darwin" else {}
    )


def assert_tree_equal(actual, expected):
    """Assert equality of structure, dtypes and values."""
    if isinstance(actual, dict):
        assert actual.keys() == expected.keys()
        for key in actual:
            assert_tree_equal(actual[key], expected[key])
    elif isinstance(actual, (tuple, list)) or getattr(actual, "dtype", None) == np.dtype(object):
        for pair in zip(actual, expected, strict=True):
            assert_tree_equal(*pair)
    else:
        assert np.asarray(actual).dtype == np.asarray(expected).dtype
        assert np.array_equal(actual, expected), (actual, expected)


def collect_random_steps(env, steps, seed=0):
    """Return the results of `steps` seeded random steps, and of the resets between them."""
    results = []
    for action in np.random.default_rng(seed).integers(env.action_space.n, size=steps):
        results.append(env.step(action))
        if results[-1][2] or results[-1][3]:
            results.append(env.reset())
    return results


def iter_nested_contents(contents):
    """Yield `contents` and, if it is a zip, its members and the pickles that SB3 embeds in them."""
    yield contents
    if zipfile.is_zipfile(io.BytesIO(contents)):
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            for member in map(archive.read, archive.namelist()):
                yield member
                yield from map(base64.b64decode, re.findall(rb'":serialized:": "([^"]*)"', member))


def run_python(*arguments, check=True, cwd=None, **variables):
    """Run a new interpreter. A variable set to None is removed from its environment."""
    environment = {name: str(value) for name, value in (os.environ | variables).items() if value is not None}
    command = [sys.executable, *map(str, arguments)]
    environment["PYTHONIOENCODING"] = "utf-8"  # of the pipes alone: files are read as on any user's machine
    result = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=cwd, env=environment)
    assert not check or result.returncode == 0, result.stderr[-3000:]
    return result


def run_cli(*arguments, **options):
    return run_python("-m", "gym_asteroid_dodge", *arguments, **options)


def get_cli_error(*arguments, **options):
    """Run a command that must fail, and return its one-line error."""
    result = run_cli(*arguments, check=False, **options)
    assert result.returncode == 1 and result.stderr.count("\n") == 1, result.stderr
    return result.stderr
