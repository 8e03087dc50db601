"""Plays frozen policies, in environments and random streams that training never sees."""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from rllib_ext.agents.model import Arrays, of_runs, standardise
from rllib_ext.agents.networks import stored_networks
from rllib_ext.agents.sac import squashed_sample
from rllib_ext.agents.streams import Purpose, stream, stream_seed
from rllib_ext.envs import Spaces, Task
from rllib_ext.envs.watchdog import Watchdog
from rllib_ext.methods.value_bias import Trajectory, horizon
from rllib_ext.rollouts.actor import Actor, draw_noise
from rllib_ext.rollouts.guard import NOT_FINITE, EnvironmentFault, Stop, broken_rows, diverged, guarded
from rllib_ext.settings import SOFT, Run

_ENDLESS = 100_000
"""An episode without a time limit that lasts this long is taken never to end."""
_STATES_WITHOUT_LIMIT = 1_000


class Score(NamedTuple):
    episode_return: float
    length: int
    success: bool | None


def score_columns(scores: Sequence[Score]) -> dict[str, float | None]:
    """`success_rate` is null for a task that never mentions success."""
    successes = [score.success for score in scores]
    return {
        "eval_return": float(np.mean([score.episode_return for score in scores])),
        "success_rate": successes.count(True) / len(scores) if set(successes) != {None} else None,
    }


class BiasRollout(NamedTuple):
    trajectory: Trajectory
    time_limit: int


Outcome = Score | BiasRollout | Stop
_Player = Generator[None, None, list[Outcome]]
"""Pauses whenever it needs the action for its row of observations."""


class _Table:
    """One row for each player, which the evaluator fills in between its pauses."""

    def __init__(self, rows: int, spaces: Spaces) -> None:
        self.observations = np.zeros((rows, spaces.observation_size), np.float32)
        self.noise = np.zeros((rows, spaces.action_size), np.float32)
        self.outputs = self.actions = self.scaled = np.empty(0)
        self.broken: list[int] = []


