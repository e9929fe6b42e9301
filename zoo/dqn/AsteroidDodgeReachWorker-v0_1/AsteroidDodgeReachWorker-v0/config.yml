batch_size: 64
buffer_size: 150000
callback:
- gym_asteroid_dodge.training.BestCheckpoint:
    by: in_region
    episodes: 20
    every: 5000
exploration_final_eps: 0.05
exploration_fraction: 0.75
exploration_initial_eps: 1.0
gamma: 0.99
learning_rate: 0.001
n_timesteps: 200000
policy: MlpPolicy
policy_kwargs: dict(net_arch=[64, 64], optimizer_kwargs=dict(fused=True))
replay_buffer_class: get_class_by_name('gym_asteroid_dodge.training.CollisionReplayBuffer')
replay_buffer_kwargs: dict(copies=10)
target_update_interval: 1000
train_freq: 4
vec_env_wrapper: gym_asteroid_dodge.training.native_batch
