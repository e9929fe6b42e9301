"""Experiments over variants and training seeds, and the benchmark."""

from gym_asteroid_dodge.studies.benchmark import run_benchmark
from gym_asteroid_dodge.studies.running import Trial, run_study

__all__ = ["Trial", "run_benchmark", "run_study"]
