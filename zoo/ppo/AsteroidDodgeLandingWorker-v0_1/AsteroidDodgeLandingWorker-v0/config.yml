batch_size: 2048
callback:
- gym_asteroid_dodge.training.BestCheckpoint:
    by: last
    episodes: 20
    every: 500000
ent_coef: 0.003
gae_lambda: 0.9
gamma: 0.95
learning_rate: lin_0.003
n_envs: 16
n_epochs: 2
n_steps: 32
n_timesteps: 2000000
policy: MlpPolicy
policy_kwargs: dict(net_arch=[64, 64], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True,
  eps=1e-5))
vec_env_wrapper:
- gym_asteroid_dodge.training.native_batch:
    games_per_env: 32
