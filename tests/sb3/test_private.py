"""The private Stable-Baselines3 APIs that `sb3/private.py` uses."""

import re

import pytest

from tests.helpers import ROOT, has_upper_bound

pytest.importorskip("sb3_contrib")

from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import VecNormalize

from gym_asteroid_dodge.sb3.private import get_last_observations, reset_model_env
from gym_asteroid_dodge.training import make_sb3_env

PUBLIC_STDLIB_NAMES = {"_replace", "_exit"}


def test_reset_model_env_updates_last_observations():
    env = VecNormalize(make_sb3_env("PaddleBreakout-v0", 1, seed=0))
    model = DQN("MlpPolicy", env, buffer_size=100).learn(4)
    env.seed(7)
    reset_model_env(model)
    assert (get_last_observations(model) == env.normalize_obs(env.unwrapped.observe())).all()
    model.learn(4, reset_num_timesteps=False)
    assert (model.replay_buffer.observations[4] == make_sb3_env("PaddleBreakout-v0", 1, seed=7).reset()).all()


def test_sb3_and_rl_zoo_have_upper_bounds():
    assert has_upper_bound("stable-baselines3") and has_upper_bound("rl-zoo3")


@pytest.mark.parametrize("package", ["models", "sb3", "training"])
def test_only_private_module_uses_private_library_names(package):
    for path in (ROOT / "gym_asteroid_dodge" / package).rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        defined_names = {
            *re.findall(r"(?:def |^    )(_\w+)", source, re.M),
            *re.findall(r"self\.(_\w+)[^=\n]* = ", source),
        }
        library_names = set(re.findall(r"\.(_[a-z]\w*)", source)) - defined_names - PUBLIC_STDLIB_NAMES
        assert not library_names or path.name == "private.py", (path, library_names)
