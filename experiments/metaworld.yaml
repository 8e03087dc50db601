# ACE against SAC on Meta-World, with dense and sparse rewards. 36 runs. Needs: pip install ".[metaworld]"
algo: [ace, sac]
env:
  - metaworld/drawer-close
  - metaworld/door-open
  - metaworld/hammer
  - metaworld/pick-place
  - metaworld/drawer-close-sparse
  - metaworld/window-open-sparse
seeds: 0-2
steps: 1_000_000
settings:
  max_episode_steps: 200  # as in the ACE authors' code; Meta-World's own limit is 500
