"""Behavior in subprocesses: start methods, joblib, a missing extra and a memory limit."""

import multiprocessing
import sys

import gymnasium as gym
import joblib
import numpy as np
import pytest

from tests.helpers import assert_tree_equal, run_python

START_METHODS = [method for method in multiprocessing.get_all_start_methods() if not method.startswith("loky")]


@pytest.mark.parametrize("method", START_METHODS)
def test_every_id_runs_in_subprocess(method, tmp_path):
    (tmp_path / "main.py").write_text(f"""
import gymnasium as gym
from gym_asteroid_dodge.registration import IDS

class ProxyEnv(gym.Env):
    "Runs any id on request, so that two worker processes suffice for all ids."
    observation_space = action_space = gym.spaces.Discrete(1)

    def get_first_state(self, env_id, seed):
        env = gym.make("gym_asteroid_dodge:" + env_id).unwrapped
        env.reset(seed=seed)
        env.step(0)
        return env.get_state()

if __name__ == "__main__":
    threaded = gym.make_vec("AsteroidDodge-v0", 20_000, num_threads=2)
    threaded.reset()
    threaded.step([0] * 20_000)
    envs = gym.vector.AsyncVectorEnv([ProxyEnv] * 2, context="{method}")
    for env_id in IDS:
        assert envs.call("get_first_state", env_id, 1) == (ProxyEnv().get_first_state(env_id, 1),) * 2
        first, second = envs.call("get_first_state", env_id, None)
        assert first["seed"] != second["seed"]
    envs = gym.make_vec("AsteroidDodgeCompactManager-v0", 2, "async", dict(context="{method}"))
    native = gym.make_vec("AsteroidDodgeCompactManager-v0", 2)
    envs.reset(seed=0)
    native.reset(seed=0)
    assert (envs.step([1, 9])[0] == native.step([1, 9])[0]).all()
    envs.close()
""")
    run_python(tmp_path / "main.py")


def test_joblib_steps_copy_of_memory_mapped_vector_env():
    envs = gym.make_vec("AsteroidDodge-v0", 8192)
    envs.reset(seed=0)
    envs.set_attr("spawn_interval", 1)
    observations, actions = envs.observe(), np.zeros(8192, int)
    (result,) = joblib.Parallel(2, max_nbytes=1000)([joblib.delayed(type(envs).step)(envs, actions)])
    assert_tree_equal(envs.observe(), observations)
    assert_tree_equal(result, envs.step(actions))


def test_missing_train_extra_reports_install_command():
    script = "import sys; sys.modules['rl_zoo3'] = None; from gym_asteroid_dodge.training import make_sb3_env"
    assert 'pip install "gym-asteroid-dodge[train]"' in run_python("-c", script, check=False).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="limits memory with setrlimit")
def test_oversized_inputs_are_rejected_before_allocation(tmp_path):
    script = """
import resource, shutil, pathlib, pytest, gymnasium as gym
from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.storage.sources import resolve_agent_directory
from gym_asteroid_dodge.studies import run_study
from gym_asteroid_dodge.viewing import record

def copy_agent_with_huge_file(name):
    shutil.copytree(resolve_agent_directory("flat"), name)
    with open(f"{name}/{name}", "r+b") as file:
        file.truncate(2**32)
    return name

aliases = "".join(f"k{i + 1}: &k{i + 1} [*k{i}, *k{i}]\\n" for i in range(60))
pathlib.Path("bomb.yml").write_text("k0: &k0 x\\n" + aliases)
pathlib.Path("long.yml").write_text("{seeds: [1], episodes: 10000000000, variants: {a: {agent: stay}}}")
used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**28,) * 2)
for call, message in [
    (lambda: gym.make_vec("AsteroidDodge-v0", 10**7), "num_envs"),
    (lambda: gym.make_vec("AsteroidDodgePixels-v0", 10**6), "num_envs"),
    (lambda: evaluate("stay", 10**9), "episodes"),
    (lambda: record(["stay"], "x.gif", steps=10**9), "steps"),
    (lambda: load_agent(copy_agent_with_huge_file("manifest.json")), "the limit is"),
    (lambda: load_agent(copy_agent_with_huge_file("policy.safetensors")), "the limit is"),
    (lambda: run_study("bomb.yml", "out"), "expands to more than"),
    (lambda: run_study("long.yml", "out"), "at most"),
]:
    with pytest.raises(ValueError, match=message):
        call()
"""
    run_python("-c", script, cwd=tmp_path)
