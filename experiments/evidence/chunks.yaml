# Do chunks slow learning? Scored just as Pendulum is solved, where a lag shows most. 30 runs.
algo: sac
env: Pendulum-v1
seeds: 0-9
steps: 4_000
grid:
  chunk_steps: [1, 50, 500]
settings:
  eval_episodes: 20
  eval_interval: 1_000
