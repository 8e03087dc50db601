# SAC, TD3 and PPO at their defaults, to set beside published returns. Hopper terminates.
algo: [sac, td3, ppo]
env: [HalfCheetah-v4, Hopper-v4]
seeds: 0-2
steps: 100_000
overrides:
  - when: {algo: ppo}
    set: {steps: 1_000_000}
