"""The EnvRunner of a pack: it steps its share of the training environments, and evaluates."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import ray
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils import force_list
from ray.rllib.utils.checkpoints import Checkpointable

from rllib_ext.agents.arithmetic import fixed_threads
from rllib_ext.agents.model import Arrays
from rllib_ext.agents.streams import Purpose
from rllib_ext.envs import Task, make_task
from rllib_ext.envs.watchdog import Watchdog
from rllib_ext.rllib.episode_hooks import EpisodeHooks, has_runner_callbacks
from rllib_ext.rollouts.collector import Chunk, Collector, Episode
from rllib_ext.rollouts.evaluator import Evaluator, Outcome


def lane_shares(lanes: int, runners: int) -> list[list[int]]:
    """Which lanes each runner steps. Lane i is environment i % envs_per_run of run i // envs_per_run."""
    return [share.tolist() for share in np.array_split(np.arange(lanes), max(1, runners))]


class PackEnvRunner(EnvRunner, Checkpointable):
    """Weights come with each request and the algorithm remembers the episodes, so a runner can die at any time."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.runs = config.runs()
        in_worker = ray.get_runtime_context().get_actor_id() is not None
        self.watchdog = Watchdog(
            None if config.eager else self.runs[0].settings.env_timeout, may_exit=in_worker
        )
        self.callbacks = [kind() for kind in force_list(config.callbacks_class)]
        self._hooked = has_runner_callbacks(config)

    def __repr__(self) -> str:
        return f"{self.runs[0].algo} {self.runs[0].env} env runner {self.worker_index}"

    def _make(self, unlimited: bool = False) -> Task:
        run = self.runs[0]
        kwargs, limit = run.settings.env_kwargs, run.settings.max_episode_steps
        creator = self.config.env_creator(kwargs, self.worker_index or 0)
        return make_task(run.env, kwargs, limit, unlimited=unlimited, creator=creator)

    def _make_for_lane(self, lane: int) -> Task:
        task = self._make()
        if self._hooked:
            self._call("on_environment_created", env=task.env, env_context=self.runs[0].settings.env_kwargs)
            task.env = EpisodeHooks(task.env, lane, self._call)
        return task

    def _call(self, event: str, **kwargs: Any) -> None:
        kwargs |= {"env_runner": self, "metrics_logger": self.metrics}
        make_callback(event, self.callbacks, getattr(self.config, f"callbacks_{event}", None), kwargs=kwargs)

    @cached_property
    def _specimen(self) -> Task:
        task = self._make()
        task.close()
        return task

    @cached_property
    def collector(self) -> Collector:
        per_run = self.runs[0].settings.envs_per_run
        share = lane_shares(len(self.runs) * per_run, self.num_workers)[max(0, (self.worker_index or 0) - 1)]
        lanes = [(self.runs[lane // per_run], lane % per_run) for lane in share]
        return Collector(lanes, self._specimen.spaces, self._make_for_lane, self.watchdog)

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self._specimen.spaces, self._make, self.watchdog)

    def restore(self, step: int, episodes: dict[int, Episode]) -> list[int]:
        return self.collector.restore(step, episodes)

    def sample(self, *, step: int, ticks: int, weights: Arrays, frozen: Sequence[int]) -> Chunk | None:
        """None if this runner is not at `step`, as when it has just been replaced."""
        if self.collector.step != step:
            return None
        with fixed_threads(1):
            chunk = self.collector.collect(ticks, weights, frozen)
        if self._hooked:
            self._call("on_sample_end", samples=chunk)
        return chunk

    def play(
        self, purpose: Purpose, step: int, episodes: dict[int, list[int]], weights: Arrays
    ) -> list[list[Outcome]]:
        """`episodes` is keyed by run, and `weights` has an entry for each of those."""
        with fixed_threads(1):
            runs = [self.runs[index] for index in episodes]
            return self.evaluator.play(purpose, step, runs, weights, list(episodes.values()))

    def get_spaces(self) -> dict[str, Any]:
        spaces = (self._specimen.env.observation_space, self._specimen.env.action_space)
        return {INPUT_ENV_SPACES: spaces, DEFAULT_MODULE_ID: spaces}

    def get_metrics(self) -> Any:
        return self.metrics.reduce()

    def assert_healthy(self) -> None:
        assert self.runs

    def stop(self) -> None:
        for name in ("collector", "evaluator"):
            if name in vars(self):
                getattr(self, name).close()

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {}

    def set_state(self, state: Any) -> None:
        """RLlib broadcasts weights here. They are not kept: each request brings the ones for its step."""

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), {"config": self.config}
