"""Transitions as flat float32 rows, and the ring that holds a pack's on the Learner's device."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rllib_ext.envs import Spaces
from rllib_ext.settings import CAUSAL, Run


class Transitions(NamedTuple):
    """Views of rows, which are in order of time and then of environment. Box actions are scaled to [−1, 1]."""

    observations: Any
    actions: Any
    rewards: Any
    terminated: Any
    ended: Any
    """Terminated or truncated."""
    next_observations: Any

    @classmethod
    def of(cls, rows: Tensor | np.ndarray, spaces: Spaces) -> "Transitions":
        observed = spaces.observation_size
        reward = observed + action_width(spaces)
        scalars = (rows[..., reward], rows[..., reward + 1], rows[..., reward + 2])
        return cls(rows[..., :observed], rows[..., observed:reward], *scalars, rows[..., reward + 3 :])


def action_width(spaces: Spaces) -> int:
    return 1 if spaces.discrete else spaces.action_size


def row_width(spaces: Spaces) -> int:
    return 2 * spaces.observation_size + action_width(spaces) + 3


def period_steps(run: Run) -> int:
    """Steps for which the acting weights stay fixed: a chunk, or PPO's rollout."""
    settings = run.settings
    return settings.rollout_steps if run.algo == "ppo" else settings.chunk_steps * settings.envs_per_run


def ring_rows(run: Run, steps: float = math.inf) -> int:
    """Rows that a run needs: those that updates or pending causal fits may read, and a period being written."""
    settings = run.settings
    kept = 0 if run.algo == "ppo" else settings.replay_size
    if run.algo in CAUSAL:
        kept = max(kept, settings.causal_window + run.round_up(settings.causal_delay))
    return int(min(kept + period_steps(run), steps))


class Replay:
    """Row n of a run is its nth transition, and lies at n modulo the capacity."""

    def __init__(self, runs: int, capacity: int, width: int, device: torch.device) -> None:
        self.capacity = capacity
        self.rows = torch.empty(runs, capacity, width, device=device)

    def oldest(self, end: int) -> int:
        return max(0, end - self.capacity)

    def _spans(self, first: int, count: int) -> list[tuple[slice, slice]]:
        """Where consecutive rows lie in the ring, and which of them lie there."""
        start = first % self.capacity
        head = min(count, self.capacity - start)
        return [(slice(start, start + head), slice(head)), (slice(count - head), slice(head, count))]

    def write(self, first: int, rows: np.ndarray, run: int | slice = slice(None)) -> None:
        source = torch.from_numpy(np.require(rows, requirements="W"))
        for ring, given in self._spans(first, rows.shape[-2]):
            self.rows[run, ring] = source[..., given, :]

    def read(self, first: int, end: int, run: int | slice = slice(None)) -> Tensor:
        return torch.cat([self.rows[run, ring] for ring, _ in self._spans(first, end - first)], dim=-2)


def gather(table: Tensor, positions: Tensor) -> Tensor:
    """Each run's rows of table [R, N, width] at positions [R, B]."""
    if table.is_cpu:  # copies whole rows, where `gather` would copy number by number
        runs, length, width = table.shape
        if runs > 1:
            positions = positions + torch.arange(0, runs * length, length).unsqueeze(1)
        return table.view(-1, width).index_select(0, positions.flatten()).view(runs, -1, width)
    return table.gather(1, positions.unsqueeze(2).expand(-1, -1, table.shape[2]))
