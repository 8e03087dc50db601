# ACE against SAC on Fetch, Adroit and the Shadow Hand. 24 runs. Needs: pip install ".[robotics]"
algo: [ace, sac]
env: [FetchReach-v4, AdroitHandDoor-v1, AdroitHandPen-v1, HandManipulateBlockRotateZ-v1]
seeds: 0-2
steps: 1_000_000