class Evaluator:
    def __init__(self, spaces: Spaces, make: Callable[[bool], Task], watchdog: Watchdog) -> None:
        """`make(unlimited)` gives an environment, with its time limit lifted or not."""
        self.spaces, self.watchdog, self._make = spaces, watchdog, make
        self.tasks: dict[tuple[int, bool], Task] = {}
        self.on_step: Callable[[Task], None] | None = None

    def play(
        self,
        purpose: Purpose,
        step: int,
        runs: Sequence[Run],
        weights: Arrays,
        episodes: Sequence[Sequence[int]],
    ) -> list[list[Outcome]]:
        """Plays the numbered episodes of each run, the runs side by side. A run's outcomes end at a Stop."""
        actor, table = Actor(runs, self.spaces, weights), _Table(len(runs), self.spaces)
        explore = purpose == Purpose.BIAS and runs[0].algo != "td3"
        players = {
            row: self._player(table, row, purpose, step, run, of_runs(weights, row), episodes[row])
            for row, run in enumerate(runs)
        }
        outcomes: list[list[Outcome]] = [[] for _ in runs]
        with self.watchdog.watching():
            while players:
                for row, player in list(players.items()):
                    try:
                        next(player)
                    except StopIteration as end:
                        outcomes[row] = end.value
                        del players[row]
                table.outputs = actor.outputs(table.observations)
                table.actions = actor.act(table.outputs, table.noise if explore else None)
                table.scaled, table.broken = self.spaces.to_env(table.actions), broken_rows(table.actions)
        return outcomes

    def _player(
        self,
        table: _Table,
        row: int,
        purpose: Purpose,
        step: int,
        run: Run,
        weights: Arrays,
        episodes: Sequence[int],
    ) -> _Player:
        for_bias = purpose == Purpose.BIAS
        outcomes: list[Outcome] = []
        try:
            if (row, for_bias) not in self.tasks:
                self.tasks[row, for_bias] = guarded(self.watchdog, self._make, for_bias)
            task = self.tasks[row, for_bias]
            for episode in episodes:
                seed = stream_seed(run.seed, purpose, step, episode)
                table.observations[row] = guarded(self.watchdog, task.reset, seed)
                if for_bias:
                    generator = stream(run.seed, purpose, step, episode, 1)
                    outcomes.append(
                        (yield from self._bias_rollout(table, row, task, run, weights, generator))
                    )
                else:
                    outcomes.append((yield from self._episode(table, row, task)))
        except EnvironmentFault as fault:
            self.tasks.pop((row, for_bias), None)
            outcomes.append(fault.stop(run.env, step, ", in evaluation"))
        except FloatingPointError:
            outcomes.append(diverged(step))
        return outcomes

    def _step(self, table: _Table, row: int, task: Task) -> tuple[float, bool, bool, bool | None]:
        if row in table.broken:
            raise (
                FloatingPointError
                if np.isfinite(table.observations[row]).all()
                else EnvironmentFault(NOT_FINITE)
            )
        table.observations[row], reward, terminated, truncated, success = guarded(
            self.watchdog, task.step, table.scaled[row]
        )
        if reward * 0 != 0:
            raise EnvironmentFault(NOT_FINITE)
        return reward, terminated, truncated, success

    def _episode(self, table: _Table, row: int, task: Task) -> Generator[None, None, Score]:
        total, succeeded = 0.0, None
        for length in range(1, (task.time_limit or _ENDLESS) + 1):
            yield
            reward, terminated, truncated, success = self._step(table, row, task)
            total += reward
            if success is not None:
                succeeded = bool(succeeded or success)
            if self.on_step:
                self.on_step(task)
            if terminated or truncated:
                return Score(total, length, succeeded)
        raise EnvironmentFault(f"ran for {_ENDLESS:,} steps without ending an episode: set max_episode_steps")

    def _bias_rollout(
        self, table: _Table, row: int, task: Task, run: Run, weights: Arrays, generator: np.random.Generator
    ) -> Generator[None, None, BiasRollout]:
        time_limit = task.time_limit or _STATES_WITHOUT_LIMIT
        length = int(min(time_limit - 1 + horizon(run.settings.gamma), run.settings.bias_max_steps))
        noise = draw_noise(generator, length + 1, self.spaces)
        states, rewards, terminated, truncated = [], [], False, False
        for index in range(length + 1):
            table.noise[row] = noise[index]
            yield
            states.append((table.observations[row].copy(), table.outputs[row], table.actions[row]))
            if index == length or terminated or truncated:
                break
            reward, terminated, truncated, _ = self._step(table, row, task)
            rewards.append(reward)
        observations, outputs, actions = (
            torch.from_numpy(np.array(part)) for part in zip(*states, strict=True)
        )
        bonuses = np.zeros(len(states))
        if run.algo in SOFT:
            drawn = torch.from_numpy(noise[: len(states)])
            mean, log_std = outputs.chunk(2, 1)
            sample = squashed_sample(mean, log_std, drawn, torch.tensor(weights["causal_weights"]))
            bonuses = weights["alpha"] * sample.surprise.numpy()
        estimates = critic_estimates(run, self.spaces, weights, observations, actions)
        return BiasRollout(Trajectory(np.array(rewards), estimates, bonuses, terminated), time_limit)

    def close(self) -> None:
        while self.tasks:
            self.tasks.popitem()[1].close()


def critic_estimates(
    run: Run, spaces: Spaces, weights: Arrays, observations: torch.Tensor, actions: torch.Tensor
) -> np.ndarray:
    """[critics, states]: Q(s, a), or PPO's V(s), in the environment's reward units."""
    if "observation_mean" in weights:
        mean, std = (torch.tensor(weights[f"observation_{part}"]) for part in ("mean", "std"))
        observations = standardise(observations, mean, std)
    inputs = observations if run.algo == "ppo" else torch.cat([observations, actions], 1)
    estimates = torch.stack(
        [critic(inputs)[:, 0] for critic in stored_networks(run, spaces, "critic", weights)]
    )
    return estimates.double().numpy() * weights.get("reward_scale", 1.0)
