"""Benchmark rows as tables, and the machine that measured them."""

import os
import platform
import re
from pathlib import Path

import numba
from llvmlite import binding

from benchmarks.timing import Row
from gym_asteroid_dodge.evaluation.results import Rows

_GRID_SECTIONS = ("pufferlib", "vector_envs", "same_step", "threads", "batch_predictions", "jax", "jax_calls")
_INSTRUCTION_SETS = {"+avx512f": "AVX-512", "+avx2": "AVX2", "+neon": "NEON"}  # widest first


def describe_machine() -> str:
    """Return the CPU's name, and the instruction set for which Numba compiles."""
    cpu_info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    cpu = "".join(re.findall(r"model name\s*: (.*)", cpu_info)[:1]) or platform.processor()
    features = numba.config.CPU_FEATURES or binding.get_host_cpu_features().flatten()  # type: ignore[attr-defined]
    instruction_set = next((name for flag, name in _INSTRUCTION_SETS.items() if flag in features.split(",")), "no SIMD")
    return f"{cpu} ({binding.get_host_cpu_name()}), {instruction_set}, {os.cpu_count()} cores"


def format_quantity(value: float) -> str:
    scale, suffix = (1e6, "M") if value >= 999_500 else (1e3, "k") if value >= 999.5 else (1, "")
    return f"{value / scale:.3g}{suffix}"


def format_ratio(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x" if ratio >= 1 else f"{ratio:.2g}x"


def make_list_table(rows: list[Row]) -> Rows:
    def format_target(row: Row) -> str:
        bound = f"{'≤' if row.at_most else '≥'} {row.target:,g}{'x' if row.ratio else ''}" if row.target else ""
        return f"{bound} MISSED" if row.missed else bound

    body = [
        [
            row.name,
            f"{format_quantity(row.value)} {row.unit}",
            row.baseline,
            format_ratio(row.ratio) if row.ratio else "",
            format_target(row),
        ]
        for row in rows
    ]
    return [["Workload", "Measured", "Baseline", "Ratio", "Target"], *body]


def make_grid_table(rows: list[Row]) -> Rows:
    """Return a table of rows named "NAME x SIZE", with a column per size."""
    cells: dict[str, dict[str, str]] = {}
    for row in rows:
        name, size = row.name.rsplit(" x ", 1)
        notes = [format_ratio(row.ratio)] if row.ratio else []
        notes += [f"{'MISSED' if row.missed else 'target'} {row.target:g}x"] if row.target else []
        cells.setdefault(name, {})[size] = format_quantity(row.value) + (f" ({', '.join(notes)})" if notes else "")
    sizes = list(next(iter(cells.values())))
    return [
        [f"{rows[0].unit}, by `num_envs`", *sizes],
        *([name, *(row.get(size, "") for size in sizes)] for name, row in cells.items()),
    ]


def make_section_table(section: str, rows: list[Row]) -> Rows:
    return make_grid_table(rows) if section in _GRID_SECTIONS else make_list_table(rows)
