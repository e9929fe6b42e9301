"""The environment IDs of Paddle Breakout. scripts/thresholds.py measures their reward threshold."""

from gym_asteroid_dodge.registration import Id

MAX_EPISODE_STEPS, REWARD_THRESHOLD = 20_000, 930
_ENTRY_POINTS = "gym_asteroid_dodge.breakout.envs:BreakoutEnv", "gym_asteroid_dodge.breakout.envs:BreakoutBatch"

IDS = {
    "PaddleBreakout-v0": Id({}, MAX_EPISODE_STEPS, REWARD_THRESHOLD, _ENTRY_POINTS, nickname="breakout"),
    "PaddleBreakoutGrid-v0": Id({"task": "grid"}, MAX_EPISODE_STEPS, REWARD_THRESHOLD, _ENTRY_POINTS),
    "PaddleBreakoutFeatures-v0": Id({"task": "features"}, MAX_EPISODE_STEPS, REWARD_THRESHOLD, _ENTRY_POINTS),
    "PaddleBreakoutPixels-v0": Id({"task": "pixels"}, MAX_EPISODE_STEPS, REWARD_THRESHOLD, _ENTRY_POINTS),
}
