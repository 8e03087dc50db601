# Garbers (arXiv 2607.00452), Figures 1 and 2 and Table 1: how critic rank entropy relates to return and bias.
# 360 runs. The learning rates and the lengths are our choice.
algo: [td3, ppo]
env: [Pendulum-v1, HalfCheetah-v4]
seeds: 0-4
steps: 1_000_000
grid:
  critic_init_scale: [0.1, 1, 10]
  critic_weight_decay: [0, 1e-4, 1e-2]
  critic_lr: [1e-4, 3e-4]
overrides:
  - when: {algo: td3, env: Pendulum-v1}
    set: {steps: 50_000}
  - when: {algo: ppo, env: Pendulum-v1}
    set: {steps: 200_000}
