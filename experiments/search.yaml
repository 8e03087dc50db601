# Tunes TD3's critic on Pendulum: 24 settings of 3 seeds, of which ASHA stops the weaker ones early.
algo: td3
env: Pendulum-v1
seeds: 0-2
steps: 20_000
search:
  space:
    critic_lr: {loguniform: [1e-5, 1e-2]}
    critic_entropy_coef: {choice: [0, 1e-3, 3e-3, 1e-2]}
  samples: 24
  scheduler: asha
  grace_steps: 5_000
  reduction_factor: 2
  floor: -3300  # below the worst return that Pendulum can give
