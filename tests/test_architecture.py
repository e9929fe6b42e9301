"""Imports follow the layers and are acyclic, and only an environment's package names that environment."""

import ast
import re
from graphlib import TopologicalSorter

import pytest

from tests.helpers import PYPROJECT, ROOT

PACKAGE = ROOT / "gym_asteroid_dodge"
ENV_PACKAGES = ["dodge", "breakout"]
# Each may import those in the groups before its own.
LAYERS = [
    ["registration", "zoo"],
    ["core"],
    ["nn"],
    ["storage"],
    [*ENV_PACKAGES, "hyperparams", "jax"],
    ["agents", "algorithms", "models", "wrappers"],
    ["sb3"],
    ["evaluation"],
    ["viewing", "training"],
    ["publishing"],
    ["studies"],
    ["cli"],
    ["__init__", "__main__"],
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}
ROOT_EXPORTS = {"load_agent": "agents", "evaluate": "evaluation", "load_results": "evaluation", "__version__": "zoo"}
TORCH_PACKAGES = ["models", "sb3", "training"]
FACADES = ["__init__", "wrappers"]  # these export the environments' IDs and wrappers for users
ENV_NAME_PATTERN = re.compile(r"AsteroidDodge|Breakout|^(dodge|breakout)\b")
SOURCES = {path.relative_to(PACKAGE): path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}


def iter_imports(source):
    """Yield the dotted name of every import in `source`, at any depth."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)


def find_violations(package, source):
    for name in iter_imports(source):
        library, imported_package, *_ = (*name.split("."), "__init__")
        imported_package = ROOT_EXPORTS.get(imported_package, imported_package)
        if not library or (
            library in ("torch", "stable_baselines3", "sb3_contrib", "rl_zoo3") and package not in TORCH_PACKAGES
        ):
            yield name
        is_internal = library == "gym_asteroid_dodge" and imported_package != package
        if is_internal and (
            RANK[imported_package] >= RANK[package] or (imported_package in ENV_PACKAGES and package not in FACADES)
        ):
            yield name
    if package not in ENV_PACKAGES + FACADES:
        constants = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
        # Prose, such as a command's help, may give an id as an example.
        yield from (text for text in map(str, constants) if " " not in text and ENV_NAME_PATTERN.search(text))


def test_source_follows_layering_rules():
    violations = {
        path: list(find_violations(path.parts[0].removesuffix(".py"), source)) for path, source in SOURCES.items()
    }
    assert {path: names for path, names in violations.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import gym_asteroid_dodge.cli",
        "import gym_asteroid_dodge",
        "from gym_asteroid_dodge import evaluate",
        "from ..cli import app",
        "def later():\n    import torch.nn",
        "from gym_asteroid_dodge.dodge.rules import LAST",
        "env_id = 'PaddleBreakout-v0'",
    ],
)
def test_violation_is_detected(source):
    assert list(find_violations("agents", source))


def test_unchecked_kernels_are_confined():
    modules = {path.as_posix() for path, source in SOURCES.items() if ".unchecked" in source}
    assert modules == {"core/compiling.py", "core/engine.py", "nn/network.py"}


def test_wheel_includes_every_package():
    listed = PYPROJECT["tool"]["setuptools"]["packages"]
    for path in PACKAGE.rglob("__init__.py"):
        assert ".".join(path.parent.relative_to(ROOT).parts) in listed


def test_module_imports_are_acyclic():
    paths = {".".join((PACKAGE.name, *path.with_suffix("").parts)): path for path in SOURCES if path.stem != "__init__"}
    graph = {}
    for module, path in paths.items():
        names = set(iter_imports(SOURCES[path]))
        graph[module] = (names | {name.rpartition(".")[0] for name in names}) & paths.keys()
    assert any(graph.values())
    TopologicalSorter(graph).prepare()  # raises CycleError
