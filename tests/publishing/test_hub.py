"""Publishing and downloading agents, with the real Hub client and a mock server on loopback."""

import json
import os
import re
import subprocess
import sys
import threading

import pytest
import yaml

from gym_asteroid_dodge import evaluate
from gym_asteroid_dodge.storage.sources import ZOO
from tests.helpers import (
    PAPER_AGENTS,
    ROOT,
    assert_tree_equal,
    get_cli_error,
    iter_nested_contents,
    requires_train_extra,
    run_python,
)
from tests.publishing.cli_worker import run_command, start_worker
from tests.publishing.hub_server import TOKEN, Hub
from tests.training import rl_zoo

FLAT_REPOSITORY = "ada/asteroid-dodge-flat"
DOWNLOAD_AND_ENJOY_SCRIPT = """
import os, runpy, sys
def run_module(module, *arguments):
    sys.argv[1:] = ["--algo", "dqn", "--env", "AsteroidDodgeCompactManager-v0", "-f", "logs", *arguments]
    sys.modules.pop(module, None)
    runpy.run_module(module, run_name="__main__")
run_module("rl_zoo3.load_from_hub", "-orga", "ada")
del os.environ["TRUST_REMOTE_CODE"]
run_module("rl_zoo3.enjoy", "--gym-packages", "gym_asteroid_dodge", "--no-render", "-n", "130")
"""


def make_client_environ(hub, home):
    return {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN": TOKEN,
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_ETAG_TIMEOUT": "60",  # an inherited value can be too large for a socket
    }


class Client:
    """Runs CLI commands in `worker`, with the download cache of `environ`."""

    def __init__(self, worker, environ):
        self.worker, self.environ = worker, environ

    def run(self, *arguments, token=TOKEN, offline=False, exit_code=0):
        result = self.worker.submit(run_command, arguments, self.environ["HF_HUB_CACHE"], token, offline).result()
        assert result.returncode == exit_code, result.stderr
        return result

    def get_error(self, *arguments, **options):
        """Run a command that must fail, and return its one-line error."""
        stderr = self.run(*arguments, exit_code=1, **options).stderr
        assert stderr.count("\n") == 1, stderr
        return stderr

    def evaluate_agents(self, *agents, **options):
        """Return each agent's summary, without the paper's scores, which only bundled names have."""
        report = json.loads(self.run("evaluate", *agents, "--json", "--episodes", 8, **options).stdout)
        return [summary | {"paper": None} for summary in report.values()]


@pytest.fixture(scope="module")
def server_and_worker(tmp_path_factory):
    """A mock Hub to which the paper's four agents are published, and the worker that published them."""
    with Hub() as hub:
        environ = make_client_environ(hub, tmp_path_factory.mktemp("home"))
        with start_worker(environ) as worker:
            Client(worker, environ).run("publish", "--owner", "ada")
            yield hub, worker
        hub.shutdown()


@pytest.fixture
def hub(server_and_worker):
    hub, _ = server_and_worker
    hub.requests.clear()
    yield hub
    hub.interrupt_response = hub.upload_error = hub.download_status = None


@pytest.fixture
def client(hub, server_and_worker, tmp_path):
    """A client with an empty download cache."""
    return Client(server_and_worker[1], make_client_environ(hub, tmp_path / "home"))


def test_downloaded_agents_match_bundled_agents_online_and_offline(hub, client):
    expected = client.evaluate_agents(*PAPER_AGENTS)
    assert hub.requests == []
    repositories = [f"ada/asteroid-dodge-{name}" for name in PAPER_AGENTS]
    assert client.evaluate_agents(*repositories) == expected
    assert hub.requests and not any(".zip" in request for request in hub.requests)
    hub.requests.clear()
    assert client.evaluate_agents(*repositories, offline=True) == expected
    assert hub.requests == []


def test_publish_is_idempotent(hub, client):
    expected = {name: hub.get_head(name) for name in hub.repositories}
    assert len([name for name in expected if name.startswith("ada/")]) == 4 + 7
    # A new process, in which an output that depends on the hash seed or on earlier calls would differ.
    with start_worker(client.environ) as worker:
        Client(worker, client.environ).run("publish", "hrl-reach", "--owner", "ada")
    assert {name: hub.get_head(name) for name in hub.repositories} == expected


