"""Run the benchmarks and print their tables. The exit status is 1 if a target is missed."""

import argparse
import importlib
import json
import sys
from pathlib import Path

from benchmarks.report import describe_machine, make_section_table
from gym_asteroid_dodge.evaluation.results import format_text_table
from gym_asteroid_dodge.storage.runs import get_versions

# The module of each section
DEFAULT_SECTIONS = {
    **dict.fromkeys(["pufferlib", "peers"], "peers"),
    **dict.fromkeys(
        ["single_envs", "vector_envs", "same_step", "threads", "subgoals", "route", "frames"], "environments"
    ),
    **dict.fromkeys(["sb3_adapter", "custom_wrappers", "managers", "vector_managers"], "agents"),
    **dict.fromkeys(["predictions", "batch_predictions", "networks", "evaluations"], "agents"),
    **dict.fromkeys(["startup", "memory"], "resources"),
    **dict.fromkeys(["jax", "jax_calls"], "jax_envs"),
    "classic_runs": "learning",
}
# The others train for minutes, so they run only when named.
SECTIONS = DEFAULT_SECTIONS | {"learning": "learning", "ppo": "ppo"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}")
parser.add_argument("--out", type=Path, help="also write the rows to this JSON file")
arguments = parser.parse_args()
sections = arguments.sections or list(DEFAULT_SECTIONS)
if unknown := set(sections) - SECTIONS.keys():
    parser.error(f"unknown section {unknown.pop()}")

results = {}
for section in sections:
    if rows := list(getattr(importlib.import_module(f"benchmarks.{SECTIONS[section]}"), f"measure_{section}")()):
        results[section] = rows
        print(f"\n{section}\n")
        print(format_text_table(make_section_table(section, rows)))
        sys.stdout.flush()
machine = describe_machine()
print(f"\n{machine}")
if arguments.out:
    arguments.out.write_text(json.dumps({"machine": machine, "versions": get_versions(), "sections": results}) + "\n")
sys.exit(any(row.missed for rows in results.values() for row in rows))
