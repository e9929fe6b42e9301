"""Run every example as a script."""

import re
import runpy

import pytest

from tests.helpers import ROOT

EXAMPLES = ROOT / "examples"
# Each script's dependency and minimum episode length. A stationary paddle lasts 66 steps.
SCRIPTS = {
    "first_episode": (None, None),
    "pretrained_agent": (None, 200),
    "own_observation_and_reward": ("sb3_contrib", 500),
    "two_levels": ("torch", 500),
    "tree_search": (None, 1000),
    "minari_dataset": ("minari", None),
    "sb3_fast_batch": ("sb3_contrib", 500),
    "own_worker": ("sb3_contrib", 100),
    "her_worker": ("sb3_contrib", None),
    "dqn": ("torch", 1031),
    "rejax_ppo": ("rejax", 500),
    "jax_hierarchy": ("jax", 1_500),
}
ARGUMENTS = {"rejax_ppo": ["300000"]}  # `make check-installs` runs the full budget


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
@pytest.mark.filterwarnings("ignore:.*is set to None")
def test_example(name, capsys, monkeypatch, tmp_path):
    dependency, min_length = SCRIPTS[name]
    if dependency:
        pytest.importorskip(dependency)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.setattr("sys.argv", [name, *ARGUMENTS.get(name, [])])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    output = capsys.readouterr().out
    if min_length:
        assert int(re.search(r"survived (\d+)", output)[1]) >= min_length
    elif name == "her_worker":  # an untrained worker scores about 25%
        assert int(re.search(r"(\d+)% of options", output)[1]) >= 55
    else:
        assert re.search(r"X.*return -?\d|stored 10000 steps", output, re.S)
    if name == "two_levels":  # each level is needed
        assert [int(steps) < 150 for steps in re.findall(r"untrained, (\d+)", output)] == [True, True]
    if name == "dqn":
        score, threshold = map(float, re.search(r"return (.*), threshold (.*)", output).groups())
        assert score > threshold
