"""Every public name is in the API reference, with a docstring that has its arguments and an example that runs."""

import importlib
import inspect
import pkgutil
import pydoc
import re

import gymnasium as gym
import pytest

from tests.helpers import ROOT, parametrize_env_id, requires_train_extra, run_python
from tests.publishing.hub_server import Hub
from tests.publishing.test_hub import make_client_environ

pytest.importorskip("jax")
pytestmark = requires_train_extra

PUBLIC_MODULES = ["agents", "core", "evaluation", "jax", "publishing", "studies", "training", "viewing", "wrappers"]
LISTED = re.findall(r":: (\S+)\n(?: +:members: (.*))?", (ROOT / "docs/api.rst").read_text(encoding="utf-8"))
NAMES = [
    name + suffix
    for name, members in LISTED
    for suffix in ("", *(f".{name_part}" for name_part in re.findall(r"\w+", members)))
]
# Users receive these, and never construct them. The last takes SB3's own arguments.
WITHOUT_ARGUMENTS = ("Agent", "Trial", "MaskedDQNPolicy")
RUNNER = """
import doctest, pkgutil, sys
for name in sys.argv[1:]:
    text = pkgutil.resolve_name(name).__doc__
    test = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, name, name, 0)
    assert doctest.DocTestRunner(verbose=False).run(test, out=sys.stderr.write) == (0, len(test.examples)), name
"""


def test_api_reference_lists_every_public_name():
    listed = [pkgutil.resolve_name(name) for name in NAMES]
    for module in map(
        importlib.import_module,
        ["gym_asteroid_dodge", *(f"gym_asteroid_dodge.{name_part}" for name_part in PUBLIC_MODULES)],
    ):
        assert [name for name in module.__all__ if getattr(module, name) not in listed] == []


def test_docstrings_have_arguments_and_examples():
    for name in NAMES:
        public = pkgutil.resolve_name(name)
        text, _, example = inspect.cleandoc(public.__doc__).partition("\nExamples:\n")
        assert ">>> " in example and "docs/" not in text, name
        if not name.endswith((*WITHOUT_ARGUMENTS, "Stream")):
            documented = re.findall(r"\w+", " ".join(re.findall(r"^    ([\w*, ]+): ", text, re.M)))
            assert set(inspect.signature(public).parameters) - {"self"} <= set(documented), name


def test_docstring_examples_run(tmp_path):
    hub = Hub()
    run_python("-c", RUNNER, *NAMES, cwd=tmp_path, **make_client_environ(hub, tmp_path / "home"))
    hub.shutdown()


@parametrize_env_id
def test_signature_lists_every_setting(env_id):
    env = gym.make(env_id).unwrapped
    assert type(env).__name__ in [name.rpartition(".")[2] for name in NAMES]
    assert env.engine.task.arguments.keys() <= inspect.signature(type(env)).parameters.keys()
    assert "**settings" not in pydoc.render_doc(env)
