# ACE on a two-joint arm, with the schedule shortened so that causal fits and a reset fall within minutes.
algo: ace
env: Reacher-v5
seeds: 0-1
steps: 25_000
settings:
  random_steps: 1000
  causal_interval: 5000
  reset_interval: 10_000
  eval_interval: 2500
