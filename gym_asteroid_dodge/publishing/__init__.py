"""Export and upload of agents as Hugging Face Hub repositories."""

from gym_asteroid_dodge.publishing.repositories import export, publish

__all__ = ["export", "publish"]
