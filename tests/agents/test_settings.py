"""An agent either applies a setting or rejects it."""

import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.core.game import get_view_defaults, make_task
from gym_asteroid_dodge.registration import IDS, list_games
from gym_asteroid_dodge.storage.sources import resolve_agent_directory
from tests.helpers import assert_tree_equal

# One agent of each kind: scripted, on the default observation, on features, on pixels, a worker, and a hierarchy.
AGENT_SOURCES = [
    *("random", "planner", "flat", "wide-tuned", "pixels", "hrl-reach"),
    pytest.param(resolve_agent_directory("hrl-reach") / "worker", id="reach-worker"),
    pytest.param(resolve_agent_directory("hrl-compact") / "worker", id="compact-worker"),
    *("breakout-random", "breakout-sarsa", "breakout-tuned", "breakout-pixels"),
]
# For every argument of any ID, view or agent, a value that no bundled agent has, and that changes a short episode.
NON_DEFAULT_SETTINGS = {
    "spawn_interval": 1,
    "max_rocks": 2,
    "speeds": [1, 2, 5],
    "paddle_width": 12,
    "max_drift": 2.5,
    "reward": "sparse",
    "action_repeat": 8,
    "max_episode_steps": 10,
    "stops": 2,
    "route_seed": 3,
    "show_route": True,
    "route_distribution": "uniform",
    "look_ahead": 1,
    "interval": 3,
    "mask": False,
    "gamma": 0.5,
    "max_paddle_steps": 10,
    "subgoal_bonus": 0.5,
    "landing_steps": 3,
    "landing_reach": 2,
    "features": "distances",
    "task": "grid",
    "worker_observation": "full",
    "manager_observation": "flat",
    "worker": "hrl-full",
    "render_mode": "rgb_array",
    "autoreset_mode": "SameStep",
}


def evaluate_short_episodes(agent, **env_kwargs):
    """Evaluate with a time limit that is low enough for a slow agent, and high enough to distinguish settings."""
    time_limit = {} if "max_episode_steps" in agent.env_kwargs else {"max_episode_steps": 150}
    return evaluate(agent, 12, env_kwargs=time_limit | env_kwargs)


def test_non_default_settings_cover_every_argument():
    view_factories = [factory for game in list_games() for factory in (*game.views.values(), *game.scripted.values())]
    names = {name for env_id in IDS for name in make_task(env_id).arguments}
    names |= {name for factory in view_factories for name in get_view_defaults(factory)}
    assert names <= NON_DEFAULT_SETTINGS.keys()


@pytest.mark.parametrize("source", AGENT_SOURCES)
def test_every_setting_is_applied_or_rejected(source):
    default_agent, applied_names = load_agent(source), set()
    default_metrics = evaluate_short_episodes(default_agent).episodes
    for name, value in NON_DEFAULT_SETTINGS.items():
        try:
            agent = load_agent(source, **{name: value})
        except (TypeError, ValueError) as error:
            assert name in str(error)
            continue
        applied_names.add(name)
        result = evaluate_short_episodes(agent)
        assert result.settings[name] == value
        assert any((values != default_metrics[metric]).any() for metric, values in result.episodes.items()), name
        with_env_id, without_env_id = (
            evaluate(agent, 3, 0, env_id, {"max_episode_steps": 15}).episodes for env_id in (agent.env_id, None)
        )
        assert_tree_equal(with_env_id, without_env_id)
        if name in agent.env_kwargs:  # `evaluate` accepts an environment setting too
            assert_tree_equal(evaluate_short_episodes(default_agent, **{name: value}).episodes, result.episodes)
    assert {*default_agent.game.settings.get_names(), "max_episode_steps"} <= applied_names


def test_agent_settings_env_id_and_env_kwargs_are_equivalent():
    expected = evaluate(load_agent("planner", paddle_width=7), 8)
    assert expected.env_id == "AsteroidDodgeWide-v0" == load_agent("wide-tuned").env_id
    assert_tree_equal(evaluate("planner", 8, env_id="AsteroidDodgeWide-v0").episodes, expected.episodes)
    assert_tree_equal(evaluate("planner", 8, env_kwargs={"paddle_width": 7}).episodes, expected.episodes)
