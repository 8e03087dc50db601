"""Calls users' episode callbacks. It costs a Python object for each step, so it is on only when they exist."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list

_RUNNER_EVENTS = (
    "on_environment_created",
    "on_episode_created",
    "on_episode_start",
    "on_episode_step",
    "on_episode_end",
    "on_sample_end",
)


def has_runner_callbacks(config: Any) -> bool:
    classes = force_list(config.callbacks_class)
    return any(
        getattr(config, f"callbacks_{event}", None)
        or any(getattr(kind, event, None) is not getattr(RLlibCallback, event) for kind in classes)
        for event in _RUNNER_EVENTS
    )


class EpisodeHooks(gym.Wrapper):
    def __init__(self, env: gym.Env, index: int, call: Callable[..., None]) -> None:
        super().__init__(env)
        self._index, self._call = index, call
        self._episode = SingleAgentEpisode()

    def _announce(self, event: str, **extra: Any) -> None:
        self._call(event, episode=self._episode, env=self.env, env_index=self._index, rl_module=None, **extra)

    def reset(self, **kwargs: Any) -> Any:
        self._episode = SingleAgentEpisode(
            observation_space=self.observation_space, action_space=self.action_space
        )
        self._announce("on_episode_created")
        observation, info = self.env.reset(**kwargs)
        self._episode.add_env_reset(copy.deepcopy(observation), info)
        self._announce("on_episode_start")
        return observation, info

    def step(self, action: Any) -> Any:
        outcome = observation, reward, terminated, truncated, info = self.env.step(action)
        self._episode.add_env_step(
            copy.deepcopy(observation), action, reward, info, terminated=terminated, truncated=truncated
        )
        self._announce("on_episode_step")
        if terminated or truncated:
            self._announce("on_episode_end", prev_episode_chunks=[])
        return outcome
