# Garbers (arXiv 2607.00452): the intervention on two more tasks. 32 runs.
algo: [td3, ppo]
env: [Ant-v4, Walker2d-v4]
seeds: [0, 1]
steps: 1_000_000
grid:
  critic_entropy_coef: [0, 1e-3, 3e-3, 1e-2]
