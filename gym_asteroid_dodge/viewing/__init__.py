"""Interactive viewers and video recording."""

from gym_asteroid_dodge.viewing.video import record

__all__ = ["record"]
