"""Observation functions and observation wrappers never change an environment's state."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gym_asteroid_dodge import wrappers
from gym_asteroid_dodge.breakout.views import FEATURE_SET_SIZES
from gym_asteroid_dodge.core.game import make_task
from gym_asteroid_dodge.registration import IDS, get_game
from tests.dodge.reference import Dodge
from tests.dodge.test_rules import SEEDS, SETTINGS, assert_close
from tests.helpers import MANAGER_IDS, assert_tree_equal, collect_random_steps, parametrize_env_id

INTERVAL = st.fixed_dictionaries({}, optional={"interval": st.integers(1, 40)})
VIEW_PARAMS = {
    **dict.fromkeys(["reach", "full", "compact", "manager"], INTERVAL),
    "landing": st.fixed_dictionaries(
        {}, optional=dict.fromkeys(["landing_steps", "landing_reach"], st.integers(1, 31))
    ),
    "features": st.fixed_dictionaries({"features": st.lists(st.sampled_from(list(FEATURE_SET_SIZES)), min_size=1)}),
}
WRAPPERS = {wrapper.view_name: wrapper for name, wrapper in vars(wrappers).items() if name.endswith("Observation")}


@st.composite
def draw_stack(draw):
    """Draw an ID, its arguments, the views of its wrappers, and the views to pass to `observe`."""
    env_id = draw(st.sampled_from(list(IDS)))
    task = make_task(env_id)
    env_kwargs = draw(SETTINGS if "Dodge" in env_id else st.fixed_dictionaries({"action_repeat": st.integers(1, 9)}))
    unsupported = ("reward", "paddle_width") if "Route" in env_id else task.settings.unused
    env_kwargs = {name: value for name, value in env_kwargs.items() if name not in unsupported}
    if "interval" in task.arguments:
        env_kwargs |= draw(INTERVAL)
    elif task.view.name in VIEW_PARAMS:
        env_kwargs |= draw(VIEW_PARAMS[task.view.name])

    def draw_views(names):
        selected = draw(st.lists(st.sampled_from(names), min_size=1, max_size=3))
        return [(name, draw(VIEW_PARAMS.get(name, st.just({})))) for name in selected]

    wrapper_views = [] if "Route" in env_id else draw_views([name for name in task.game.views if name in WRAPPERS])
    return env_id, env_kwargs, wrapper_views, draw_views(list(task.game.views))


class StepSpy(gym.Wrapper):
    def step(self, action):
        self.last_result = self.env.step(action)
        return self.last_result


def make_stack(env_id, env_kwargs, wrapper_views):
    """Return a `StepSpy` around each level of a wrapper stack, innermost first."""
    levels = [StepSpy(gym.make(env_id, **env_kwargs))]
    for name, params in wrapper_views:
        levels.append(StepSpy(WRAPPERS[name](levels[-1], **params)))
    return levels


@settings(max_examples=60)
@given(draw_stack(), SEEDS)
@example(("PaddleBreakoutFeatures-v0", {}, [("features", {"features": list(FEATURE_SET_SIZES)})], [("grid", {})]), 0)
@example(("AsteroidDodgeReachWorker-v0", {}, [("reach", {"interval": 2})], [("compact", {"interval": 3})]), 0)
@example(("AsteroidDodgeGoal-v0", {}, [("compact", {"interval": 2})], [("manager", {})]), 0)
@example(("AsteroidDodgeLanding-v0", {"landing_reach": 1}, [("landing", {"landing_reach": 31})], [("flat", {})]), 0)
def test_wrappers_and_observe_have_no_side_effects(stack, seed):
    """`make test` runs this with Numba's bounds checks enabled."""
    env_id, env_kwargs, wrapper_views, observed_views = stack
    levels = make_stack(env_id, env_kwargs, wrapper_views)
    # Each level has a clone without outer wrappers, on which `observe` is never called.
    clones = [make_stack(env_id, env_kwargs, wrapper_views[:depth])[-1] for depth in range(len(levels))]
    outermost, states = levels[-1], levels[0].unwrapped.engine.states
    views = [get_game(env_id).make_view(name, **params) for name, params in observed_views]
    for env in (outermost, *clones):
        env.reset(seed=seed)
    step_count = 8 if env_id in MANAGER_IDS else 40
    for action in np.random.default_rng(seed).integers(outermost.action_space.n, size=step_count):
        state_bytes = states.tobytes()
        for view in views:  # all arguments are passed, because an omitted one would keep the stack's value
            assert outermost.get_wrapper_attr("observe")(view.name, **view.arguments) in view.space
        assert states.tobytes() == state_bytes
        observation, reward, terminated, truncated, info = outermost.step(action)
        assert observation in outermost.observation_space
        assert_tree_equal((reward, terminated, truncated, info), levels[0].last_result[1:])
        for level, clone in zip(levels, clones, strict=True):
            assert_tree_equal(level.last_result, clone.step(action))
        if terminated or truncated:
            for env in (outermost, *clones):
                env.reset()


