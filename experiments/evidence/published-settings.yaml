# SAC at the learning rate that the published curves seem to have used. 8 runs.
algo: sac
env: [HalfCheetah-v4, Hopper-v4]
seeds: 0-3
steps: 100_000
settings: {actor_lr: 1e-3, critic_lr: 1e-3, alpha_lr: 1e-3}
overrides:
  - when: {env: HalfCheetah-v4}
    set: {steps: 50_000}
