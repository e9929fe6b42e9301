"""The `--explain` option: recording an agent's observations and action scores, and rendering them as panels."""

import copy
import math
import textwrap
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from gym_asteroid_dodge.agents.builtin import HierarchicalAgent, LearnedAgent
from gym_asteroid_dodge.agents.external import ExternalAgent
from gym_asteroid_dodge.core.engine import Engine
from gym_asteroid_dodge.core.game import Task
from gym_asteroid_dodge.core.rendering import (
    ALERT_COLOR,
    INACTIVE_COLOR,
    MAX_IMAGE_SIZE,
    MUTED_COLOR,
    PADDLE_COLOR,
    STATUS_BAR_HEIGHT,
    TEXT_COLOR,
    ObservationImage,
    draw_text,
    make_surface,
    pygame,
    render_heatmap,
)
from gym_asteroid_dodge.core.views import Move, View

_MARGIN, _LINE_HEIGHT, _FONT_SIZE = 12, 15, 18
PANEL_WIDTH, _MIN_PANEL_HEIGHT = MAX_IMAGE_SIZE[0] + 2 * _MARGIN, 432
_CAPTION_COLUMNS, _CAPTION_LINES = 39, 3
_BAR_LEFT, _MAX_BAR_WIDTH, _MAX_ROW_HEIGHT = 62, 150, 28


class Decision(NamedTuple):
    """The input and the output of one call to a policy."""

    view: View | None  # None if wrappers have changed the observation
    observation: np.ndarray
    action: int
    scores: np.ndarray | None  # -inf for a masked action; None if the agent provides no scores
    stochastic: bool  # whether `scores` holds logits instead of action values


class DecisionRecorder:
    """A proxy that returns the same actions as `agent`, and records its decisions in the first sub-environment.

    `decisions` maps each role ("agent", or "manager" and "worker") to its latest `Decision`.
    """

    def __init__(self, agent: Any, engine: Engine) -> None:
        self.decisions: dict[str, Decision] = {}
        self._agent, self._engine = copy.copy(agent), engine
        if isinstance(agent, LearnedAgent):
            role = "manager" if isinstance(agent, HierarchicalAgent) else "agent"
            self._agent.policy = _RecordingPolicy(agent.policy, agent.task.view, role, self.decisions)
        if isinstance(agent, HierarchicalAgent):
            policy = _RecordingPolicy(agent.worker.policy, agent.worker.view, "worker", self.decisions)
            self._agent.worker = replace(agent.worker, policy=policy)

    def act(
        self, observations: Any, state: Any, episode_starts: np.ndarray, active_mask: np.ndarray, get_masks: Any
    ) -> tuple[Any, Any]:
        actions, state = self._agent.act(observations, state, episode_starts, active_mask, get_masks)
        if not isinstance(self._agent, LearnedAgent):  # otherwise a `_RecordingPolicy` has recorded the decision
            scores, stochastic = None, False
            if isinstance(self._agent, ExternalAgent):
                scores, stochastic = self._agent.compute_scores(observations, get_masks)
            view, observation = self._identify_observation(observations)
            first_scores = None if scores is None else scores[0]
            self.decisions["agent"] = Decision(view, observation, int(actions[0]), first_scores, stochastic)
        return actions, state

    def _identify_observation(self, observations: Any) -> tuple[View | None, np.ndarray]:
        """Return the view of `observations` (None if wrappers changed them), and the first of them as one array."""
        view = self._engine.task.view
        unwrapped_observations = self._engine.observe(view)
        if data_equivalence(observations, view.split(unwrapped_observations), exact=True):
            return view, unwrapped_observations[0]
        if isinstance(observations, dict):
            observations = np.hstack(list(observations.values()))
        return None, observations[0]


class _RecordingPolicy:
    """A proxy for `policy` that stores each decision in `decisions[role]`."""

    def __init__(self, policy: Any, view: View, role: str, decisions: dict[str, Decision]) -> None:
        self._policy, self._view, self._role, self._decisions = policy, view, role, decisions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._policy, name)

    def act(self, observations: np.ndarray, rng: np.random.Generator | None = None, *stack: np.ndarray) -> np.ndarray:
        # Both calls push the observation onto the frame stack, if there is one, so the first gets a copy.
        scores = self._policy.compute_scores(observations, *map(np.copy, stack))
        actions = self._policy.act(observations, rng, *stack)
        decision = Decision(self._view, observations[0].copy(), int(actions[0]), scores[0], self._policy.stochastic)
        self._decisions[self._role] = decision
        return actions


