"""Minari datasets return the infos and images that the environments produced."""

import gc
import runpy

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge.wrappers import Manager
from tests.helpers import ROOT, collect_random_steps

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:.*is set to None")


@pytest.fixture(autouse=True)
def isolate_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    yield
    gc.collect()  # a finalized DataCollector emits a ResourceWarning, which must not reach another test


def record_infos(env):
    """Return the stored dataset of 200 random steps, and the info of every `reset` and `step` in order."""
    collector = minari.DataCollector(env, record_infos=True)
    results = [collector.reset(seed=0), *collect_random_steps(collector, 200)]
    if len(results[-1]) == 2:  # Minari drops an episode without steps
        results.pop()
    dataset_id = collector.create_dataset("manager-v0").id
    collector.close()
    return minari.load_dataset(dataset_id), [result[-1] for result in results]


@pytest.mark.parametrize(
    "make_env",
    [lambda: gym.make("AsteroidDodgeReachManager-v0"), lambda: Manager(gym.make("AsteroidDodge-v0"))],
    ids=["manager-id", "manager-wrapper"],
)
def test_collector_stores_manager_infos(make_env):
    pytest.importorskip("jax")  # DataCollector requires it
    dataset, expected_infos = record_infos(make_env())
    episodes = list(dataset)
    assert dataset.total_steps == 200 and len(episodes) > 1
    for episode in episodes:
        assert episode.infos.keys() == {"action_mask", "executed_action", "steps"}
        assert episode.infos["steps"][0] == 0 and (episode.infos["steps"][1:-1] == 16).all()
    for key in episodes[0].infos:
        stored_values = np.concatenate([episode.infos[key] for episode in episodes])
        np.testing.assert_array_equal(stored_values, [info[key] for info in expected_infos])


@pytest.mark.parametrize(
    ("agent_name", "env_id"),
    # Minari 0.6 would JPEG-encode only the RGB images of the second.
    [("pixels", "AsteroidDodgePixels-v0"), ("breakout-pixels", "PaddleBreakoutPixels-v0")],
)
def test_example_stores_images_losslessly(agent_name, env_id, monkeypatch):
    monkeypatch.setattr("sys.argv", ["minari_dataset.py", agent_name, "100"])
    runpy.run_path(str(ROOT / "examples/minari_dataset.py"), run_name="__main__")
    dataset = minari.load_dataset(f"asteroid-dodge/{agent_name}-v0")
    env = gym.make(env_id)
    assert dataset.total_episodes == 5
    for seed, episode in enumerate(dataset, 1_000_000):
        expected_images = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in episode.actions)]
        np.testing.assert_array_equal(episode.observations, np.array(expected_images), strict=True)
