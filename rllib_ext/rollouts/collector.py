"""Steps training environments. A lane is one environment of one run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rllib_ext.agents.model import Arrays
from rllib_ext.agents.replay import Transitions, period_steps, row_width
from rllib_ext.agents.streams import Purpose, stream, stream_seed
from rllib_ext.envs import Spaces, Task
from rllib_ext.envs.watchdog import Watchdog
from rllib_ext.rollouts.actor import Actor, draw_noise
from rllib_ext.rollouts.guard import NOT_FINITE, EnvironmentFault, Stop, broken_rows, diverged, guarded
from rllib_ext.settings import Run


@dataclass
class Episode:
    """An episode in progress. Its reset seed and its actions are enough to play it again."""

    number: int = 0
    actions: list[np.ndarray] = field(default_factory=list)
    """In pieces of [steps, width]."""
    observation: np.ndarray | None = None
    """Where the last of those led."""


class Finished(NamedTuple):
    step: int
    lane: int
    episode_return: float


class Chunk(NamedTuple):
    rows: np.ndarray
    """[ticks, lanes, width]."""
    finished: list[Finished]
    stops: dict[int, Stop]
    """By lane."""


class Collector:
    def __init__(
        self,
        lanes: Sequence[tuple[Run, int]],
        spaces: Spaces,
        make: Callable[[int], Task],
        watchdog: Watchdog,
    ) -> None:
        """Each lane is a run and the index of one of its environments."""
        self.lanes, self.spaces, self.watchdog, self._make = lanes, spaces, watchdog, make
        self.runs = [run for run, _ in lanes]
        self.stride = self.runs[0].settings.envs_per_run
        self.tasks: dict[int, Task] = {}
        """Of the lanes that are still going."""
        self.step: int | None = None
        """None until `restore`."""
        self._observations = np.zeros((len(lanes), spaces.observation_size), np.float32)
        self._episodes, self._returns = [0] * len(lanes), [0.0] * len(lanes)
        self._stops: dict[int, Stop] = {}

    def restore(self, step: int, episodes: dict[int, Episode]) -> list[int]:
        """Brings these lanes to `step`. Returns those that did not repeat, and so began the next episode."""
        self.close()
        self.step, self._stops, restarted = step, {}, []
        with self.watchdog.watching():
            for lane, episode in episodes.items():
                try:
                    self.tasks[lane] = guarded(self.watchdog, self._make, lane)
                    if not self._replay(lane, episode):
                        self._begin(lane, episode.number + 1)
                        restarted.append(lane)
                except EnvironmentFault as fault:
                    self._stop(lane, fault.stop(self.runs[lane].env, step))
        return restarted

    def _replay(self, lane: int, episode: Episode) -> bool:
        self._begin(lane, episode.number)
        if not episode.actions:
            return True
        for action in self.spaces.to_env(np.concatenate(episode.actions)):
            self._observations[lane], reward, terminated, truncated, _ = guarded(
                self.watchdog, self.tasks[lane].step, action
            )
            self._returns[lane] += reward
            if terminated or truncated:
                return False
        return episode.observation is not None and np.array_equal(
            self._observations[lane], episode.observation
        )

    def _begin(self, lane: int, number: int) -> None:
        run, index = self.lanes[lane]
        self._episodes[lane], self._returns[lane] = number, 0.0
        seed = stream_seed(run.seed, Purpose.EPISODE, index, number)
        self._observations[lane] = guarded(self.watchdog, self.tasks[lane].reset, seed)
        if not np.isfinite(self._observations[lane]).all():
            raise EnvironmentFault("returned a NaN or infinite observation from reset")

    def _stop(self, lane: int, stop: Stop) -> None:
        self._stops.setdefault(lane, stop)
        self.tasks.pop(lane, None)

    def _noise(self, step: int, ticks: int) -> tuple[np.ndarray, np.ndarray]:
        """Exploration noise [ticks, lanes, actions], and the uniform actions of the ticks that take them."""
        run = self.runs[0]
        period, into = divmod(step, period_steps(run))
        length, first = period_steps(run) // self.stride, into // self.stride
        random_ticks = (
            0 if run.algo == "ppo" else max(0, run.round_up(run.settings.random_steps) - step) // self.stride
        )
        noise = np.empty((length, len(self.lanes), self.spaces.action_size), np.float32)
        uniform = np.empty_like(noise)
        for lane, (own, index) in enumerate(self.lanes):
            generator = stream(own.seed, Purpose.ACTION, index, period)
            noise[:, lane] = draw_noise(generator, length, self.spaces)
            if random_ticks:
                uniform[:, lane] = generator.uniform(-1, 1, noise[:, lane].shape)
        return noise[first : first + ticks], uniform[first : first + min(ticks, random_ticks)]

    def collect(self, ticks: int, weights: Arrays, frozen: Sequence[int] = ()) -> Chunk:
        """Steps each lane `ticks` times, within one period. `weights` has an entry for each lane."""
        assert self.step is not None, "restore comes first"
        for lane in self.tasks.keys() & set(frozen):
            self.tasks.pop(lane).close()
        actor = Actor(self.runs, self.spaces, weights)
        noise, uniform = self._noise(self.step, ticks)
        rows = np.zeros((ticks, len(self.lanes), row_width(self.spaces)), np.float32)
        into, finished = Transitions.of(rows, self.spaces), []
        observations, returns, watchdog = self._observations, self._returns, self.watchdog
        with watchdog.watching():
            for tick in range(ticks):
                self.step += self.stride
                actions = (
                    uniform[tick]
                    if tick < len(uniform)
                    else actor.act(actor.outputs(observations), noise[tick])
                )
                for lane in broken_rows(actions):
                    actions[lane] = 0
                    if lane in self.tasks:
                        self._stop(lane, diverged(self.step))
                into.observations[tick], into.actions[tick] = observations, actions
                scaled, rewards, ended = self.spaces.to_env(actions), into.rewards[tick], []
                for lane, task in list(self.tasks.items()):
                    try:
                        observations[lane], reward, terminated, truncated, _ = guarded(
                            watchdog, task.step, scaled[lane]
                        )
                    except EnvironmentFault as fault:
                        self._stop(lane, fault.stop(task.name, self.step))
                        continue
                    rewards[lane] = reward
                    returns[lane] += reward
                    if terminated or truncated:
                        into.terminated[tick, lane], into.ended[tick, lane] = terminated, True
                        ended.append(lane)
                into.next_observations[tick] = observations
                for lane in broken_rows(rows[tick]):
                    rows[tick, lane] = observations[lane] = 0
                    self._stop(lane, EnvironmentFault(NOT_FINITE).stop(self.runs[lane].env, self.step))
                for lane in ended:
                    finished += self._end_episode(lane, self.step)
        stops, self._stops = self._stops, {}
        return Chunk(rows, finished, stops)

    def _end_episode(self, lane: int, step: int) -> list[Finished]:
        if lane not in self.tasks:
            return []
        finished = Finished(step, lane, self._returns[lane])
        try:
            self._begin(lane, self._episodes[lane] + 1)
        except EnvironmentFault as fault:
            self._stop(lane, fault.stop(self.runs[lane].env, step))
        return [finished]

    def close(self) -> None:
        while self.tasks:
            self.tasks.popitem()[1].close()
