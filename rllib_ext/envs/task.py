"""One environment behind flat observations and actions."""

from typing import Any

import gymnasium as gym
import numpy as np

from rllib_ext.envs.rendering import render_frame
from rllib_ext.envs.spaces import Spaces, action_converter, observation_flattener
from rllib_ext.errors import UserError

_USUAL_FPS = 30


class Task:
    def __init__(self, name: str, env: gym.Env, time_limit: int | None) -> None:
        self.name = name
        self.env = env
        self.time_limit = time_limit
        """Steps in an episode, or what they would be if the limit were not lifted."""
        self.spaces = Spaces.of(env.observation_space, env.action_space)
        self._flatten = observation_flattener(env.observation_space)
        self._convert = action_converter(env.action_space)

    def reset(self, seed: int) -> np.ndarray:
        """Starts the episode of this seed. The environment may reuse the array that is returned."""
        observation, _ = self.env.reset(seed=int(seed))
        flat = self._flatten(observation)
        if flat.shape != (self.spaces.observation_size,):
            raise UserError(
                f"{self.name} returned an observation of shape {flat.shape}, which does not fit its "
                f"observation space {self.env.observation_space}."
            )
        return flat

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, bool | None]:
        """Returns observation, reward, terminated, truncated, and success if the task reports it."""
        convert = self._convert
        observation, reward, terminated, truncated, info = self.env.step(
            action if convert is None else convert(action)
        )
        success = None
        if "success" in info or "is_success" in info:
            success = bool(info.get("success") or info.get("is_success"))
        return self._flatten(observation), float(reward), bool(terminated), bool(truncated), success

    def frame(self) -> np.ndarray:
        """The scene as uint8[height, width, 3]. The task must have been made with `render=True`."""
        return render_frame(self.name, self.env)

    @property
    def fps(self) -> float:
        """Frames per second at which one frame a step plays in real time."""
        metadata: dict[str, Any] = self.env.metadata
        return float(metadata.get("render_fps") or _USUAL_FPS)

    def close(self) -> None:
        self.env.close()
