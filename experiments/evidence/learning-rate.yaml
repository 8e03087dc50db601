# SAC at the rate that the published curve seems to have used. The default's runs are in ace-ablation.yaml.
algo: sac
env: HalfCheetah-v4
seeds: 0-2
steps: 50_000
settings: {actor_lr: 1e-3, critic_lr: 1e-3, alpha_lr: 1e-3}
