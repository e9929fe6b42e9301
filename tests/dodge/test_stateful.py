"""The environment matches the reference after any sequence of steps, resets, copies, restores and invalid calls."""

import copy
import pickle

import gymnasium as gym
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.dodge.reference import Dodge
from tests.dodge.test_rules import SEEDS, SETTINGS, assert_close


class EnvStateMachine(RuleBasedStateMachine):
    @initialize(settings=SETTINGS, seed=SEEDS)
    def make_env(self, settings, seed):
        self.env = gym.make("AsteroidDodgeFullWorker-v0", **settings).unwrapped
        self.reference = Dodge(seed, **settings)
        self.reset(seed)
        self.save_state()

    @rule(seed=st.none() | SEEDS)
    def reset(self, seed):
        if seed is not None:
            self.reference.seed, self.reference.episode = seed, -1
        self.reference.reset()
        self.env.reset(seed=seed)
        self.terminated = False

    @precondition(lambda self: not self.terminated)
    @rule(action=st.integers(0, 2), step_count=st.integers(1, 30))
    def step(self, action, step_count):
        for _ in range(step_count):
            rewards, self.terminated = self.reference.step(action)
            assert self.env.step(action)[1:3] == (pytest.approx(rewards["survival"]), self.terminated)
            if self.terminated:
                return

    @rule(lane=st.integers(0, 11), steps=st.none() | st.integers(1, 40))
    def set_subgoal(self, lane, steps):
        self.env.set_subgoal(lane, steps)
        self.reference.set_subgoal(lane, steps or 16)

    @rule(use_pickle=st.booleans())
    def switch_to_copy(self, use_pickle):
        original = self.env
        self.env = pickle.loads(pickle.dumps(original)) if use_pickle else copy.deepcopy(original)
        original.reset(seed=0)

    @rule()
    def save_state(self):
        self.snapshot = self.env.get_state(), copy.deepcopy(self.reference), self.terminated

    @rule(seed=st.none() | SEEDS)
    def restore_state(self, seed):
        state, self.reference, self.terminated = copy.deepcopy(self.snapshot)
        self.env.set_state(state, seed)
        if seed is not None:
            self.reference.seed = seed

    @rule()
    def make_invalid_calls(self):
        env, state = self.env, self.snapshot[0]
        for call in (
            lambda: env.step(3),
            lambda: env.reset(seed=-1),
            lambda: env.set_subgoal(-1),
            lambda: env.set_state(state | {"target": 12}),
            lambda: env.set_state(state, seed=0.5),
        ):
            with pytest.raises(ValueError):
                call()
        if self.terminated:
            with pytest.raises(gym.error.ResetNeeded):
                env.step(1)

    @invariant()
    def check_observation(self):
        assert_close(self.env.observe(), self.reference.observe_full())


TestEnvStateMachine = EnvStateMachine.TestCase
