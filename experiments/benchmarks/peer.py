"""Trains one peer on `clock:Clock-v0` until it is killed: peer.py LIBRARY ALGO SETTINGS_AS_JSON."""

import json
import sys
from typing import Any

import gymnasium as gym

TASK = "clock:Clock-v0"


def stable_baselines(library: str, algo: str, settings: dict[str, Any]) -> None:
    """SBX shares Stable-Baselines3's interface."""
    import importlib

    import numpy as np
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = DummyVecEnv([lambda: gym.make(TASK)])
    options = {"batch_size": settings["batch_size"], "policy_kwargs": {"net_arch": settings["hidden"]}}
    if algo == "ppo":
        env = VecNormalize(env)
        options |= {"n_steps": 2048, "n_epochs": 10}
    else:
        options |= {"learning_starts": settings["random_steps"], "train_freq": 1, "gradient_steps": 1}
    if algo == "td3":
        zeros = np.zeros(env.action_space.shape)
        options["action_noise"] = NormalActionNoise(zeros, zeros + 0.1)
    kind = getattr(importlib.import_module(library), algo.upper())
    kind("MlpPolicy", env, learning_rate=3e-4, device="cpu", **options).learn(10**9)


def rllib(algo: str, settings: dict[str, Any]) -> None:
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.algorithms.sac import SACConfig
    from ray.tune import register_env

    ray.init(include_dashboard=False)
    register_env("clock", lambda _: gym.make(TASK))
    batch, model = settings["batch_size"], {"fcnet_hiddens": settings["hidden"]}
    if algo == "ppo":
        config = PPOConfig().training(train_batch_size_per_learner=2048, minibatch_size=batch, num_epochs=10)
        model["vf_share_layers"] = False
    else:
        config = SACConfig().env_runners(rollout_fragment_length=1)
        config.training(
            train_batch_size_per_learner=batch,
            training_intensity=batch,  # rows trained per step, which is one update
            num_steps_sampled_before_learning_starts=settings["random_steps"],
        )
        model["fcnet_activation"] = "relu"
    config.environment("clock").env_runners(num_env_runners=0).rl_module(model_config=model)
    algorithm = config.build_algo()
    while True:
        algorithm.train()


if __name__ == "__main__":
    library, algo, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    if library == "rllib":
        rllib(algo, settings)
    else:
        stable_baselines(library, algo, settings)
