"""Stored files and users' programs import these names, so they can never move."""

import pkgutil

import pytest

from gym_asteroid_dodge.registration import IDS
from tests.helpers import requires_train_extra

CORE_NAMES = [
    *("dodge.wrappers:LandingObservation", "dodge.wrappers:ReachObservation", "dodge.wrappers:FullObservation"),
    *("dodge.wrappers:CompactObservation", "dodge.wrappers:ManagerObservation", "dodge.wrappers:Manager"),
    *("breakout.wrappers:GridObservation", "breakout.wrappers:FeatureObservation", "wrappers:PixelObservation"),
    *("breakout.game:GAME", "hyperparams.dqn:hyperparams", "hyperparams.ppo:hyperparams", "cli:main"),
]
SB3_NAMES = [
    *("training.policies:MaskedDQNPolicy", "training.policies:SmallCNN", "training.replay:CollisionReplayBuffer"),
    *("models.extractors:DeepSet", "models.extractors:SmallCNN", "models.statistics:RecipeStatistics"),
    *("training:NoNormalisation", "models.statistics:NoNormalisation", "training:JointTraining"),
    *("training:BestCheckpoint", "training:CapReward", "training:CollisionReplayBuffer", "training:DeepSet"),
    *("training:MaskedDQNPolicy", "training:Practice", "training:SmallCNN", "training:native_batch"),
]
ENTRY_POINT_PREFIXES = [
    *("dodge.envs:Dodge", "dodge.envs:Goal", "dodge.manager_envs:Manager"),
    *("dodge.route.envs:Route", "dodge.route.envs:RouteManager", "breakout.envs:Breakout"),
]


@pytest.mark.parametrize("name", [*CORE_NAMES, *(pytest.param(name, marks=requires_train_extra) for name in SB3_NAMES)])
def test_pinned_name_resolves(name):
    assert pkgutil.resolve_name(f"gym_asteroid_dodge.{name}")


def test_entry_points_match_serialized_specs():
    expected = {f"gym_asteroid_dodge.{prefix}{kind}" for prefix in ENTRY_POINT_PREFIXES for kind in ("Env", "Batch")}
    assert {name for entry in IDS.values() for name in entry.entry_points} == expected
    assert all(map(pkgutil.resolve_name, expected))
