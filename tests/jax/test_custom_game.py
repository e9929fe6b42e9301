"""A user's registered environment under JAX."""

import math
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

pytest.importorskip("jax")
import jax

from gym_asteroid_dodge.core import View, inline, unit_box
from gym_asteroid_dodge.jax import make
from tests.core.test_custom_game import CATCH, observe_offset, register_for_test
from tests.jax.helpers import KEY, assert_matches_vector_env, on_cpu


@inline
def observe_sine(state, params, out):
    out[0] = math.sin(state.coin) ** 2


@inline
def raise_error(state, params, out):
    if state.height:
        raise ValueError("a bug in the view")


VIEWS = {
    "sine": lambda: View(observe_sine, unit_box(1)),
    "failing": lambda: View(raise_error, unit_box(1)),
    "float64": lambda: View(observe_offset, spaces.Box(-1, 1, (2,), np.float64)),
    "large": lambda: View(observe_offset, unit_box(20_000)),
}


@pytest.fixture(autouse=True)
def register_catch(monkeypatch):
    register_for_test(monkeypatch, replace(CATCH, views=CATCH.views | VIEWS))


def test_rollout_matches_vector_env():
    assert_matches_vector_env("Catch-v0", max_episode_steps=6)


@on_cpu
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_exception_in_compiled_code_is_an_error():
    with pytest.raises(Exception, match="compiled code raised an exception"):
        jax.block_until_ready(make("Catch-v0", task="failing")[0].reset(KEY))


def test_float64_observation_requires_x64():
    with pytest.raises(ValueError, match="the observation has dtype float64, which requires jax_enable_x64"):
        make("Catch-v0", task="float64")[0].reset(KEY)
