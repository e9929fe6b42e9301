"""Evaluating agents, and summarizing, tabulating and plotting the results."""

from gym_asteroid_dodge.evaluation.episodes import evaluate
from gym_asteroid_dodge.evaluation.results import Evaluation, load_results

__all__ = ["Evaluation", "evaluate", "load_results"]
