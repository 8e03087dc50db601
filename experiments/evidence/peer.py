"""SBX at our defaults, as a control for our own. With the peers' Python: peer.py sac|td3 STEPS SEED..."""

import sys

import gymnasium as gym
import numpy as np
from sbx import SAC, TD3
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise

TASK = "HalfCheetah-v4"
EXPLORATION = NormalActionNoise(np.zeros(6), np.full(6, 0.1))

algo, steps = sys.argv[1], int(sys.argv[2])
kind, noise = {"sac": (SAC, None), "td3": (TD3, EXPLORATION)}[algo]
for seed in map(int, sys.argv[3:]):
    model = kind("MlpPolicy", TASK, learning_rate=3e-4, learning_starts=5_000, action_noise=noise, seed=seed)
    model.learn(steps)
    scored = Monitor(gym.make(TASK))
    scored.reset(seed=seed)
    mean = evaluate_policy(model, scored, n_eval_episodes=10)[0]
    print(f"{algo}, seed {seed}, step {steps}: {mean:.0f}", flush=True)
