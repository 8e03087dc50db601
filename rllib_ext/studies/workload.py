"""Into how many packs to cut each group of runs, so that a study ends soonest.

The seconds are a CPU core's, and rough: only their proportions matter.
"""

import heapq
import math
from collections.abc import Sequence
from itertools import pairwise

from rllib_ext.agents.footprint import parameter_count
from rllib_ext.agents.networks import copies
from rllib_ext.envs import Spaces
from rllib_ext.settings import Run

_START_UP = 10.0
_UPDATE_OVERHEAD = 4e-4
_SIMULATOR_STEP = 3e-5
_PER_ROW_AND_PARAMETER = 7e-11
_SVD_PER_CUBE = 4e-10
_WORTHWHILE = 0.95
"""More packs must cut the time to this share."""


class Group:
    """Runs that can share a pack, and stand at the same step."""

    def __init__(self, runs: list[Run], start: int, spaces: Spaces, runners: int) -> None:
        self.runs, self.start = runs, start
        run, settings = runs[0], runs[0].settings
        self.most_packs = len(runs) // max(1, math.ceil(runners / settings.envs_per_run))
        """Each needs a run, and an environment for every requested runner."""
        steps = run.steps - start
        per_step = settings.epochs / settings.batch_size if run.algo == "ppo" else settings.updates_per_step
        updates = steps * per_step
        products = settings.batch_size * parameter_count(run, spaces) * _PER_ROW_AND_PARAMETER
        cubes = copies(run, "critic") * sum(a * b * min(a, b) for a, b in pairwise(settings.hidden))
        self._per_pack = _START_UP + updates * _UPDATE_OVERHEAD
        self._per_run = steps * _SIMULATOR_STEP + updates * products
        self._per_penalty = updates * cubes * _SVD_PER_CUBE

    def cut(self, count: int) -> list[list[Run]]:
        edges = [len(self.runs) * part // count for part in range(count + 1)]
        return [self.runs[first:last] for first, last in pairwise(edges)]

    def seconds(self, runs: list[Run]) -> float:
        penalised = sum(run.settings.critic_entropy_coef > 0 for run in runs)
        return self._per_pack + len(runs) * self._per_run + penalised * self._per_penalty

    def packs_within(self, seconds: float) -> int:
        """How many it takes for each to last about that long at most."""
        per_run = (self.seconds(self.runs) - self._per_pack) / len(self.runs)
        size = max(1, (seconds - self._per_pack) // per_run) if per_run else len(self.runs)
        return min(self.most_packs, math.ceil(len(self.runs) / size))


def fill_slots(groups: Sequence[Group], counts: Sequence[int], slots: int) -> list[int]:
    """Cuts the costliest packs until every slot has as many as the others."""
    counts, costs = list(counts), [group.seconds(group.runs) for group in groups]
    while sum(counts) % slots:
        divisible = [i for i, group in enumerate(groups) if counts[i] < group.most_packs]
        if not divisible:
            break
        counts[max(divisible, key=lambda i: costs[i] / counts[i])] += 1
    return counts


def _lengths(groups: Sequence[Group], counts: Sequence[int]) -> list[float]:
    packs = zip(groups, counts, strict=True)
    return sorted((group.seconds(runs) for group, count in packs for runs in group.cut(count)), reverse=True)


def _finish(lengths: list[float], slots: int) -> float:
    """Each pack in turn takes the first free slot."""
    free = [0.0] * min(slots, len(lengths))
    for length in lengths:
        heapq.heapreplace(free, free[0] + length)
    return max(free)


def even_out(groups: Sequence[Group], counts: Sequence[int], slots: int) -> list[int]:
    """On a CPU a pack's time grows with its size, so one long pack would leave the other cores idle."""
    lengths = _lengths(groups, counts)
    best, soonest, limit = list(counts), _finish(lengths, slots), lengths[0]
    while limit > _START_UP and soonest * _WORTHWHILE > sum(lengths) / slots:
        limit *= 0.8
        finer = [max(count, group.packs_within(limit)) for group, count in zip(groups, counts, strict=True)]
        lengths = _lengths(groups, finer)
        if (finish := _finish(lengths, slots)) < soonest * _WORTHWHILE:
            best, soonest = finer, finish
        if lengths[0] > 2 * limit:  # the longest can be cut no further
            break
    return best
