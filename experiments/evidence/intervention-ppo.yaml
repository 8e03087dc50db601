# The PPO half of ../intervention.yaml, with HalfCheetah cut to a tenth of its length. 16 runs.
algo: ppo
env: [Pendulum-v1, HalfCheetah-v4]
seeds: [0, 1]
steps: 200_000
grid:
  critic_entropy_coef: [0, 1e-3, 3e-3, 1e-2]
overrides:
  - when: {env: HalfCheetah-v4}
    set: {steps: 100_000}
