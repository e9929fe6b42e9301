"""Recording GIF and MP4 files with `record`."""

import errno
import subprocess
import sys
from unittest.mock import Mock

import imageio_ffmpeg
import pytest
from PIL import Image

from gym_asteroid_dodge import evaluate
from gym_asteroid_dodge.viewing import record
from tests.helpers import run_python
from tests.viewing.helpers import MoveLeftModel, count_frames

FILE_SIZE_LIMIT_SCRIPT = """
import resource, sys
from gym_asteroid_dodge import cli, viewing
viewing.record(["stay"], "warmup.mp4", steps=1)  # fills the compilation caches before the limit applies
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
for name in ("old.mp4", "old.gif"):
    sys.argv[1:] = ["record", "stay", "--out", name, "--overwrite"]
    try:
        cli.main()
    except SystemExit as error:
        print(error.code, file=sys.stderr)
"""


def test_record_writes_gif_with_agents_side_by_side(tmp_path):
    record(["stay", "hrl-compact"], tmp_path / "both.gif", steps=10)
    with Image.open(tmp_path / "both.gif") as gif:
        assert gif.size == (2 * 384 + 8, 432) and gif.n_frames >= 20
    assert list(tmp_path.iterdir()) == [tmp_path / "both.gif"]


def test_record_stops_at_episode_end(tmp_path):
    record(["stay"], tmp_path / "video.mp4")
    assert count_frames(tmp_path / "video.mp4") == 2 * evaluate("stay", 1).summary["length"] + 30
    assert list(tmp_path.iterdir()) == [tmp_path / "video.mp4"]


@pytest.mark.parametrize(
    ("agents", "filename", "error_type", "message"),
    [
        (["stay"], "old.mp4", FileExistsError, "already exists"),
        (["stay"], "new.avi", ValueError, "out must end in"),
        ("stay", "new.gif", TypeError, "agents must be a list"),
        (["stay", "breakout-random"], "new.gif", ValueError, "agents must all be for the same"),
    ],
)
def test_record_rejects_invalid_arguments(agents, filename, error_type, message, tmp_path):
    (tmp_path / "old.mp4").touch()
    with pytest.raises(error_type, match=message):
        record(agents, tmp_path / filename)
    assert list(tmp_path.iterdir()) == [tmp_path / "old.mp4"]


def test_record_accepts_functions_and_objects_with_predict(tmp_path):
    record([MoveLeftModel(), lambda _: 2], tmp_path / "both.mp4", steps=3, env_id="AsteroidDodgeLanding-v0")
    assert count_frames(tmp_path / "both.mp4") == 2 * 3 + 30


def test_record_applies_env_kwargs_and_rejects_non_integer_action(tmp_path):
    observation_sizes = set()
    options = {"env_id": "AsteroidDodgeLanding-v0", "env_kwargs": {"landing_steps": 2}}
    with pytest.raises(ValueError, match="must return an integer action, got None"):
        record([lambda observation: observation_sizes.add(len(observation))], tmp_path / "video.mp4", **options)
    assert observation_sizes == {1 + 2 * 9}


@pytest.mark.skipif(sys.platform != "linux", reason="uses RLIMIT_FSIZE")
def test_write_failure_gives_one_line_error_and_preserves_existing_video(tmp_path):
    paths = [tmp_path / "old.mp4", tmp_path / "old.gif"]
    for path in paths:
        path.write_text("original")
    error_lines = run_python("-c", FILE_SIZE_LIMIT_SCRIPT, cwd=tmp_path).stderr.splitlines()
    assert [line.startswith("error: the video could not be written") for line in error_lines] == [True, True]
    assert [path.read_text() for path in paths] == ["original", "original"]
    assert set(tmp_path.iterdir()) == {*paths, tmp_path / "warmup.mp4"}


def test_error_includes_ffmpeg_message_after_windows_pipe_error(tmp_path, monkeypatch):
    class FailingPopen(subprocess.Popen):
        def __init__(self, command, **options):
            super().__init__([*command[:-1], "-no-such-option"], **options)
            self.stdin.write = Mock(side_effect=OSError(errno.EINVAL, "Invalid argument"))

    imageio_ffmpeg.get_ffmpeg_exe()  # the first call starts a subprocess, and its result is cached
    monkeypatch.setattr(subprocess, "Popen", FailingPopen)
    with pytest.raises(OSError, match=r"could not be written: .*no-such-option"):
        record(["stay"], tmp_path / "video.mp4", steps=1)
