batch_size: 1024
callback:
- gym_asteroid_dodge.training.BestCheckpoint:
    by: last
    episodes: 20
    every: 200000
- gym_asteroid_dodge.training.Practice:
    spawn_interval: 2
ent_coef: 0.003
gae_lambda: 0.9
gamma: 0.9
learning_rate: lin_0.002
n_envs: 16
n_epochs: 2
n_steps: 16
n_timesteps: 1000000
policy: MlpPolicy
policy_kwargs: dict(net_arch=[64, 64], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True,
  eps=1e-5))
vec_env_wrapper:
- gym_asteroid_dodge.training.native_batch:
    games_per_env: 16
