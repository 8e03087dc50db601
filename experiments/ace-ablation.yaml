# Ji et al. (arXiv 2402.14528): what causal entropy and soft resets each add to SAC. 7 variants, 105 runs.
env: [HalfCheetah-v4, Hopper-v4, Walker2d-v4]
seeds: 0-4
steps: 1_000_000
variants:
  - {algo: sac}
  - {algo: sac, reset_interval: 100_000}
  - {algo: causal-sac, causal_weighting: signed}
  - {algo: causal-sac, causal_weighting: magnitude}
  - {algo: ace, causal_weighting: signed}
  - {algo: ace, causal_weighting: magnitude}
  # The ordering and the least reset of the authors' code, at our network sizes.
  - {algo: ace, causal_ordering: search, reset_eta_min: 0.1}
