# The TD3 half of ../intervention.yaml on Pendulum, cut to 15,000 steps. 8 runs.
algo: td3
env: Pendulum-v1
seeds: [0, 1]
steps: 15_000
grid:
  critic_entropy_coef: [0, 1e-3, 3e-3, 1e-2]