@given(SETTINGS, SEEDS)
def test_observe_matches_reference(env_kwargs, seed):
    env = gym.make("AsteroidDodge-v0", **env_kwargs).unwrapped
    envs = gym.make_vec("AsteroidDodge-v0", 1, **env_kwargs)
    reference = Dodge(seed, **env_kwargs)
    env.reset(seed=seed)
    envs.reset(seed=seed)
    reference.reset()
    for _ in range(35):
        for name in ("flat", "nearby", "reach", "full", "compact", "manager"):
            observation = env.observe(name)
            assert_close(observation, getattr(reference, f"observe_{name}")())
            assert_tree_equal(envs.observe(name)[0], observation)
        assert_tree_equal(envs.observe("landing", landing_steps=3)[0], np.float32(reference.observe_landing(3, 4)))
        env.step(2)
        envs.step([2])
        if reference.step(2)[1]:
            break


@parametrize_env_id
def test_observe_defaults_to_own_view_and_rejects_invalid_arguments(env_id):
    default_name = get_game(env_id).default_view_name
    for env in (gym.make(env_id).unwrapped, gym.make_vec(env_id, 2)):
        with pytest.raises(gym.error.ResetNeeded):
            env.observe()
        assert_tree_equal(env.reset(seed=0)[0], env.observe())
        with pytest.raises(ValueError, match=f"'{default_name}'"):
            env.observe("pixles")
        with pytest.raises(TypeError, match="unexpected keyword argument 'size'"):
            env.observe(default_name, size=84)


def test_observe_keeps_unspecified_params_of_own_view():
    for env in (
        gym.make("AsteroidDodgeLanding-v0", landing_steps=2).unwrapped,
        wrappers.LandingObservation(gym.make("AsteroidDodge-v0"), 2),
    ):
        env.reset(seed=0)
        assert (len(env.observe("landing")), len(env.observe(landing_reach=1))) == (19, 7)


def test_views_outside_manager_wrapper_observe_its_subgoal():
    manager_env = gym.make("AsteroidDodgeCompactManager-v0")
    manager_wrapper = wrappers.Manager(gym.make("AsteroidDodge-v0"))
    outer = wrappers.CompactObservation(manager_wrapper)
    manager_env.reset(seed=0)
    outer.reset(seed=0)
    manager_env.step(3)
    expected = manager_env.unwrapped.observe("compact")
    assert_tree_equal([outer.step(3)[0], manager_wrapper.observe("compact")], [expected, expected])


def test_manager_wrapper_overrides_interval_of_worker_id():
    env = wrappers.Manager(gym.make("AsteroidDodgeReachWorker-v0"), interval=4)
    env.reset(seed=0)
    assert env.step(3)[4]["steps"] == 4


class ZeroStepObservation(gym.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        return observation * 0, *rest


def test_step_detects_inner_wrapper_that_changes_observation():
    env = wrappers.LandingObservation(ZeroStepObservation(gym.make("AsteroidDodge-v0")))
    env.reset(seed=0)
    with pytest.raises(ValueError, match="write LandingObservation first"):
        env.step(1)


class ShiftResetObservation(gym.Wrapper):
    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        return observation + 0.01, info


@pytest.mark.parametrize("view_wrapper", [wrappers.LandingObservation, wrappers.Manager])
def test_wrong_wrapper_order_raises_and_names_correct_order(view_wrapper):
    for other in (
        gym.wrappers.DelayObservation,
        gym.wrappers.FrameStackObservation,
        gym.wrappers.MaxAndSkipObservation,
    ):
        with pytest.raises(ValueError, match=rf"write {other.__name__}\({view_wrapper.__name__}\(env\)\)"):
            view_wrapper(gym.wrappers.RecordEpisodeStatistics(other(gym.make("AsteroidDodge-v0"), 2)))
        other(view_wrapper(gym.make("AsteroidDodge-v0")), 2).reset(seed=0)
    with pytest.raises(ValueError, match=f"write {view_wrapper.__name__} first"):
        view_wrapper(ShiftResetObservation(gym.make("AsteroidDodge-v0"))).reset(seed=0)


@pytest.mark.parametrize("env_id", ["AsteroidDodge-v0", "AsteroidDodgeCompactWorker-v0"])
def test_set_state_restores_wrapper_subgoals(env_id):
    env, restored = (wrappers.CompactObservation(gym.make(env_id).unwrapped, interval=5) for _ in range(2))
    env.reset(seed=0)
    env.set_subgoal(3, steps=2)
    observation = collect_random_steps(env, 18)[-1][0]
    state, inner_observation = env.unwrapped.get_state(), env.unwrapped.observe()
    trajectory = collect_random_steps(env, 60)
    assert_tree_equal(restored.set_state(state), observation)
    assert_tree_equal(collect_random_steps(restored, 60), trajectory)
    for seed in range(5):  # a new seed preserves the current subgoal, and changes only later steps
        reseeded_observation = restored.set_state(state, seed)
        if "Worker" in env_id:  # the task's subgoal takes precedence over the wrapper's
            assert_tree_equal(restored.unwrapped.observe(), inner_observation)
        else:
            assert_tree_equal(reseeded_observation, observation)
    assert pickle.dumps(collect_random_steps(restored, 60)) != pickle.dumps(trajectory)
