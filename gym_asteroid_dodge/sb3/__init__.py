"""Stable-Baselines3 integration: the native `VecEnv`, checkpoints, wrapper stacks and model conversion."""
