# ../ace-ablation.yaml on HalfCheetah at a tenth of its length, so resets come more often. 6 variants, 18 runs.
env: HalfCheetah-v4
seeds: 0-2
steps: 100_000
variants:
  - {algo: sac}
  - {algo: sac, reset_interval: 25_000}
  - {algo: causal-sac, causal_weighting: signed}
  - {algo: ace, reset_interval: 25_000, causal_weighting: signed}
  - {algo: ace, reset_interval: 25_000, causal_weighting: magnitude}
  # The ordering and the least reset of the authors' code, at our network sizes.
  - {algo: ace, reset_interval: 25_000, causal_ordering: search, reset_eta_min: 0.1}
