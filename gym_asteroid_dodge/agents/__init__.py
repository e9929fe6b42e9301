"""Agent loading and inference, without PyTorch."""

from gym_asteroid_dodge.agents.base import Agent
from gym_asteroid_dodge.agents.loading import load_agent

__all__ = ["Agent", "load_agent"]
