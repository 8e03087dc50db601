# ../ace-ablation.yaml for two cores: one task, a tenth of the length with resets to match, and half the
# width and batch, which pays for five seeds. 6 variants, 30 runs.
env: HalfCheetah-v4
seeds: 0-4
steps: 100_000
settings:
  hidden: [128, 128]
  batch_size: 128
variants:
  - {algo: sac}
  - {algo: sac, reset_interval: 25_000}
  - {algo: causal-sac, causal_weighting: signed}
  - {algo: ace, reset_interval: 25_000, causal_weighting: signed}
  - {algo: ace, reset_interval: 25_000, causal_weighting: magnitude}
  # The ordering and the least reset of the authors' code.
  - {algo: ace, reset_interval: 25_000, causal_ordering: search, reset_eta_min: 0.1}
