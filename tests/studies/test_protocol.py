"""A benchmark run is held to its budget, audited, and tested without memory of other episodes."""

import threading

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.core import metering
from gym_asteroid_dodge.studies.definition import Audit
from gym_asteroid_dodge.studies.tracks import read_tracks
from tests.helpers import requires_train_extra

ROUTE_ID, MANAGER_ID = "AsteroidDodgeRouteLanding-v0", "AsteroidDodgeRouteManager-v0"
SETTINGS = {"route_distribution": "uniform", "stops": 4, "route_seed": 2}
BUDGET, EPISODE_COUNT, TRAINING_SEED = 1_000, 4, 1_000_000
GLOBAL_COUNTS = {"calls": 0}
global_call_count = 0


@pytest.fixture
def variant(monkeypatch):
    monkeypatch.setattr(metering, "_usage", None)  # restores it afterwards
    return read_tracks()["route"].model_copy(update={"steps": BUDGET}).make_variant("mine:train", 1, SETTINGS)


def stay(observation):
    return 1


def take_steps(step_count=10, env_id=ROUTE_ID, seed=TRAINING_SEED, agent=stay, **overrides):
    env = gym.make(env_id, **SETTINGS | overrides)
    env.reset(seed=seed)
    for _ in range(step_count):
        if any(env.step(1)[2:4]):
            env.reset()
    return agent


class DefaultWorkerManager:
    env_id = MANAGER_ID

    def __call__(self, observation):
        return 4


def select_on_test_episodes():
    evaluate(stay, 1, env_id=ROUTE_ID, env_kwargs=SETTINGS)
    return stay


def test_run_within_tolerance_is_measured_without_its_test(variant):
    assert variant.run_function(lambda: take_steps(1_010), EPISODE_COUNT)[1] == Audit(1_010, False, "")


def test_run_over_budget_fails_with_both_numbers(variant):
    with pytest.raises(ValueError, match="took 1,012 environment steps, but its budget is 1,000"):
        variant.run_function(lambda: take_steps(253, action_repeat=4), EPISODE_COUNT)


@pytest.mark.parametrize(
    ("train", "expected_notes"),
    [
        (lambda: stay, "no steps seen"),
        (lambda: take_steps(agent=load_agent("route-planner")), "uses a bundled or pretrained agent"),
        (lambda: take_steps(agent=load_agent("hrl-route")), "uses a bundled or pretrained agent"),
        (lambda: take_steps(agent=DefaultWorkerManager()), "uses a bundled or pretrained agent"),
        (lambda: take_steps(env_id=MANAGER_ID), "uses a bundled or pretrained agent"),
        (lambda: take_steps(seed=1), "trained or selected on test episodes"),
        (select_on_test_episodes, "trained or selected on test episodes"),
        (lambda: take_steps(reward="stops"), "trained with another reward"),
        (lambda: take_steps(stops=1, max_rocks=1), "trained with another max_rocks and stops"),
    ],
)
def test_doubtful_run_is_marked(variant, train, expected_notes):
    assert variant.run_function(train, EPISODE_COUNT)[1].notes == expected_notes


def get_action(call_count):
    """Stay for the first calls, then move left. An agent that kept its count would move left from a later start."""
    return int(call_count < 12)


class AttributeMemory:
    def __init__(self):
        self.call_count, self.lock = np.zeros(1), threading.Lock()

    def predict(self, observations, **_):
        self.call_count += 1
        return np.full(len(observations), get_action(self.call_count[0])), None


class SharedRecurrentState:
    def predict(self, observations, state, **_):
        state = (state or 0) + len(observations)
        return np.full(len(observations), get_action(state)), state


class ClassMemory:
    call_count = 0

    def predict(self, observations, **_):
        ClassMemory.call_count += 1
        return np.full(len(observations), get_action(ClassMemory.call_count)), None


def make_closure():
    call_count = 0

    def select_action(observation):
        nonlocal call_count
        call_count += 1
        return get_action(call_count)

    return select_action


def use_global_number(observation):
    global global_call_count
    global_call_count += 1
    return get_action(global_call_count)


def use_global_dictionary(observation):
    GLOBAL_COUNTS["calls"] += 1
    return get_action(GLOBAL_COUNTS["calls"])


def use_default_argument(observation, calls=[]):  # noqa: B006
    calls.append(None)
    return get_action(len(calls))


@pytest.mark.parametrize(
    "agent",
    [
        *(AttributeMemory(), SharedRecurrentState(), ClassMemory(), make_closure()),
        *(use_global_number, use_global_dictionary, use_default_argument, lambda row: use_global_number(row)),
    ],
)
def test_each_episode_starts_from_the_returned_agent(variant, agent):
    def get_length(policy, seed):
        return evaluate(policy, 1, seed, ROUTE_ID, SETTINGS).summary["length"]

    expected = [get_length(make_closure(), seed) for seed in range(30)]
    assert expected != [get_length(lambda observation: 0, seed) for seed in range(30)]
    for _ in range(2):  # an evaluation, such as that of `report_score`, leaves the agent unchanged
        assert variant.evaluate(agent, 30).episodes["length"].tolist() == expected


def test_memoryless_agent_is_evaluated_in_one_batch(variant, capsys):
    class Memoryless:
        weights = np.ones(3)

        def predict(self, observations, **_):
            print(len(observations))
            return np.ones(len(observations), int), None

    variant.evaluate(Memoryless(), EPISODE_COUNT)
    assert set(capsys.readouterr().out.split()) == {str(EPISODE_COUNT)}


@requires_train_extra
def test_agent_that_trains_an_sb3_model_in_its_test_is_rejected(variant):
    from stable_baselines3 import PPO

    from gym_asteroid_dodge.training import make_sb3_env

    model = PPO("MlpPolicy", make_sb3_env(ROUTE_ID), n_steps=2, batch_size=2, n_epochs=1)

    def learn_and_act(observation):
        if not model.num_timesteps:
            model.learn(2)
        return 1

    with pytest.raises(ValueError, match="trained an SB3 model"):
        variant.evaluate(learn_and_act, 1)
