"""A DQN policy with action masking."""

from functools import partial
from typing import Any, cast

import numpy as np
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork

from gym_asteroid_dodge.models.extractors import MaskDroppingExtractor, SmallCNN
from gym_asteroid_dodge.registration import list_games

__all__ = ["MaskedDQNPolicy", "SmallCNN"]  # saved zips import these from this module

_MASKED_Q_VALUE = -1e8  # finite, since the TD target multiplies it by zero at the end of an episode


class MaskedQNetwork(QNetwork):
    """A Q-network that assigns a very low value to illegal actions.

    The action mask is part of the observation. After normalization too, only the flags of legal actions are positive.
    """

    mask_at: int  # the offset of the mask in the observation

    def forward(self, obs: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        q_values = super().forward(obs)
        return q_values.masked_fill(obs[:, self.mask_at : self.mask_at + q_values.shape[1]] <= 0, _MASKED_Q_VALUE)


class MaskedDQNPolicy(DQNPolicy):
    """SB3's DQN policy for a manager, with illegal lanes masked in both the greedy action and the TD target.

    It reads the action mask from the observation, and takes the same arguments as SB3's `DQNPolicy`.

    Examples:
        >>> from stable_baselines3 import DQN
        >>> from gym_asteroid_dodge.training import MaskedDQNPolicy, make_sb3_env
        >>> model = DQN(MaskedDQNPolicy, make_sb3_env("AsteroidDodgeCompactManager-v0"), buffer_size=100)
    """

    def make_q_net(self) -> QNetwork:
        # The observation is a stack of one or more frames of a manager's view. The last frame has the current mask.
        (size,) = self.observation_space.shape or (0,)
        views = [game.make_view(name) for game in list_games() for name in game.views]
        views = [view for view in views if view.mask_at is not None and size % view.box.low.size == 0]
        if not views:
            raise ValueError(f"MaskedDQNPolicy requires a manager's observations, got observations of size {size}")
        offsets = [size - view.box.low.size + cast(int, view.mask_at) for view in views]
        # Stacks of two views can have the same size. The number of negative lower bounds then distinguishes them.
        signed_count = np.count_nonzero(self.observation_space.low < 0)  # type: ignore[attr-defined]
        matches = [size * np.count_nonzero(view.box.low) == signed_count * view.box.low.size for view in views]
        if len(set(offsets)) > 1 and not any(matches):
            raise ValueError(f"MaskedDQNPolicy cannot locate the mask from the bounds of observations of size {size}")
        mask_offset = offsets[int(np.argmax(matches))]
        extractor: BaseFeaturesExtractor
        if mask_offset + self.action_space.n == size:  # type: ignore[attr-defined]
            extractor = MaskDroppingExtractor(self.observation_space, mask_offset)
        else:
            extractor = self.make_features_extractor()
        net_args: dict[str, Any] = self.net_args
        network = MaskedQNetwork(**net_args, features_extractor=extractor, features_dim=extractor.features_dim)
        network.mask_at = mask_offset
        network.register_load_state_dict_pre_hook(partial(_migrate_mask_offset, offsets[0]))
        return network.to(self.device)


def _migrate_mask_offset(legacy_offset: int, network: Any, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    """Adapt `network` to a zip of version 0.2, which identified the view by size alone and may have kept the mask."""
    layer, weight = network.q_net[0], state_dict.get(f"{prefix}q_net.0.weight")
    if weight is not None and legacy_offset != network.mask_at and weight.shape[1] > layer.in_features:
        network.features_extractor, network.mask_at = FlattenExtractor(network.observation_space), legacy_offset
        layer.weight.data, layer.in_features = torch.empty_like(weight), weight.shape[1]
