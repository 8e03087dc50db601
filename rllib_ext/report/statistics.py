"""The report's statistics. Whatever the data cannot support is NaN."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 2_000
MOST_POINTS = 250


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


class Band(NamedTuple):
    """Quartiles over runs at each x, and the number of runs that reach it."""

    x: np.ndarray
    low: np.ndarray
    median: np.ndarray
    high: np.ndarray
    n: np.ndarray


def mean_and_sem(values: np.ndarray) -> tuple[float, float]:
    return (
        float(values.mean()) if len(values) else np.nan,
        float(stats.sem(values)) if len(values) > 1 else np.nan,
    )


def spearman(x: np.ndarray, y: np.ndarray) -> tuple[float, int]:
    """The correlation over complete pairs, and their number. Two pairs would always give ±1."""
    complete = ~np.isnan(x) & ~np.isnan(y)
    x, y = x[complete], y[complete]
    if len(x) < 3 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return np.nan, len(x)
    return float(stats.spearmanr(x, y).statistic), len(x)


def interquartile_mean(values: np.ndarray) -> float:
    return float(_pooled_iqm(values))


def stratified_iqm(tasks: Sequence[np.ndarray]) -> Estimate:
    """The interquartile mean of all tasks' scores; the bootstrap redraws runs within each task."""
    return _bootstrap(tasks, _pooled_iqm)


def probability_of_improvement(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> Estimate:
    """P(one of our runs beats one of theirs), a tie counting half, averaged over tasks."""

    def statistic(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
        pairs = zip(samples[: len(ours)], samples[len(ours) :], strict=True)
        return np.mean([_share_of_wins(x, y) for x, y in pairs], axis=0)

    return _bootstrap([*ours, *theirs], statistic)


def band(curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> Band | None:
    """Interpolates each curve between its own points, and never beyond them."""
    curves = [(x[known], y[known]) for x, y in curves if (known := ~np.isnan(x + y)).any()]
    if not curves:
        return None
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    if len(grid) > MOST_POINTS:
        evenly = grid[np.linspace(0, len(grid) - 1, MOST_POINTS).round().astype(int)]
        grid = np.union1d(evenly, [x[end] for x, _ in curves for end in (0, -1)])
    values = np.sort([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in curves], axis=0)
    n = (~np.isnan(values)).sum(axis=0)
    quartiles = np.empty((3, len(grid)))
    for count in np.unique(n):  # NaN sorts last; nanquantile would loop over every point instead
        quartiles[:, n == count] = np.quantile(values[:count, n == count], [0.25, 0.5, 0.75], axis=0)
    return Band(grid, quartiles[0], quartiles[1], quartiles[2], n)


def _pooled_iqm(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
    return stats.trim_mean(np.concatenate(samples, axis=axis), 0.25, axis=axis)


def _share_of_wins(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Mann and Whitney's U over the number of pairs."""
    n, m = x.shape[-1], y.shape[-1]
    ranks = stats.rankdata(np.concatenate([x, y], axis=-1), axis=-1)
    return (ranks[..., :n].sum(axis=-1) - n * (n + 1) / 2) / (n * m)


def _bootstrap(strata: Sequence[np.ndarray], statistic: Callable[..., np.ndarray]) -> Estimate:
    """A stratum of one run would resample to itself and pass for certainty, so it gets no interval."""
    smallest = min(map(len, strata))
    if smallest == 0:
        return Estimate()
    value = float(statistic(*strata))
    if smallest == 1:
        return Estimate(value)
    interval = stats.bootstrap(
        tuple(np.sort(stratum) for stratum in strata),  # so that the order of folders changes nothing
        statistic,
        n_resamples=RESAMPLES,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(value, float(interval.low), float(interval.high))
