"""The state transitions that all backends share."""

import numpy as np
import pytest

from gym_asteroid_dodge.core.kernels import reset_state, step_state
from gym_asteroid_dodge.core.settings import ENDED, HEADER_FIELDS, RUNNING


@pytest.mark.parametrize("terminated", [False, True])
@pytest.mark.parametrize(("time_limit", "truncated"), [(2, False), (1, True)])
def test_step_state_and_reset_state_update_header(terminated, time_limit, truncated):
    state = np.zeros(1, HEADER_FIELDS).view(np.recarray)[0]
    assert step_state(lambda state, action: (action, terminated), state, 2, time_limit) == (2.0, terminated, truncated)
    assert (state.episode, state.steps, state.status) == (0, 1, ENDED if terminated or truncated else RUNNING)
    reset_state(lambda state: None, state)
    assert (state.episode, state.steps, state.status) == (1, 0, RUNNING)
