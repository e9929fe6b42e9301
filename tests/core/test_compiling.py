"""Kernel argument checks and the disk cache."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum

import llvmlite.binding
import numba
import numpy as np
import pytest

from gym_asteroid_dodge.core import rng
from gym_asteroid_dodge.core.compiling import ArraySpec, Kernel, compute_cache_key
from gym_asteroid_dodge.core.kernels import compile_read_field
from gym_asteroid_dodge.nn import dense
from tests.helpers import ROOT, run_python

FIRST_STEP_SCRIPT = """
import sys, gymnasium as gym
env = gym.make("gym_asteroid_dodge:" + sys.argv[1])
env.reset(seed=0)
print(env.step(1)[1])
"""
# Prints 7. It uses the package's smallest kernel, which compiles much faster than an environment.
READ_FIELD_SCRIPT = """
import numpy as np
from gym_asteroid_dodge.core.kernels import compile_read_field
states, values = np.array([(7,)], [("score", "i4")]), np.zeros(1, np.int64)
compile_read_field(states.dtype, "score")(states, values)
print(values[0])
"""
# A kernel and its dependencies, in separate modules outside core/. Numba tracks only the kernel's own file.
PROBE_MODULES = {
    "nn/probe.py": """
from collections import namedtuple
from gym_asteroid_dodge.core import inline

SCALE = 10
Pair = namedtuple("Pair", "left right")

@inline
def scale_left(pair):
    return SCALE * pair.left
""",
    "nn/probe_kernel.py": """
import numba
from gym_asteroid_dodge.core.compiling import Kernel
from gym_asteroid_dodge.nn.probe import Pair, scale_left

def run_kernel():
    def call_probe(pair):
        return scale_left(pair)

    pair = Pair(left=1, right=2)
    return Kernel(call_probe, numba.typeof(pair))(pair)
