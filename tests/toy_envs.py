"""Small environments whose behaviour is known exactly."""

import contextlib
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict


class Constant(gym.Env):
    """Reward 1 in one state. Each step terminates with probability `hazard`."""

    observation_space = Box(-1, 1, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, hazard=0.0, own_limit=None, reward=1.0):
        self.hazard, self.own_limit, self.reward = hazard, own_limit, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return (
            np.zeros(1, np.float32),
            self.reward,
            self.np_random.random() < self.hazard,
            self.t == self.own_limit,
            {},
        )


class Reach(gym.Env):
    """Dict observations, asymmetric actions, and a success flag."""

    observation_space = Dict(position=Box(-5, 5, (2,), np.float64), picture=Box(0, 9, (2, 2), np.uint8))
    action_space = Box(np.array([0, -3], np.float32), np.array([10, -1], np.float32))

    def __init__(self, config=None, fault=None, at=0, marker=None, noisy=False):
        self.fault, self.at, self.marker, self.noisy, self.total = fault, at, marker, noisy, 0

    def observe(self):
        picture = self.np_random.integers(0, 10, (2, 2), np.uint8)
        return {"position": self.position + self.noisy * np.random.default_rng().random(), "picture": picture}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.total += 1
        self.position = np.clip(self.position + 0.1 * (action - [5, -2]) / [5, 1], -4, 4)
        reward = -float(np.abs(self.position).sum()) + 0.05 * float(action[0])
        if self.total == self.at:
            reward = self.misbehave(reward)
        return self.observe(), reward, abs(self.position[0]) > 1.3, False, {"is_success": reward > 0}

    def misbehave(self, reward):
        if self.fault == "raise":
            raise RuntimeError("the arm fell off")
        if self.fault == "hang":
            time.sleep(600)
        if self.fault == "crash":
            os.kill(os.getpid(), 9)
        return np.nan if self.fault == "nan" else reward


class Held(Reach):
    """Waits at step `at` for as long as the folder `marker` exists, and leaves its process id in there."""

    def misbehave(self, reward):
        with contextlib.suppress(FileNotFoundError):
            Path(self.marker, str(os.getpid())).touch()
        while Path(self.marker).exists():
            time.sleep(0.05)
        return reward


class Unbounded(Constant):
    action_space = Box(-np.inf, np.inf, (1,))


gym.register("Constant-v0", Constant, max_episode_steps=20)
gym.register("Reach-v0", Reach, max_episode_steps=23)
gym.register("Held-v0", Held, max_episode_steps=23)
gym.register("Unbounded-v0", Unbounded)
