"""Features extractors for SB3 policies."""

from collections.abc import Sequence

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from torch import nn

from gym_asteroid_dodge.nn.network import SMALL_CNN_CONVOLUTIONS


class MaskDroppingExtractor(BaseFeaturesExtractor):
    """Drops the action mask at the end of the observation, so that the network gets no engineered feature."""

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return observations[:, : self.features_dim]


class SmallCNN(BaseFeaturesExtractor):
    """An SB3 features extractor with three narrow convolutions and a dense layer, which is fast on a CPU.

    With the output layer, these are the five layers of the network in the original poster.

    Args:
        observation_space: The image space, which the policy passes.
        features_dim: The size of the dense layer.
        channel_scales: A factor for each channel of a frame, applied to the input, so that a few dim pixels can have
            the same weight as many bright ones.

    Examples:
        >>> from stable_baselines3 import PPO
        >>> from gym_asteroid_dodge.training import SmallCNN, make_sb3_env
        >>> env = make_sb3_env("PaddleBreakoutPixels-v0")
        >>> model = PPO("CnnPolicy", env, policy_kwargs={"features_extractor_class": SmallCNN})
    """

    scales: torch.Tensor

    def __init__(
        self, observation_space: spaces.Box, features_dim: int = 64, channel_scales: Sequence[float] = (1,)
    ) -> None:
        super().__init__(observation_space, features_dim)
        channel_count = observation_space.shape[0]
        frame_count, remainder = divmod(channel_count, len(channel_scales))
        if remainder:
            raise ValueError(
                f"the length of channel_scales must divide the number of channels, {channel_count}, "
                f"got {len(channel_scales)}"
            )
        scales = torch.tensor([*channel_scales] * frame_count, dtype=torch.float32)
        self.register_buffer("scales", scales[:, None, None], persistent=False)
        self.cnn = nn.Sequential()
        for output_channels, kernel_size, stride in SMALL_CNN_CONVOLUTIONS:
            self.cnn.extend([nn.Conv2d(channel_count, output_channels, kernel_size, stride), nn.ReLU()])
            channel_count = output_channels
        self.cnn.append(nn.Flatten())
        with torch.no_grad():
            flattened_size = self.cnn(torch.zeros(1, *observation_space.shape)).shape[1]
        self.linear = nn.Sequential(nn.Linear(flattened_size, features_dim), nn.ReLU())

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.linear(self.cnn(observations * self.scales))


class DeepSet(BaseFeaturesExtractor):
    """An SB3 features extractor that applies one shared network to each item of a set (Zaheer et al., 2017).

    The network's input is the context and one item. The features are the context and the maximum of the network's
    outputs over the items, so they are invariant to the order of the items.

    Args:
        observation_space: The observation space, which the policy passes.
        context: The number of values that come before the items, such as the paddle's position.
        slots: The number of items. An item whose values are all 0 is empty and is ignored.
        centres, scales: One of each for every value of the context and of an item. The network's input is
            `(value - centre) * scale`.
        net_arch: The sizes of the network's layers.

    Examples:
        >>> from stable_baselines3 import PPO
        >>> from gym_asteroid_dodge.training import DeepSet, make_sb3_env
        >>> rocks = {"context": 1, "slots": 16, "centres": [0.5, 0.5, 0.5, 0, 0.75], "scales": [8, 8, 4, 1, 4]}
        >>> policy = {"features_extractor_class": DeepSet, "features_extractor_kwargs": rocks}
        >>> model = PPO("MlpPolicy", make_sb3_env("AsteroidDodge-v0"), policy_kwargs=policy)
    """

    centres: torch.Tensor
    scales: torch.Tensor

    def __init__(
        self,
        observation_space: spaces.Box,
        context: int,
        slots: int,
        centres: Sequence[float],
        scales: Sequence[float],
        net_arch: Sequence[int] = (32, 32),
    ) -> None:
        self.context, self.slots, self.frame_size = context, slots, context + slots * (len(scales) - context)
        if len(centres) != len(scales):
            raise ValueError(f"centres and scales must have the same length, got {len(centres)} and {len(scales)}")
        frame_count, remainder = divmod(observation_space.low.size, self.frame_size)
        if remainder:
            raise ValueError(
                f"context={context}, slots={slots} and {len(scales)} scales require a multiple of {self.frame_size} "
                f"values per observation, got shape {observation_space.shape}"
            )
        super().__init__(observation_space, frame_count * (context + net_arch[-1]))
        for name, values in (("centres", centres), ("scales", scales)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        self.each = nn.Sequential(*create_mlp(len(scales), 0, list(net_arch)))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        frames = observations.reshape(-1, self.frame_size)
        context, items = frames[:, : self.context], frames[:, self.context :].unflatten(1, (self.slots, -1))
        is_occupied = items.any(dim=2)
        frame_indices, slot_indices = is_occupied.nonzero(as_tuple=True)
        inputs = torch.cat([context[frame_indices], items[frame_indices, slot_indices]], dim=1)
        outputs = self.each((inputs - self.centres) * self.scales)
        # `embedding_bag` is twice as fast as a maximum over all slots, most of which are empty.
        item_counts, rows = is_occupied.sum(dim=1), torch.arange(len(outputs), device=outputs.device)
        maxima = nn.functional.embedding_bag(rows, outputs, item_counts.cumsum(0) - item_counts, mode="max")
        scaled_context = (context - self.centres[: self.context]) * self.scales[: self.context]
        return torch.cat([scaled_context, maxima], dim=1).reshape(len(observations), -1)
