"""Install the committed package as users would, outside the checkout, and use it: python -m scripts.check_installs"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parent.parent
MAX_WHEEL_BYTES = 10_000_000
COMMANDS = [
    "evaluate hrl-compact breakout-tuned --episodes 5",
    "record tuned --out a.gif --steps 9",
    "export hrl-full exported",
    "study benchmark --out scorecard",
    "train hrl-reach --fast --steps 2000 --out fast",
]


def extract_python_block(page: Path) -> str:
    """Return the first Python code block of a Markdown page."""
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S)[0]


def check_installs(root: Path) -> None:
    def run(*command: object, directory: Path = root) -> None:
        subprocess.run([str(part) for part in command], cwd=directory, check=True)

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    run("git", "clone", "--quiet", ROOT, "clone")
    run(sys.executable, "-m", "build", "--quiet", "--outdir", "dist", "clone")
    (wheel,), (sdist,) = root.glob("dist/*.whl"), root.glob("dist/*.tar.gz")
    print(f"The wheel has {wheel.stat().st_size:,} bytes")
    if wheel.stat().st_size > MAX_WHEEL_BYTES:
        sys.exit("The wheel is too large")
    venv.create(root / "venv", with_pip=True)
    python = root / "venv" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    run(python, "-m", "pip", "install", "--quiet", "jupyterlab")
    for index, source in enumerate([f"git+{(root / 'clone').as_uri()}", sdist, wheel]):
        print(f"From {source}", flush=True)
        run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "gym-asteroid-dodge")
        run(python, "-m", "pip", "install", "--quiet", source)
        (directory := root / str(index)).mkdir()
        run(python, "-c", extract_python_block(ROOT / "README.md"), directory=directory)
        for arguments in COMMANDS:
            run(python, "-m", "gym_asteroid_dodge", *arguments.split(), directory=directory)
        if source != sdist:
            run(
                python.with_name("jupyter-execute"),
                shutil.copy(ROOT / "docs/tutorial.ipynb", directory),
                directory=directory,
            )
    run(python, "-m", "pip", "install", "--quiet", f"{wheel}[train]")
    run(python, *shlex.split(re.findall(r"^python (-m rl_zoo3.*)", readme, re.M)[0]))
    for arguments in ("train quick --steps 50000 --out quick", "evaluate quick logs/dqn/AsteroidDodge-v0_1"):
        run(python, "-m", "gym_asteroid_dodge", *arguments.split())
    run(python, "-m", "pip", "install", "--quiet", f"{wheel}[jax,dask]")
    run(python, "-c", extract_python_block(ROOT / "docs/jax.md"))
    for arguments in ("train quick-ppo --fast --out quick-ppo", "evaluate quick-ppo"):
        run(python, "-m", "gym_asteroid_dodge", *arguments.split())
    if find_spec("rejax"):  # the dev group has it for the Python versions that it supports
        run(python, "-m", "pip", "install", "--quiet", "rejax")
        run(python, root / "clone/examples/rejax_ppo.py")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        check_installs(Path(directory))
