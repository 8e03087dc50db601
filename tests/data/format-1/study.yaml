# The store beside this file was written by release 0.1.0. Never regenerate it: every release must open it.
algo: [ace, td3, ppo]
env: toy_envs:Reach-v0
steps: 200
settings:
  hidden: [4]
  batch_size: 16
  random_steps: 100
  rollout_steps: 64
  epochs: 1
  causal_interval: 100
  causal_delay: 30
  reset_interval: 150
  eval_interval: 200
  eval_episodes: 1
  bias_rollouts: 0
