"""A custom environment, defined outside the package: move a basket to catch falling coins."""

from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from gym_asteroid_dodge import evaluate, load_agent, register_game, registration
from gym_asteroid_dodge.core import Game, Id, Measure, Settings, Stream, View, below, draw, inline, unit_box
from gym_asteroid_dodge.core.views import make_stay_policy
from gym_asteroid_dodge.evaluation.results import get_all_metrics, make_summary_table
from tests.core.helpers import clone_by_pickle, collect_vector_steps, make_native_and_sync
from tests.helpers import assert_tree_equal, requires_train_extra

DROP_HEIGHT = 4


@dataclass(frozen=True)
class CatchSettings(Settings):
    columns: int = 5


@inline
def drop_coin(state):
    state.coin = below(draw(state, Stream.GAME, state.caught), state.settings.columns)
    state.height = DROP_HEIGHT


@inline
def reset_state(state):
    state.basket = state.caught = 0
    drop_coin(state)


@inline
def step_state(state, action):
    state.basket = min(max(state.basket + action - 1, 0), state.settings.columns - 1)
    state.height -= 1
    if state.height > 0 or state.basket != state.coin:
        return 0.0, state.height == 0
    state.caught += 1
    drop_coin(state)
    return 1.0, False


@inline
def observe_offset(state, params, out):
    out[0] = (state.coin - state.basket) / state.settings.columns
    out[1] = state.height / DROP_HEIGHT


@inline
def update_metrics(metrics, state, subgoal):
    metrics.coins = state.caught


CATCH = Game(
    ids={"Catch-v0": Id(step_limit=40)},
    state=[(name, "i8") for name in ("basket", "coin", "height", "caught")],
    settings=CatchSettings,
    begin=reset_state,
    advance=step_state,
    views={"offset": lambda: View(observe_offset, unit_box(2, signed=[0]))},
    measures={"coins": Measure("Coins", int)},
    count=update_metrics,
    score="coins",
)


def register_for_test(monkeypatch, game):
    """Register Catch-v0 for one test, so that tests that iterate over all IDs do not see it."""
    for registry in (registration.IDS, registration._GAMES, gym.registry):
        monkeypatch.setitem(registry, "Catch-v0", None)
        del registry["Catch-v0"]
    register_game(game)


@pytest.fixture(autouse=True)
def register_catch(monkeypatch):
    register_for_test(monkeypatch, CATCH)


def move_toward_coin(observation):
    return 1 + int(np.sign(observation[0]))


@pytest.mark.filterwarnings("error")
def test_single_env_rollout():
    env = gym.make("Catch-v0", columns=3)
    check_env(env.unwrapped)
    observation, _ = env.reset(seed=0)
    episode_return = 0
    env = clone_by_pickle(env)
    for _ in range(40):
        observation, reward, terminated, truncated, _ = env.step(move_toward_coin(observation))
        episode_return += reward
    assert (episode_return, terminated, truncated) == (10, False, True)


def test_rejects_invalid_settings():
    with pytest.raises(TypeError, match="did you mean 'columns'"):
        gym.make("Catch-v0", colums=3)
    with pytest.raises(ValueError, match="columns must have the type and the size of its default"):
        gym.make("Catch-v0", columns=7.9)


def test_register_game_rejects_bundled_id():
    with pytest.raises(ValueError, match="already registered"):
        register_game(replace(CATCH, ids={"AsteroidDodge-v0": Id()}))


def test_per_env_settings_match_sync_vector_env():
    native, sync = make_native_and_sync("Catch-v0")
    for envs in (native, sync):
        envs.set_attr("columns", [1, 2, 3, 9])
    assert_tree_equal(native.reset(seed=0), sync.reset(seed=0))
    assert_tree_equal(collect_vector_steps(native, 100), collect_vector_steps(sync, 100))


def test_evaluate_reports_custom_metric():
    result = evaluate(move_toward_coin, 20, env_id="Catch-v0", env_kwargs={"columns": 4})
    assert result.episodes["coins"].tolist() == [10] * 20 and result.settings == {"columns": 4}
    assert 0 < evaluate(lambda _: 1, 200, env_id="Catch-v0").summary["coins"] < 0.5
    header, row = make_summary_table({"follow": result.summary}, {"follow": result.config_label})
    assert (header[1], row[1], row[-1]) == ("Coins", "10.0 ± 0.0", "columns=4")


@requires_train_extra
def test_sb3_model_trains_and_saves_as_agent(tmp_path):
    from stable_baselines3 import PPO

    from gym_asteroid_dodge.training import make_sb3_env, save_agent

    env = make_sb3_env("Catch-v0", 64)
    model = PPO("MlpPolicy", env, learning_rate=0.01, n_steps=16, batch_size=512, n_epochs=4, gamma=0.8, seed=1_000_000)
    model.learn(20_000)
    save_agent(model, tmp_path / "catcher", "Catch-v0")
    result = evaluate(load_agent(tmp_path / "catcher"))
    assert result.summary["coins"] > 8
    assert_tree_equal(result.episodes, evaluate(model, env_id="Catch-v0").episodes)


@pytest.mark.parametrize("name", ["random", "flat"])
def test_custom_names_do_not_shadow_bundled_names(name):
    register_game(replace(CATCH, scripted={name: make_stay_policy}, measures={"collision": Measure("Bump", int)}))
    assert load_agent(f"bundled:{name}").env_id == load_agent(name).env_id == "AsteroidDodge-v0"
    assert load_agent(f"Catch-v0:{name}").env_id == "Catch-v0" and get_all_metrics()["collision"].failure
