batch_size: 2048
callback:
- gym_asteroid_dodge.training.BestCheckpoint:
    by: last
    episodes: 20
    every: 1000000
- gym_asteroid_dodge.training.Practice:
    spawn_interval: 2
ent_coef: 0.02
gae_lambda: 0.9
gamma: 0.8
learning_rate: lin_0.003
n_envs: 16
n_epochs: 2
n_steps: 32
n_timesteps: 20000000
policy: MlpPolicy
policy_kwargs: dict(features_extractor_class=get_class_by_name('gym_asteroid_dodge.training.DeepSet'),
  features_extractor_kwargs=dict(context=1, slots=16, centres=[0.5, 0.5, 0.5, 0, 0.75],
  scales=[8, 8, 4, 1, 4]), net_arch=[64, 64], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True,
  eps=1e-5))
vec_env_wrapper:
- gym_asteroid_dodge.training.native_batch:
    games_per_env: 32