def render_panel(role: str, decision: Decision, task: Task, height: int) -> pygame.Surface:
    """Render the observation and the action scores of `decision`. `task` is that of the displayed environment."""
    surface = make_surface(PANEL_WIDTH, max(height, _MIN_PANEL_HEIGHT))
    surface.fill(INACTIVE_COLOR, (0, 0, 1, surface.get_height()))
    title = "Manager's last observation" if role == "manager" else f"{role.capitalize()}'s observation"
    draw_text(surface, title, midleft=(_MARGIN, STATUS_BAR_HEIGHT // 2))
    image, caption = _render_observation(decision, task)
    top = surface.blit(image, image.get_rect(midtop=(PANEL_WIDTH // 2, STATUS_BAR_HEIGHT + 2))).bottom + 8
    for index, line in enumerate(textwrap.wrap(caption, _CAPTION_COLUMNS)):
        draw_text(surface, line, MUTED_COLOR, _FONT_SIZE, topleft=(_MARGIN, top + index * _LINE_HEIGHT))
    top += _CAPTION_LINES * _LINE_HEIGHT + 8

    action_count = task.action_count if decision.scores is None else len(decision.scores)
    if role == "manager" or task.has_worker:
        labels = [f"lane {lane}" for lane in range(action_count)]
    elif action_count == len(Move):
        labels = [move.name.lower() for move in Move]
    else:
        labels = [str(action) for action in range(action_count)]
    _draw_bar_chart(surface, top, labels, decision)
    return surface


def _render_observation(decision: Decision, task: Task) -> ObservationImage:
    """Render the observation with `Game.draw_view` if possible, or else as an image or a heatmap."""
    view, observation = decision.view, decision.observation
    if view and task.game.draw_view and (result := task.game.draw_view(view, observation, task.settings)):
        return result
    if observation.ndim == 3 and observation.dtype == np.uint8 and observation.shape[2] in (1, 3):
        height, width, _ = observation.shape
        image = pygame.surfarray.make_surface(np.broadcast_to(observation, (height, width, 3)).swapaxes(0, 1))
        scale = min(MAX_IMAGE_SIZE[0] / width, MAX_IMAGE_SIZE[1] / height)
        image = pygame.transform.scale_by(image, int(scale) if scale >= 1 else scale)
        return ObservationImage(image, f"An image of {width} by {height} pixels.")
    values = observation.ravel() / max(np.abs(observation).max(), 1)
    column_count = min(max(math.isqrt(2 * values.size), 12), values.size)
    matrix = np.pad(values, (0, -values.size % column_count)).reshape(-1, column_count)
    caption = f"{values.size:,} values in row-major order. Brightness shows magnitude, and red is negative."
    return ObservationImage(render_heatmap(matrix), caption)


def _draw_bar_chart(surface: pygame.Surface, top: int, labels: list[str], decision: Decision) -> None:
    """Draw a heading and one bar per action, which is longer for a better action and highlighted if selected."""
    scores = decision.scores
    if scores is None:
        heading, values, number_format = "Selected action", np.eye(len(labels))[decision.action], None
    elif decision.stochastic:
        probabilities = np.where(np.isfinite(scores), np.exp(scores - np.logaddexp.reduce(scores)), -np.inf)
        heading, values, number_format = "Action probabilities", probabilities, ".0%"
    else:
        heading, values, number_format = "Action values", scores, ".3f"
    draw_text(surface, heading, topleft=(_MARGIN, top))
    top += 26

    row_height = min((surface.get_height() - top - 6) // len(labels), _MAX_ROW_HEIGHT)
    finite_values = values[np.isfinite(values)].tolist() or [0]
    axis_min = min(1.25 * min(finite_values), 0)
    axis_max = 1 if decision.stochastic else max(finite_values)
    scale = _MAX_BAR_WIDTH / (axis_max - axis_min or 1)
    for action, (label, value) in enumerate(zip(labels, values.tolist(), strict=True)):
        y, is_selected = top + action * row_height + row_height // 2, action == decision.action
        text_color = TEXT_COLOR if is_selected else MUTED_COLOR
        draw_text(surface, label, text_color, _FONT_SIZE, midleft=(_MARGIN, y))
        if not math.isfinite(value):
            draw_text(surface, "masked", ALERT_COLOR, _FONT_SIZE, midright=(PANEL_WIDTH - _MARGIN, y))
            continue
        bar = _BAR_LEFT, y - row_height // 3, max((value - axis_min) * scale, 1), 2 * (row_height // 3)
        surface.fill(PADDLE_COLOR if is_selected else INACTIVE_COLOR, bar)
        if number_format:
            text = format(value, number_format)
            draw_text(surface, text, text_color, _FONT_SIZE, midright=(PANEL_WIDTH - _MARGIN, y))
