"""SBX at our defaults, as a control. With the peers' Python: peer.py sac|td3 TASK STEPS SEED..."""

import sys

import gymnasium as gym
import numpy as np
from sbx import SAC, TD3
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise

algo, task, steps = sys.argv[1], sys.argv[2], int(sys.argv[3])
scored = Monitor(gym.make(task))
zeros = np.zeros(scored.action_space.shape)
kind, noise = {"sac": (SAC, None), "td3": (TD3, NormalActionNoise(zeros, zeros + 0.1))}[algo]
for seed in map(int, sys.argv[4:]):
    model = kind("MlpPolicy", task, learning_rate=3e-4, learning_starts=5_000, action_noise=noise, seed=seed)
    model.learn(steps)
    scored.reset(seed=seed)
    mean = evaluate_policy(model, scored, n_eval_episodes=10)[0]
    print(f"{algo} on {task}, seed {seed}, step {steps}: {mean:.0f}", flush=True)
