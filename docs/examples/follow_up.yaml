algo: td3
env: Pendulum-v1
seeds: 0-2
steps: 20_000
settings:
  extensions: follow_up
  critic_network: follow_up:ResidualCritic
grid:
  stable_rank_coef: [0, 0.01, 0.1]
