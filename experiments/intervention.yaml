# Garbers (arXiv 2607.00452), Table 2: penalising the critic's rank entropy. 32 runs. The lengths are our choice.
algo: [td3, ppo]
env: [Pendulum-v1, HalfCheetah-v4]
seeds: [0, 1]
steps: 1_000_000
grid:
  critic_entropy_coef: [0, 1e-3, 3e-3, 1e-2]
overrides:
  - when: {algo: td3, env: Pendulum-v1}
    set: {steps: 50_000}
  - when: {algo: ppo, env: Pendulum-v1}
    set: {steps: 200_000}
