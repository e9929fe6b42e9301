import pytest

from tests.studies.helpers import METHOD, STUDY


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    """Isolate the working directory, since a change in it invalidates the scores of training functions."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def study_path(tmp_path):
    (tmp_path / "method.py").write_text(METHOD)
    (tmp_path / "étude 1.yml").write_text(STUDY)
    return tmp_path / "étude 1.yml"
