"""The classic algorithms, on a textbook problem and on both environments."""

import numpy as np
import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.algorithms import make_classic_algorithm
from gym_asteroid_dodge.algorithms.classic import ClassicSettings, make_training_loop
from gym_asteroid_dodge.core.compiling import inline
from gym_asteroid_dodge.core.engine import Engine
from gym_asteroid_dodge.core.game import Game
from gym_asteroid_dodge.core.views import View, unit_box
from gym_asteroid_dodge.training import train


@inline
def reset_state(state):
    state.position = 2


@inline
def step_state(state, action):
    state.position += 2 * action - 1
    return 1.0 * (state.position == 5), not 0 <= state.position < 5


@inline
def observe(state, params, out):
    for position in range(5):
        out[position] = position == state.position


# The random walk of Sutton and Barto's Example 6.2: five states, with a reward of 1 for leaving on the right.
WALK = Game(
    {}, [("position", "i8")], reset_state, step_state, {"position": lambda: View(observe, unit_box(5))}, actions=2
).make_task()
STATES = np.eye(5, dtype=np.float32)


def train_policy(algo, episodes=20_000, **settings):
    algorithm = make_classic_algorithm(
        algo, WALK, ClassicSettings(**{"epsilon": 1, "step_size": 0.002} | settings), 1000, 1000, seed=0
    )
    make_training_loop(algorithm, Engine(WALK), 1000)(episodes, 10**9)
    return algorithm.to_policy(algorithm.model)


@pytest.mark.parametrize("algo", ["q-table", "q-linear", "q-replay"])
def test_q_learning_converges_to_optimal_values(algo):
    policy = train_policy(algo, gamma=0.9, step_size=0.05)
    best = 0.9 ** np.arange(4, -1, -1)
    optimal = np.column_stack([[0, *(0.9 * best[:-1])], best])
    if algo == "q-table":
        np.testing.assert_allclose(policy.values[policy.values[:, 1].argsort()], optimal, atol=1e-4)
    else:
        np.testing.assert_allclose(policy.compute_scores(STATES), optimal, atol=1e-4)
    assert policy.act(STATES).tolist() == [1] * 5


@pytest.mark.parametrize(("algo", "trace_decay"), [("sarsa", 0), ("sarsa-lambda", 0.6)])
def test_sarsa_converges_to_random_walk_values(algo, trace_decay):
    sixths = np.arange(7) / 6
    np.testing.assert_allclose(
        train_policy(algo, trace_decay=trace_decay).compute_scores(STATES),
        np.column_stack([sixths[:5], sixths[2:]]),
        atol=0.05,
    )


def test_sarsa_lambda_equals_sarsa_only_at_zero_decay():
    def train_values(algo, trace_decay):
        return (
            train_policy(algo, 300, epsilon=0.3, step_size=0.1, trace_decay=trace_decay).compute_scores(STATES).tolist()
        )

    assert train_values("sarsa", 0) == train_values("sarsa-lambda", 0) != train_values("sarsa-lambda", 0.5)


def test_reinforce_learns_optimal_action():
    logits = train_policy("policy-gradient", gamma=0.9, step_size=0.02).compute_scores(STATES[2:])
    assert (logits[:, 1] - logits[:, 0] > np.log(19)).all()


def test_sarsa_learns_both_environments(tmp_path):
    train("breakout-sarsa", tmp_path / "breakout", seed=1, hyperparams={"every": 1000, "episodes": 5})
    assert evaluate(tmp_path / "breakout", 10).summary["score"] > 2 * 78
    train(
        "breakout-sarsa",
        tmp_path / "dodge",
        env_id="AsteroidDodgeLanding-v0",
        hyperparams={"epsilon": 0.1, "step_size": 0.01},
    )
    assert evaluate(tmp_path / "dodge").summary["length"] > 200


def test_bundled_agents_differ_and_double_poster_scores():
    poster = {"q-linear": 30, "q-replay": 27, "sarsa": 78, "sarsa-lambda": 13, "q-network": 2.2, "policy-gradient": 3.5}
    results = {name: evaluate(f"breakout-{name}", 20).episodes for name in poster}
    assert len({episodes["length"].tobytes() for episodes in results.values()}) == len(poster)
    for name, score in poster.items():
        assert results[name]["score"].mean() > 2 * score
        assert load_agent(f"breakout-{name}").task.view.arguments == {"features": "tiles"}


def test_diverged_run_saves_nothing(tmp_path):
    with pytest.raises(FloatingPointError, match="diverged"):
        train("breakout-sarsa", tmp_path, hyperparams={"step_size": 50})
    assert list(tmp_path.iterdir()) == []