""",
}


@pytest.fixture
def package_copy(tmp_path):
    """Return the directory of a copy of the package that includes `PROBE_MODULES` and has no cache."""
    directory = tmp_path / "gym_asteroid_dodge"
    shutil.copytree(ROOT / "gym_asteroid_dodge", directory, ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in PROBE_MODULES.items():
        (directory / name).write_text(source)
    return directory


def run_probe(package_copy, before_compiling=""):
    script = (
        f"from gym_asteroid_dodge.nn import probe, probe_kernel\n{before_compiling}\nprint(probe_kernel.run_kernel())"
    )
    # Without -B, Python could reuse the bytecode of a file that was edited within a second and kept its size.
    return int(run_python("-B", "-c", script, cwd=package_copy.parent, NUMBA_CACHE_DIR=None).stdout)


def test_kernel_validates_arrays():
    def add(source, total):
        for i in range(len(source)):
            total[i] += source[i]

    kernel = Kernel(add, ArraySpec(np.int64), ArraySpec(np.int64))
    ones, read_only, total = np.ones(4, np.int64), np.ones(4, np.int64), np.zeros(4, np.int64)
    read_only.flags.writeable = False
    for invalid in (ones.astype(np.int32), ones.astype(">i8"), ones[:, None], ones.repeat(2)[::2], read_only, [1] * 4):
        for call in (kernel, kernel.bind):
            with pytest.raises(TypeError, match="argument 1 of add"):
                call(ones, invalid)
    with pytest.raises(ValueError, match="must have 4 rows, got 3"):
        kernel(ones, ones[:3])
    kernel(ones, total)
    kernel.bind(ones, total)()
    assert total.tolist() == [2] * 4


def test_kernel_rejects_disabled_jit(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
        compile_read_field(np.dtype([("never_compiled", "i4")]), "never_compiled")


def test_cache_key_depends_on_cpu(monkeypatch):
    keys = [compute_cache_key(dense.forward, ())]
    monkeypatch.setattr(llvmlite.binding, "get_host_cpu_name", lambda: "other")
    keys.append(compute_cache_key(dense.forward, ()))
    monkeypatch.setattr(numba.config, "CPU_FEATURES", "+sse2")
    keys.append(compute_cache_key(dense.forward, ()))
    assert None not in keys and len(set(keys)) == 3


@pytest.mark.parametrize(
    "values",
    [
        (np.float32, np.float64),
        (numba.int16, numba.int32),
        (np.dtype("i4"), np.dtype("i8")),
        (np.zeros((2, 3)), np.zeros((3, 2))),
        (np.tanh, np.exp),
        (IntEnum("Move", "LEFT RIGHT"), IntEnum("Move", "RIGHT LEFT")),
    ],
    ids=["scalar_type", "numba_type", "dtype", "array_shape", "ufunc", "enum"],
)
def test_cache_key_depends_on_globals(monkeypatch, values):
    keys = []
    for value in values:
        monkeypatch.setattr(rng, "GOLDEN_GAMMA", value)  # any global that the function references
        keys.append(compute_cache_key(rng.get_random_bits, ()))
    assert None not in keys and len(set(keys)) == 2


def test_source_edits_invalidate_cache(package_copy):
    path = package_copy / "nn/probe.py"
    assert run_probe(package_copy) == 10
    assert list(package_copy.rglob("*.nbc"))
    for old, new, expected in [("SCALE = 10", "SCALE = 20", 20), ("left right", "right left", 20), (" * ", " + ", 21)]:
        path.write_text(path.read_text().replace(old, new))
        assert run_probe(package_copy) == expected


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ("import pathlib; path = pathlib.Path(probe.__file__); path.write_text(path.read_text() + 'SCALE = 20')", 20),
        ("probe.SCALE = 30", 10),
    ],
    ids=["file", "memory"],
)
def test_edit_after_import_does_not_cache_stale_code(package_copy, edit, expected):
    run_probe(package_copy, before_compiling=edit)
    assert run_probe(package_copy) == expected


def test_concurrent_processes_share_empty_cache(tmp_path):
    def get_first_reward(env_id):
        return float(run_python("-c", FIRST_STEP_SCRIPT, env_id, NUMBA_CACHE_DIR=tmp_path).stdout)

    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(get_first_reward, ["AsteroidDodge-v0", "PaddleBreakout-v0"] * 2)) == [0.01, 0.0] * 2
    modification_times = get_modification_times()
    assert len(modification_times) == 4  # a reset kernel and a step kernel for each id
    assert get_first_reward("AsteroidDodge-v0") == 0.01
    assert get_modification_times() == modification_times


def test_truncated_cache_files_are_rewritten(tmp_path):
    run_python("-c", READ_FIELD_SCRIPT, NUMBA_CACHE_DIR=tmp_path)
    for pattern, kept_fraction in [("*.nbc", 0.5), ("*.nbi", 0)]:
        (path,) = tmp_path.rglob(pattern)
        contents = path.read_bytes()
        path.write_bytes(contents[: int(len(contents) * kept_fraction)])
        assert run_python("-c", READ_FIELD_SCRIPT, NUMBA_CACHE_DIR=tmp_path).stdout == "7\n"
        assert path.stat().st_size > 0.9 * len(contents)


@pytest.mark.skipif(sys.platform != "linux", reason="sets Linux's home directory variables")
def test_kernel_compiles_without_writable_cache_directory(package_copy):
    blocker = package_copy / "core/__pycache__"
    blocker.touch()  # unlike permissions, a file at the directory's path also blocks root
    variables = {"HOME": blocker, "XDG_CACHE_HOME": blocker, "NUMBA_CACHE_DIR": None}
    assert run_python("-c", READ_FIELD_SCRIPT, cwd=package_copy.parent, **variables).stdout == "7\n"


@pytest.mark.skipif(sys.platform != "linux", reason="limits file sizes with setrlimit")
def test_kernel_compiles_on_full_disk(tmp_path):
    script = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))" + READ_FIELD_SCRIPT
    assert run_python("-B", "-c", script, NUMBA_CACHE_DIR=tmp_path).stdout == "7\n"
