"""The tutorial and its solutions, the site and the citation."""

import json
import os
import re

import pytest
import yaml

from gym_asteroid_dodge import __version__
from tests.helpers import ROOT, requires_train_extra, run_python

# Makes Python behave as if the `train` extra were not installed, in the notebook and in every process that it starts.
WITHOUT_PYTORCH = """
import sys
from importlib.machinery import PathFinder
class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        return None if name in ("torch", "stable_baselines3", "rl_zoo3") else super().find_spec(name, *arguments)
sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
"""
# The claims of docs/solutions.md. DQN weights depend on the CPU, so their bounds are loose.
SOLUTION_ASSERTIONS = """
assert search_length == 2000
assert myopic_length < 150 and greedy_length > 1500
assert np.mean(broad_lengths) > np.mean(deep_lengths) and broad_lengths[0] < deep_lengths[0]
assert reach_lengths[:, 1].mean() > 2 * reach_lengths[:, 0].mean()
assert compact_lengths.min() > 100 and gains.shape == (3,) and margin > 0
assert narrow_length < 150 and 3 * narrow_length < merged_length < 1000
"""


def test_tutorial_and_solutions_run_without_pytorch(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    (tmp_path / "sitecustomize.py").write_text((ROOT / "tests/startup/sitecustomize.py").read_text() + WITHOUT_PYTORCH)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    solutions = re.findall(r"```python\n(.*?)```", (ROOT / "docs/solutions.md").read_text(encoding="utf-8"), re.S)
    assert len(solutions) == 6
    torch_assertion = "from importlib.util import find_spec; assert not find_spec('torch')"
    notebook.cells += map(nbformat.v4.new_code_cell, [*solutions, SOLUTION_ASSERTIONS, torch_assertion])
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not any(output.get("name") == "stderr" for output in outputs)
    kinds = [kind for output in outputs for kind in output.get("data", ())]
    assert (kinds.count("image/gif"), kinds.count("image/png")) == (2, 2)
    output_text = json.dumps(outputs).replace(",", "")
    scripted_length, learned_length = map(int, re.findall(r"Length +(\d+)", output_text))
    worker_length, hierarchy_length, table_length = map(int, re.findall(r"\| 3 \| (\d+)", output_text))
    assert 500 < scripted_length < learned_length and 2 * worker_length < hierarchy_length < table_length / 2


@requires_train_extra
def test_site_builds_without_warnings(tmp_path):
    pytest.importorskip("myst_nb")
    options = "--fail-on-warning", "--define", "nb_execution_mode=off"  # the test above runs the notebook
    run_python("-m", "sphinx", "--quiet", *options, ROOT / "docs", tmp_path / "site")
    assert "the number of future steps in its map" in (tmp_path / "site/api.html").read_text(encoding="utf-8")
    assert '"spawn_interv' in (tmp_path / "site/searchindex.js").read_text(encoding="utf-8")


def test_citations_match_package_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_bytes())["version"] == __version__
    assert f"version {__version__}}}" in (ROOT / "docs/citing.md").read_text(encoding="utf-8")
