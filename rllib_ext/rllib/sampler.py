"""Spreads a pack's environments over its runners, and remembers enough to replace any of them."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import ray
from ray.exceptions import ActorUnavailableError, RayActorError

from rllib_ext.agents.model import Arrays, of_runs
from rllib_ext.agents.replay import Transitions
from rllib_ext.agents.streams import Purpose
from rllib_ext.envs import Spaces
from rllib_ext.rllib.runner import lane_shares
from rllib_ext.rollouts.collector import Chunk, Episode
from rllib_ext.rollouts.evaluator import Outcome
from rllib_ext.settings import Run

_ATTEMPTS = 3
_RESTART_WAIT_S = 120


class Sampler:
    def __init__(self, runs: list[Run], spaces: Spaces, runner_group: Any) -> None:
        self.runs, self.spaces, self.per_run = runs, spaces, runs[0].settings.envs_per_run
        remote = list(runner_group._worker_manager.actors().values())
        self._is_remote, self._runners = bool(remote), remote or [runner_group.local_env_runner]
        self._shares = lane_shares(len(runs) * self.per_run, len(remote))
        self.episodes = [Episode() for _ in range(len(runs) * self.per_run)]
        self.unrepeatable: set[int] = set()
        """The runs in which an episode could not be played again."""
        self._stale = set(range(len(self._runners)))

    def _ask(self, runner: int, method: str, **kwargs: Any) -> Callable[[], Any]:
        """Sends a request, and returns the function that waits for its answer."""
        bound = getattr(self._runners[runner], method)
        if not self._is_remote:
            return lambda: bound(**kwargs)
        first = bound.remote(**kwargs)

        def wait() -> Any:
            request = first
            for _ in range(_ATTEMPTS):
                try:
                    return ray.get(request)
                except (RayActorError, ActorUnavailableError):
                    self._await_restart(runner)
                    request = bound.remote(**kwargs)
            raise self._keeps_dying(runner)

        return wait

    def _await_restart(self, runner: int) -> None:
        deadline = time.monotonic() + _RESTART_WAIT_S
        while time.monotonic() < deadline:
            try:
                ray.get(self._runners[runner].assert_healthy.remote(), timeout=_RESTART_WAIT_S)
                return
            except ActorUnavailableError:
                time.sleep(0.2)
        raise self._keeps_dying(runner)

    def _keeps_dying(self, runner: int) -> RuntimeError:
        return RuntimeError(f"Env runner {runner + 1} keeps dying in {self.runs[0].env}.")

    def sample(self, step: int, ticks: int, weights: Arrays, live: Collection[int]) -> Callable[[], Chunk]:
        """Starts sampling. The chunk numbers its lanes over the whole pack."""

        def ask(runner: int) -> Callable[[], Chunk | None]:
            owners = [lane // self.per_run for lane in self._shares[runner]]
            frozen = [lane for lane, run in enumerate(owners) if run not in live]
            return self._ask(
                runner, "sample", step=step, ticks=ticks, weights=of_runs(weights, owners), frozen=frozen
            )

        def receive(runner: int, answer: Callable[[], Chunk | None]) -> Chunk:
            for _ in range(_ATTEMPTS):
                if (chunk := answer()) is not None:
                    return chunk
                self._restore({runner}, step, live)
                answer = ask(runner)
            raise self._keeps_dying(runner)

        self._restore(self._stale, step, live)
        self._stale = set()
        answers = [ask(runner) for runner in range(len(self._runners))]
        return lambda: self._join([receive(runner, answer) for runner, answer in enumerate(answers)])

    def _restore(self, runners: set[int], step: int, live: Collection[int]) -> None:
        answers = {}
        for runner in runners:
            lanes = enumerate(self._shares[runner])
            episodes = {own: self.episodes[lane] for own, lane in lanes if lane // self.per_run in live}
            answers[runner] = self._ask(runner, "restore", step=step, episodes=episodes)
        for runner, answer in answers.items():
            for lane in (self._shares[runner][own] for own in answer()):
                self.episodes[lane] = Episode(self.episodes[lane].number + 1)
                self.unrepeatable.add(lane // self.per_run)

    def _join(self, chunks: list[Chunk]) -> Chunk:
        joined = Chunk(np.concatenate([chunk.rows for chunk in chunks], axis=1), [], {})
        for share, chunk in zip(self._shares, chunks, strict=True):
            joined.finished.extend(episode._replace(lane=share[episode.lane]) for episode in chunk.finished)
            joined.stops.update({share[lane]: stop for lane, stop in chunk.stops.items()})
        joined.finished.sort()
        self._follow_episodes(Transitions.of(joined.rows.swapaxes(0, 1), self.spaces))
        return joined

    def _follow_episodes(self, lanes: Transitions) -> None:
        for lane, episode in enumerate(self.episodes):
            ends, begun = np.flatnonzero(lanes.ended[lane]), 0
            if len(ends):
                episode = self.episodes[lane] = Episode(episode.number + len(ends))
                begun = ends[-1] + 1
            if begun < len(lanes.ended[lane]):
                episode.actions.append(lanes.actions[lane, begun:].copy())
                episode.observation = lanes.next_observations[lane, -1].copy()

    def play(
        self, purpose: Purpose, step: int, weights: Arrays, live: Collection[int], count: int
    ) -> Callable[[], dict[int, list[Outcome]]]:
        """Starts `count` evaluation episodes for each live run, shared out among the runners."""
        jobs = [(run, episode) for run in live for episode in range(count)]
        answers = []
        for runner, share in enumerate(lane_shares(len(jobs), len(self._runners))):
            episodes: dict[int, list[int]] = defaultdict(list)
            for run, episode in (jobs[job] for job in share):
                episodes[run].append(episode)
            if episodes:
                request = {"episodes": dict(episodes), "weights": of_runs(weights, list(episodes))}
                answers.append((episodes, self._ask(runner, "play", purpose=purpose, step=step, **request)))

        def wait() -> dict[int, list[Outcome]]:
            outcomes: dict[int, list[Outcome]] = {run: [] for run in live}
            for runs, answer in answers:
                for run, played in zip(runs, answer(), strict=True):
                    outcomes[run] += played
            return outcomes

        return wait

    def metrics(self) -> list[Any]:
        """What users' callbacks have logged on the runners."""
        return [
            answer() for answer in [self._ask(runner, "get_metrics") for runner in range(len(self._runners))]
        ]

    def state(self, run: int) -> Arrays:
        arrays = {}
        for index, episode in enumerate(self.episodes[run * self.per_run : (run + 1) * self.per_run]):
            arrays[f"episode.{index}.number"] = np.array(episode.number)
            if episode.observation is not None:
                arrays[f"episode.{index}.actions"] = np.concatenate(episode.actions)
                arrays[f"episode.{index}.observation"] = episode.observation
        return arrays

    def load(self, run: int, arrays: Arrays) -> None:
        for index in range(self.per_run):
            actions, observation = (
                arrays.get(f"episode.{index}.{part}") for part in ("actions", "observation")
            )
            number = int(arrays[f"episode.{index}.number"])
            self.episodes[run * self.per_run + index] = Episode(
                number, [] if actions is None else [actions], observation
            )
        self._stale = set(range(len(self._runners)))
