"""SBX's SAC at our defaults, as a control for our own. With the peers' Python: peer_sac.py SEED..."""

import sys

import gymnasium as gym
from sbx import SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

TASK, STEPS = "HalfCheetah-v4", 50_000

for seed in map(int, sys.argv[1:]):
    model = SAC("MlpPolicy", TASK, learning_rate=3e-4, learning_starts=5_000, seed=seed).learn(STEPS)
    scored = Monitor(gym.make(TASK))
    scored.reset(seed=seed)
    print(
        f"seed {seed}, step {STEPS}: {evaluate_policy(model, scored, n_eval_episodes=10)[0]:.0f}", flush=True
    )