def test_replacing_agent_requires_overwrite_and_keeps_earlier_revision(hub, client, tmp_path):
    client.run("publish", "stay", "--owner", "bo")
    repository = "bo/asteroid-dodge-stay"
    first_commit = hub.get_head(repository)
    client.run("export", "random", tmp_path / "stay")
    assert "--overwrite" in client.get_error("publish", tmp_path / "stay", "--owner", "bo")
    assert hub.get_head(repository) == first_commit
    client.run("publish", tmp_path / "stay", "--owner", "bo", "--overwrite")
    expected = client.evaluate_agents("stay", "random")
    assert client.evaluate_agents(f"{repository}@{first_commit}", repository) == expected


def test_overwrite_deletes_stale_files_and_publish_preserves_edited_card(hub, client):
    repository = "cy/asteroid-dodge-random"
    hub.commit(repository, hub.get_files(FLAT_REPOSITORY))
    client.run("publish", "random", "--owner", "cy", "--overwrite")
    assert set(hub.get_files(repository)) == {".gitattributes", "README.md", "manifest.json", "replay.mp4"}
    edit_commit = hub.commit(repository, {"README.md": hub.get_files(repository)["README.md"] + b"An edit."})
    assert "may have been edited" in client.get_error("publish", "random", "--owner", "cy")
    assert hub.get_head(repository) == edit_commit


def test_new_repository_has_default_visibility_of_owner(hub):
    assert hub.create_requests
    assert not any(request.keys() & {"private", "visibility"} for request in hub.create_requests)


def test_private_agent_is_never_uploaded_to_public_repository(hub, client, monkeypatch):
    for name, value in {"repositories": {}, "private": set(), "create_requests": []}.items():
        monkeypatch.setattr(hub, name, value)
    component = "ada/dqn-AsteroidDodge-v0"
    initial_commit = hub.commit(component, {".gitattributes": b""})
    arguments = "publish", "flat", "--owner", "ada", "--overwrite"
    assert f"{component} exists and is public" in client.get_error(*arguments, "--private")
    assert list(hub.repositories) == [component] and hub.get_head(component) == initial_commit
    hub.repositories.clear()
    hub.commit(FLAT_REPOSITORY, {".gitattributes": b""})
    hub.private.add(FLAT_REPOSITORY)
    client.run(*arguments)
    assert hub.private == hub.repositories.keys() == {FLAT_REPOSITORY, component}


def test_published_and_bundled_files_contain_no_local_path_or_token(hub):
    patterns = [re.escape(os.fsencode(ROOT)), TOKEN.encode(), rb"/tmp/|/home/|/root/|/Users/|site-packages"]
    pattern = re.compile(b"|".join(patterns))
    files = {f"{name}/{path}": contents for name in hub.repositories for path, contents in hub.get_files(name).items()}
    files |= {str(path): path.read_bytes() for path in ZOO.glob("*/*_1/**/*.*")}
    assert [name for name, contents in files.items() if any(map(pattern.search, iter_nested_contents(contents)))] == []


def test_model_card_has_measured_scores_and_runnable_example(hub, client):
    card = hub.get_files("ada/asteroid-dodge-hrl-compact")["README.md"].decode()
    metrics = yaml.safe_load(card.split("---")[1])["model-index"][0]["results"][0]["metrics"]
    expected = evaluate("hrl-compact")
    assert metrics[0]["value"].startswith(f"{expected.summary['length']:.2f} +/- ")
    assert card.count("python -m rl_zoo3.train") == 2
    stdout = run_python("-c", re.search(r"```python\n(.*?)```", card, re.S)[1], **client.environ).stdout
    assert stdout == f"{expected.episodes['length'][0]} steps\n"


@requires_train_extra
def test_rl_zoo_downloads_manager_and_runs_it_with_its_worker(hub, client, tmp_path):
    result = run_python("-c", DOWNLOAD_AND_ENJOY_SCRIPT, cwd=tmp_path, TRUST_REMOTE_CODE="True", **client.environ)
    assert f"Episode Reward: {evaluate('hrl-compact', 1).summary['reward']:.2f}" in result.stdout
    assert any(request.endswith("worker/policy.safetensors") for request in hub.requests)


