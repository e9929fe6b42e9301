"""A corrupted state, manifest, weights file or study file is either usable or rejected with a `ValueError`.

Each is also loaded uncorrupted, and must then be usable.
"""

import copy
import json
import shutil

import gymnasium as gym
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.storage.sources import resolve_agent_directory
from gym_asteroid_dodge.storage.weights import load_policy
from gym_asteroid_dodge.studies.definition import read_study
from tests.helpers import collect_random_steps

SCALARS = st.none() | st.booleans() | st.integers() | st.integers(-3, 40) | st.floats() | st.text(max_size=4)
JSON_VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.text(max_size=3), SCALARS, max_size=2)
fuzz_settings = settings(max_examples=200)
STUDY = {
    "seeds": [1, 2],
    "episodes": 5,
    "variants": {
        "a": {
            "agent": "hrl-compact",
            "steps": 100,
            "settings": {"interval": 4},
            "hyperparams": {"gamma": 0.9},
            "joint": True,
        },
        "b": {"agent": "planner", "settings": {"look_ahead": 2, "speeds": [1, 3]}},
        "c": {"agent": "breakout-sarsa", "env_id": "AsteroidDodgeLanding-v0", "hyperparams": {"epsilon": 0.1}},
    },
    "comparisons": {"all": ["a", "b"]},
}


@st.composite
def mutate_document(draw, document):
    """Return a copy of `document` with one value, at any depth, replaced or removed."""
    node = document = copy.deepcopy(document)
    while True:
        key = draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], (dict, list)) and node[key] and draw(st.integers(0, 4))):
            break
        node = node[key]
    if draw(st.integers(0, 5)):
        node[key] = draw(JSON_VALUES)
    else:
        del node[key]
    return document


@pytest.mark.parametrize(
    "env_id", ["AsteroidDodgePixels-v0", "AsteroidDodgeCompactWorker-v0", "PaddleBreakoutPixels-v0"]
)
def test_corrupted_state_is_usable_or_rejected(env_id):
    env = gym.make(env_id).unwrapped
    env.reset(seed=0)
    collect_random_steps(env, 18)
    original_state = env.get_state()

    @fuzz_settings
    @given(mutate_document(original_state))
    def check_state(state):
        env.set_state(original_state)
        try:
            observation = env.set_state(state)
        except ValueError:
            assert env.get_state() == original_state
        else:
            assert observation in env.observation_space
            if not state["ended"]:
                assert all(result[0] in env.observation_space for result in collect_random_steps(env, 20))

    check_state()


@pytest.mark.parametrize("name", ["hrl-reach", "breakout-sarsa"])
def test_corrupted_manifest_is_usable_or_rejected(name, tmp_path):
    directory = shutil.copytree(resolve_agent_directory(name), tmp_path / "agent")
    manifest_path = directory / "manifest.json"
    load_agent(directory)

    @fuzz_settings
    @given(mutate_document(json.loads(manifest_path.read_text())))
    def check_manifest(manifest):
        manifest_path.write_text(json.dumps(manifest))
        try:
            agent = load_agent(directory)
        except ValueError as error:
            assert "\n" not in str(error)
        else:
            assert evaluate(agent, 1, env_kwargs={"max_episode_steps": 5}).summary["length"] == 5

    check_manifest()


def test_corrupted_weights_are_usable_or_rejected(tmp_path):
    path = shutil.copyfile(resolve_agent_directory("hrl-reach") / "policy.safetensors", tmp_path / "fuzzed.safetensors")
    original_contents = path.read_bytes()
    load_policy(path)

    @fuzz_settings
    @given(st.integers(0, 700), st.sampled_from(b'0189-{}[]",xF\0'), st.none() | st.integers(0, 1000))
    def check_weights(offset, byte, length):
        contents = bytearray(original_contents)
        contents[offset] = byte
        path.write_bytes(contents[:length])
        try:
            policy = load_policy(path)
        except ValueError as error:
            assert "\n" not in str(error)
        else:
            assert (policy.input_shape, policy.actions) == ((42,), 12)

    check_weights()


def test_corrupted_study_file_is_usable_or_rejected(tmp_path):
    path = tmp_path / "fuzzed.yml"
    path.write_text(yaml.dump(STUDY, Dumper=yaml.CSafeDumper))
    assert list(read_study(path).games) == ["a", "b", "c"]

    @fuzz_settings
    @given(mutate_document(STUDY))
    def check_study(study):
        path.write_text(yaml.dump(study, Dumper=yaml.CSafeDumper))
        try:
            assert read_study(path).games.keys() == study["variants"].keys()
        except ValueError as error:
            assert "\n" not in str(error) and "fuzzed.yml" in str(error)

    check_study()
