"""The docs' code and commands run, their links resolve, and their tables are current."""

import json
import re
import shlex
import shutil

import pytest

from gym_asteroid_dodge.storage.sources import ZOO
from gym_asteroid_dodge.studies.definition import BUNDLED_STUDY_DIRECTORY
from tests.helpers import KEY_PRESS_SCRIPT, ROOT, make_config_variables, requires_train_extra, run_python
from tests.publishing.hub_server import Hub
from tests.publishing.test_hub import make_client_environ

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
parametrize_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Pages with no code, or only commands that take minutes and are checked in other ways.
PAGES_WITHOUT_CODE = {
    "architecture.md",
    "breakout.md",
    "changelog.md",
    "citing.md",
    "environments.md",
    "index.md",
    "reference.md",
    "results.md",
    "speed-tables.md",
}
# Added to a command, so that it ends in seconds.
BUDGET_FLAGS = {
    r"dodge train (hrl|quick)": "--steps 300",
    r"dodge train breakout": "--steps 5000",
    r"dodge (watch breakout)": "--games 1 --set action_repeat=100",
    r"dodge (watch|play)": "--games 1 --set speeds=[31] --set paddle_width=29",
    r"dodge evaluate": "--episodes 3",
    r"rl_zoo3.train": "-n 300",
    r"rl_zoo3.enjoy": "-n 50 --no-render",
}
RUNNER = f"""
{KEY_PRESS_SCRIPT}
import json, os, runpy, sys
namespace = dict()
for kind, step in json.loads(sys.argv[1]):
    if kind == "python":
        exec(step, namespace)
        continue
    while "=" in step[0]:
        os.environ.update([step.pop(0).split("=")])
    sys.argv = step[2:]
    try:
        runpy.run_module(step[2], run_name="__main__")
    except SystemExit as exit:
        assert not exit.code, (step, exit.code)
"""


def parse_commands(block):
    for line in block.splitlines():
        words = shlex.split(
            line.replace("$(asteroid-dodge agents --folder)", str(ZOO)).replace(
                "asteroid-dodge ", "python -m gym_asteroid_dodge "
            ),
            comments=True,
        )
        if not words:
            continue
        if words[0] == "make":
            assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
        elif (
            "study" in words and "." not in words[4] and "--function" not in words
        ):  # these take most of an hour; other tests check their files
            assert (BUNDLED_STUDY_DIRECTORY / f"{words[4]}.yml").exists()
        elif words[0] != "pip":  # `make check-installs` tries those
            extra = next((flags for pattern, flags in BUDGET_FLAGS.items() if re.search(pattern, line)), "")
            yield "sh", words + extra.split()


@requires_train_extra
@parametrize_page
def test_code_blocks_run(page, tmp_path):
    if page.name == "solutions.md":
        pytest.skip("test_site.py runs it after the tutorial")
    steps = []
    for language, block in re.findall(r"```(python|sh|yaml)\n(.*?)```", page.read_text(encoding="utf-8"), re.S):
        if file_name := re.match(r"# (\w+\.(?:py|yml))\n", block):
            (tmp_path / file_name[1]).write_text(block)
        else:
            steps += parse_commands(block) if language == "sh" else [(language, block)]
    assert bool(steps) == (page.name not in PAGES_WITHOUT_CODE)
    if not steps:
        pytest.skip("the page has no code")
    shutil.copytree(ROOT / "hyperparams", tmp_path / "hyperparams")
    hub = Hub()
    run_python(
        "-c",
        RUNNER,
        json.dumps(steps),
        cwd=tmp_path,
        **make_client_environ(hub, tmp_path / "home") | make_config_variables(tmp_path),
    )
    hub.shutdown()


@parametrize_page
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_every_image_is_referenced():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [path.name for path in (ROOT / "docs/images").iterdir() if f"images/{path.name}" not in text] == []


@requires_train_extra
@parametrize_page
def test_tables_match_stored_results(page):
    from scripts.update_docs import update_tables

    text = page.read_text(encoding="utf-8")
    assert update_tables(text) == text, "run `make docs`"
