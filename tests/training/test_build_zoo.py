"""scripts/build_zoo.py, which rebuilds the bundled agents."""

import shutil
import sys

import pytest

from gym_asteroid_dodge.storage.sources import ZOO
from gym_asteroid_dodge.studies import run_study
from gym_asteroid_dodge.studies.results import Results
from scripts import build_zoo


def test_build_zoo_replaces_zoo_atomically(tmp_path, monkeypatch):
    zoo = shutil.copytree(ZOO / "results", tmp_path / "zoo/results").parent
    (tmp_path / "study.yml").write_text("{seeds: [1], episodes: 2, variants: {stay: {agent: stay}}}")
    trials = run_study(tmp_path / "study.yml", tmp_path / "out", 1)
    results, original = Results.read(tmp_path / "out"), (zoo / "results/stay.npz").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(build_zoo, "evaluate", lambda *_: sys.exit())
        build_zoo.build_zoo(trials, results, zoo)
    assert (zoo / "results/stay.npz").read_bytes() == original
    build_zoo.build_zoo(trials, results, zoo)
    assert (zoo / "results/stay.npz").read_bytes() != original and (zoo / "results/flat.npz").exists()
