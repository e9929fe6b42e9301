"""PufferLib 3.0's Breakout, the fastest small environment that we know of, compiled from its source package.

`pip install pufferlib` would also fetch a graphics library. This compiles only Breakout, without rendering and
with full optimization, into the Python environment.

It is compiled for the same instruction set as Numba's kernels. To measure AVX2 on a CPU with AVX-512, set both
`NUMBA_CPU_NAME=haswell` and `NUMBA_CPU_FEATURES=+avx2`: with only the name, Numba keeps the host's features.
"""

import hashlib
import importlib.util
import io
import os
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import urllib.request
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from llvmlite import binding
from numba.core import config

SOURCE_URL = (
    "https://files.pythonhosted.org/packages/7c/e1/"
    "5292f9b69c6263707b40ba04a87e6b9bcc177281d31092f77afd90c412f1/pufferlib-3.0.0.tar.gz"
)
SHA256 = "7df3a3e3f5f894d78d2a1f5374097890aec01473183e748abefe4f3faa10eaa9"
# PufferLib's defaults, except one frame per step, as in our environments.
BOARD = {"frameskip": 1, "width": 576, "height": 330, "brick_rows": 6, "brick_cols": 18, "continuous": False}
SIZES = {"paddle": (62, 8), "ball": (32, 32), "brick": (32, 12)}
OBSERVATION_SIZE = 118


class PufferBreakout:
    """The interface that `make_vec_stepper` needs, with less overhead per step than PufferLib's own class."""

    action_space = spaces.Discrete(3)

    def __init__(self, num_envs: int) -> None:
        self.num_envs, self._step = num_envs, load_library().vec_step
        self._actions, rewards = np.zeros((2, num_envs), np.float32)
        observations, flags = np.zeros((num_envs, OBSERVATION_SIZE), np.float32), np.zeros((2, num_envs), bool)
        sizes = {
            f"{part}_{side}": size[i] for part, size in SIZES.items() for i, side in enumerate(("width", "height"))
        }
        self._handle = load_library().vec_init(
            observations, self._actions, rewards, *flags, num_envs, 0, **BOARD, **sizes
        )
        self._outputs = observations, rewards, *flags, None

    def reset(self) -> None:
        load_library().vec_reset(self._handle, 0)

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        self._actions[:] = actions
        self._step(self._handle)
        return self._outputs


@cache
def load_library() -> Any:
    """Return the compiled module. If the build fails, print the reason and return None."""
    try:
        target_flags = _get_target_flags()
        digest = hashlib.sha256(" ".join(target_flags).encode()).hexdigest()[:8]
        library_path = Path(sys.prefix, f"pufferlib-3.0.0-breakout-{digest}.so")
        if not library_path.exists():
            _build_library(library_path, target_flags)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Skipping PufferLib, whose build failed: {error}", file=sys.stderr)
        return None
    spec: Any = importlib.util.spec_from_file_location("binding", library_path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def _get_target_flags() -> list[str]:
    """Return the C compiler's flags for the CPU and the features that Numba compiles for."""
    cpu_name, features = vars(config)["CPU_NAME"], vars(config)["CPU_FEATURES"]
    if features is None:
        features = binding.get_host_cpu_features().flatten() if cpu_name else ""
    cpu_flags = [] if cpu_name == "generic" else [f"-march={cpu_name or 'native'}"]
    feature_flags = [("-mno-" if item[0] == "-" else "-m") + item[1:] for item in features.split(",") if item]
    return cpu_flags + list(filter(_is_flag_supported, feature_flags))  # some of LLVM's features have no flag


def _is_flag_supported(flag: str) -> bool:
    return subprocess.run(["cc", flag, "-E", "-x", "c", os.devnull], capture_output=True, check=False).returncode == 0


def _build_library(library_path: Path, target_flags: list[str]) -> None:
    with urllib.request.urlopen(SOURCE_URL, timeout=60) as response:
        package = response.read()
    if hashlib.sha256(package).hexdigest() != SHA256:
        raise OSError(f"{SOURCE_URL} does not have the expected SHA-256 {SHA256}")
    with tarfile.open(fileobj=io.BytesIO(package)) as archive, tempfile.TemporaryDirectory() as build_directory:
        (source_directory := Path(build_directory, "breakout")).mkdir()
        for name in ("env_binding.h", "breakout/binding.c", "breakout/breakout.h"):
            member: Any = archive.extractfile(f"pufferlib-3.0.0/pufferlib/ocean/{name}")
            Path(build_directory, name).write_bytes(member.read())
        # Where the rendering code begins.
        rules, _, _ = (source_directory / "breakout.h").read_text().partition("Color BRICK_COLORS")
        (source_directory / "breakout.h").write_text(rules + "void c_render(Breakout* game) {}\n")
        (source_directory / "raylib.h").write_text("#include <stdbool.h>\ntypedef int Texture2D;\n")
        includes = [f"-I{sysconfig.get_path('include')}", f"-I{np.get_include()}"]
        flags = ["-O3", *target_flags, "-flto", "-w", "-shared", "-fPIC", *includes]
        subprocess.run(["cc", *flags, source_directory / "binding.c", "-lm", "-o", library_path], check=True)
