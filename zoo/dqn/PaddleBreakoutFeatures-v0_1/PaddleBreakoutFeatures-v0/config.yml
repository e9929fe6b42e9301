batch_size: 256
buffer_size: 100000
callback:
- gym_asteroid_dodge.training.BestCheckpoint:
    by: score
    episodes: 20
    every: 30000
    max_games: 2000
exploration_final_eps: 0.05
exploration_fraction: 0.3
gamma: 0.95
learning_rate: lin_0.002
n_envs: 16
n_timesteps: 300000
policy: MlpPolicy
policy_kwargs: dict(net_arch=[64, 64], optimizer_kwargs=dict(fused=True))
target_update_interval: 2000
train_freq: 1
vec_env_wrapper:
- gym_asteroid_dodge.training.native_batch:
    games_per_env: 2
- gym_asteroid_dodge.training.CapReward:
    max_reward: 0
