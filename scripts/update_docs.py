"""Regenerate the docs' tables and plots from stored results: python -m scripts.update_docs [STUDY_DIRECTORY...]

A directory with the name of a bundled study first replaces that study's stored results in docs/data/. A benchmark
directory adds the baselines that it has trained to those in zoo/.
"""

import gzip
import re
import sys
from pathlib import Path

from gym_asteroid_dodge.evaluation.results import format_markdown_table
from gym_asteroid_dodge.storage.sources import ZOO
from gym_asteroid_dodge.studies.results import BENCHMARK_FILE, CURVES_FILE, RESULTS_FILE, Scorecard
from gym_asteroid_dodge.studies.tracks import read_tracks
from scripts import figures
from scripts.stored import DATA, ROOT
from scripts.tables import TABLES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"(<!-- table: (\w+)(?: ([^>]*?))? -->\n).*?(<!-- end -->)", re.S)


def update_tables(page: str) -> str:
    """Return `page` with regenerated contents in each `<!-- table: NAME ARGUMENT, ... -->` block."""

    def render_block(block: re.Match[str]) -> str:
        arguments = block[3].split(", ") if block[3] else []
        return f"{block[1]}\n{format_markdown_table(TABLES[block[2]](*arguments))}\n{block[4]}"

    return _BLOCK.sub(render_block, page)


def store_baselines(directory: Path) -> None:
    runs = Scorecard.read(directory).runs
    baseline_runs = {key: run for key, run in runs.items() if key.method in read_tracks()[key.track].stored_methods}
    Scorecard(Scorecard.read().runs | baseline_runs).write(ZOO)


def store_study(study: Path) -> None:
    (DATA / study.name).mkdir(parents=True, exist_ok=True)
    for name in (RESULTS_FILE, CURVES_FILE):
        (DATA / study.name / f"{name}.gz").write_bytes(gzip.compress((study / name).read_bytes(), mtime=0))


if __name__ == "__main__":
    for directory in map(Path, sys.argv[1:]):
        (store_baselines if (directory / BENCHMARK_FILE).exists() else store_study)(directory)
    for path in PAGES:
        path.write_text(update_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
    figures.save_figures()