@requires_train_extra
def test_rl_zoo_resumes_training_from_download(hub, tmp_path):
    files, directory = hub.get_files("ada/dqn-AsteroidDodge-v0"), tmp_path / "downloaded"
    (directory / "AsteroidDodge-v0").mkdir(parents=True)  # the layout that `load_from_hub` writes
    (directory / "AsteroidDodge-v0/vecnormalize.pkl").write_bytes(files["vec_normalize.pkl"])
    (directory / "model.zip").write_bytes(files["dqn-AsteroidDodge-v0.zip"])
    run = rl_zoo.train_agent(tmp_path, "dqn", "AsteroidDodge-v0", 50, "-i", directory / "model.zip")
    assert_tree_equal(evaluate(run, 2).episodes, evaluate("flat", 2).episodes)


def test_export_works_offline_after_online_export(hub, client, tmp_path):
    client.evaluate_agents(FLAT_REPOSITORY)  # caches the weights, but not the SB3 zip
    assert "HF_HUB_OFFLINE" in client.get_error("export", FLAT_REPOSITORY, tmp_path / "no zip", offline=True)
    client.run("export", FLAT_REPOSITORY, tmp_path / "online")
    client.run("export", FLAT_REPOSITORY, tmp_path / "offline", offline=True)
    expected = hub.get_files(FLAT_REPOSITORY)["AsteroidDodge-v0.zip"]
    assert (tmp_path / "offline/AsteroidDodge-v0.zip").read_bytes() == expected


def test_invalid_repository_gives_one_line_error(hub, client):
    files = hub.get_files(FLAT_REPOSITORY)
    hub.commit("cy/truncated", files | {"policy.safetensors": files["policy.safetensors"][:-9]})
    hub.commit("cy/newer", files | {"manifest.json": b'{"format": 99}'})
    hub.commit("cy/unrelated", {"README.md": b"hello"})
    for source, message in [
        ("cy/absent", "neither a directory nor a Hub repository"),
        (f"{FLAT_REPOSITORY}@absent", "no such revision"),
        ("cy/truncated", "corrupt"),
        ("cy/newer", "upgrade"),
        ("cy/unrelated", "lacks a file"),
    ]:
        assert message in client.get_error("evaluate", source)


def test_offline_mode_without_cached_copy_gives_one_line_error(client):
    assert "HF_HUB_OFFLINE" in get_cli_error("evaluate", FLAT_REPOSITORY, **client.environ | {"HF_HUB_OFFLINE": "1"})


@pytest.mark.parametrize(
    ("owner", "token", "message"),
    [
        ("cy", "", "needs a Hugging Face token"),
        ("cy", "hf_invalid", "hf auth login"),
        ("other", TOKEN, "403 for other/asteroid-dodge-stay: You don't have the rights"),
    ],
    ids=["no token", "invalid token", "no write access"],
)
def test_unauthorized_publish_gives_one_line_error(client, owner, token, message):
    assert message in client.get_error("publish", "stay", "--owner", owner, token=token)


def test_upload_error_includes_server_message(hub, client):
    hub.upload_error = 400, "The storage quota is exceeded"
    error = client.get_error("publish", "random", "--owner", "bo")
    assert "400 for bo/asteroid-dodge-random: The storage quota" in error


@pytest.mark.parametrize(("status", "advice"), [(403, "token's permissions"), (429, "wait"), (500, "try again later")])
def test_download_error_includes_status_and_advice(hub, client, status, advice):
    hub.download_status = status
    assert re.search(f"returned status {status} .*{advice}", client.get_error("evaluate", FLAT_REPOSITORY))


def test_unreachable_hub_gives_one_line_error(tmp_path):
    with Hub() as stopped_hub:
        stopped_hub.shutdown()
    environ = make_client_environ(stopped_hub, tmp_path)
    with start_worker(environ) as worker:
        client = Client(worker, environ)
        assert "cannot be reached" in client.get_error("evaluate", FLAT_REPOSITORY)
        assert "connection to the Hub failed" in client.get_error("publish", "stay", "--owner", "ada")


def test_download_succeeds_after_truncated_response_and_killed_client(hub, client):
    hub.interrupt_response = lambda path: path.endswith(".safetensors")
    assert "try again" in client.get_error("evaluate", FLAT_REPOSITORY)
    killed = threading.Event()
    hub.interrupt_response = lambda path: path.endswith(".safetensors") and (process.kill(), killed.set())
    command = [sys.executable, "-m", "gym_asteroid_dodge", "evaluate", FLAT_REPOSITORY]
    process = subprocess.Popen(command, env=os.environ | client.environ)
    assert process.wait(60) != 0 and killed.wait(5)
    hub.interrupt_response = None
    assert client.evaluate_agents(FLAT_REPOSITORY) == client.evaluate_agents("flat")
