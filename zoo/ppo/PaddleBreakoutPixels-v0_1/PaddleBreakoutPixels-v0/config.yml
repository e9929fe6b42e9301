batch_size: 512
callback:
- gym_asteroid_dodge.training.BestCheckpoint:
    by: score
    episodes: 20
    every: 300000
ent_coef: 0.01
gae_lambda: 0.9
gamma: 0.98
learning_rate: lin_0.002
n_envs: 16
n_epochs: 2
n_steps: 32
n_timesteps: 1200000
policy: CnnPolicy
policy_kwargs: dict(features_extractor_class=get_class_by_name('gym_asteroid_dodge.training.SmallCNN'),
  features_extractor_kwargs=dict(channel_scales=[16, 16, 0.1]), optimizer_kwargs=dict(fused=True,
  eps=1e-5))
vec_env_wrapper:
- gym_asteroid_dodge.training.native_batch:
    games_per_env: 4
- gym_asteroid_dodge.training.CapReward:
    max_reward: 0
