import atexit
import gc
import os
from pathlib import Path

import gymnasium as gym
import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent / "startup"), os.getenv("PYTHONPATH")])
)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process that a test starts would compile our source again
atexit.unregister(gc.freeze)  # in a worker of pytest, it would make PyTorch report its modules as leaked

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def restore_time_limit(original=gym.wrappers.TimeLimit):
    """Undo the patch that importing RL Zoo applies, as loading a zip with one of its schedules does."""
    gym.wrappers.TimeLimit = original


@pytest.fixture
def force_threading(monkeypatch):
    monkeypatch.setattr("gym_asteroid_dodge.core.engine.get_thread_count", lambda max_threads, _: max_threads)
