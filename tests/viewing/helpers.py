import imageio_ffmpeg
import numpy as np


class MoveLeftModel:
    """An object that has only SB3's `predict` method."""

    def predict(self, observations, state, episode_start, deterministic):
        return np.zeros(len(observations), int), state


def count_frames(video_path):
    return imageio_ffmpeg.count_frames_and_secs(video_path)[0]
