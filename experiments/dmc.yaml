# ACE against SAC on DeepMind Control. 24 runs. Needs: pip install ".[dmc]"
algo: [ace, sac]
env: [dmc/cheetah-run, dmc/walker-walk, dmc/hopper-hop, dmc/quadruped-walk]
seeds: 0-2
steps: 1_000_000
