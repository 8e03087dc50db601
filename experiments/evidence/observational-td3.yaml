# The TD3 half of ../observational.yaml on Pendulum, at a fifth of its length. 90 runs.
algo: td3
env: Pendulum-v1
seeds: 0-4
steps: 10_000
grid:
  critic_init_scale: [0.1, 1, 10]
  critic_weight_decay: [0, 1e-4, 1e-2]
  critic_lr: [1e-4, 3e-4]
