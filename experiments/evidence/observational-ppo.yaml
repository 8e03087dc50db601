# The PPO half of ../observational.yaml, with HalfCheetah cut to a tenth of its length. 180 runs.
algo: ppo
env: [Pendulum-v1, HalfCheetah-v4]
seeds: 0-4
steps: 200_000
grid:
  critic_init_scale: [0.1, 1, 10]
  critic_weight_decay: [0, 1e-4, 1e-2]
  critic_lr: [1e-4, 3e-4]
overrides:
  - when: {env: HalfCheetah-v4}
    set: {steps: 100_000}
