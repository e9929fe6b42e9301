"""The private Numba and Gymnasium APIs that `core/private.py` uses."""

import gymnasium as gym
import numba
import numpy as np
import pytest

from gym_asteroid_dodge.core import private
from gym_asteroid_dodge.wrappers import Manager
from tests.helpers import has_upper_bound


def test_numba_option_disables_reference_counting():
    def allocate_array():
        return np.zeros(3).sum()

    assert numba.njit(allocate_array)() == 0
    with pytest.raises(numba.core.errors.NumbaError):
        numba.njit(**private.WITHOUT_REFERENCE_COUNTING)(allocate_array)()


def test_numba_option_omits_c_wrapper():
    def has_c_wrapper(**options):
        function = numba.njit(**options)(lambda: 0)
        function()
        return "cfunc." in function.inspect_llvm(())

    assert has_c_wrapper()
    assert not has_c_wrapper(**private.WITHOUT_C_WRAPPER)


def test_batch_space_matches_gymnasium():
    space = gym.make("AsteroidDodge-v0").observation_space
    actual, expected = private.batch_space(space, 3), gym.vector.utils.batch_space(space, 3)
    assert actual == expected
    assert actual.low.strides[0] == 0
    actual.seed(0)
    expected.seed(0)
    assert np.array_equal(actual.sample(), expected.sample())


def test_wrapper_arguments_are_not_copied():
    class Worker:
        def predict(self, observations, deterministic): ...

        def __deepcopy__(self, memo):
            pytest.fail("the worker was copied")

    assert isinstance(Manager(gym.make("AsteroidDodge-v0"), Worker()).worker, Worker)


def test_reset_returns_clears_autoreset_flag():
    envs = gym.wrappers.vector.NormalizeReward(gym.make_vec("AsteroidDodge-v0", 2, max_episode_steps=1))
    envs.reset(seed=0)
    envs.step([1, 1])
    private.reset_returns(envs, np.array([True, False]))
    envs.step([1, 1])  # NormalizeReward skips this step for the second sub-environment only
    assert round(envs.return_rms.count) == 2 + 1


def test_numba_and_gymnasium_have_upper_bounds():
    assert has_upper_bound("numba") and has_upper_bound("gymnasium") and not has_upper_bound("scipy")
