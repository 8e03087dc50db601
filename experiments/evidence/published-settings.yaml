# Do the published curves' settings explain their lead over our defaults? 8 runs.
env: HalfCheetah-v4
seeds: 0-3
steps: 50_000
variants:
  - {algo: sac, actor_lr: 1e-3, critic_lr: 1e-3, alpha_lr: 1e-3}
  - {algo: td3, random_steps: 25_000}
overrides:
  - when: {algo: td3}  # Tianshou starts counting after its random steps
    set: {steps: 125_000}
