"""Summaries, and the stored results of the bundled agents."""

import gymnasium as gym
import pytest

from gym_asteroid_dodge import evaluate, load_results
from gym_asteroid_dodge.storage.sources import get_bundled_agents


@pytest.mark.parametrize("name", get_bundled_agents())
def test_stored_results_match_evaluation(name):
    entry = get_bundled_agents()[name]
    metric, stored_scores = entry["measure"], load_results(name)[entry.get("training_seed", 1) - 1]
    assert evaluate(name, 4).episodes[metric].tolist() == stored_scores[:4].tolist()
    assert stored_scores[:50].mean() == pytest.approx(entry["summary"][metric])


def test_load_results_rejects_unknown_agent():
    with pytest.raises(ValueError, match="unknown agent"):
        load_results("missing")


def test_summary_has_standard_error_and_steps_per_collision():
    result = evaluate("random", 100)
    lengths = result.episodes["length"]
    assert result.summary["length_se"] == pytest.approx(lengths.std(ddof=1) / 10)
    assert result.summary["steps_per_collision"] == pytest.approx(lengths.mean())


@pytest.mark.parametrize("name", ["tuned", "wide-tuned", "route-planner", "breakout-tuned"])
def test_reward_threshold_is_between_noop_policy_and_best_agent(name):
    entry = get_bundled_agents()[name]
    noop_reward = evaluate(lambda _: 1, 10, env_id=entry["env_id"]).summary["reward"]
    assert noop_reward < gym.spec(entry["env_id"]).reward_threshold < entry["summary"]["reward"]
