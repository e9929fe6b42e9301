batch_size: 256
callback:
- gym_asteroid_dodge.training.BestCheckpoint:
    by: last
    episodes: 20
    every: 62500
ent_coef: 0.01
gae_lambda: 0.9
gamma: 0.95
learning_rate: lin_0.003
n_envs: 16
n_epochs: 2
n_steps: 32
n_timesteps: 1125000
policy: MlpPolicy
policy_kwargs: dict(net_arch=[64, 64], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True,
  eps=1e-5))
vec_env_wrapper:
- gym_asteroid_dodge.training.native_batch:
    games_per_env: 4
