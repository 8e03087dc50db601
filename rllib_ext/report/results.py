"""Reads the runs of some stores into arrays."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from rllib_ext.store.record import RunRecord
from rllib_ext.store.store import Store

Location = str | os.PathLike[str]
Key = TypeVar("Key", bound=Hashable)

PENALTY = "critic_entropy_coef"
ENTROPY = "critic_rank_entropy"
METRICS = {
    "eval_return": "Evaluation return",
    "success_rate": "Success rate",
    "return_volatility": "Return volatility",
    "value_bias": "Value bias",
    "bias_volatility": "Bias volatility",
    ENTROPY: "Rank entropy",
}
_SERIES = ["step", "wall_s", *METRICS, "actor_dormancy", "critic_dormancy", "reset_step", "reset_eta"]


@dataclass(eq=False)
class Result:
    """One run, as one folder holds it."""

    record: RunRecord
    folder: str
    series: dict[str, np.ndarray]
    """A value for each evaluation. NaN stands for whatever is null or not finite."""
    causal_weights: np.ndarray
    """[evaluation, action]"""
    user_metrics: list[str]
    bias_note: str | None

    @property
    def completed(self) -> bool:
        return self.record.status == "completed"

    @property
    def evaluated_to(self) -> int:
        return int(self.series["step"].max(initial=0))

    @property
    def steps(self) -> int:
        """The length asked for, unless a completed run's final value was measured at another."""
        if not self.completed or not len(self.series["step"]):
            return self.record.steps
        rounded_up_by = self.evaluated_to - self.record.steps
        as_asked = 0 <= rounded_up_by < self.record.settings["envs_per_run"]
        return self.record.steps if as_asked else self.evaluated_to

    @property
    def penalty(self) -> float:
        return float(self.record.settings[PENALTY])

    def values(self, metric: str) -> np.ndarray:
        return self.series[metric] if metric in self.series else np.full_like(self.series["step"], np.nan)

    def final(self, metric: str) -> float:
        """Only a completed run has final values, and an earlier row never stands in for a null."""
        values = self.values(metric)
        return float(values[-1]) if self.completed and len(values) else np.nan


def finals(runs: Iterable[Result], metric: str) -> np.ndarray:
    """The final values that exist."""
    values = np.array([run.final(metric) for run in runs])
    return values[~np.isnan(values)]


def grouped(runs: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    """Groups in order of first appearance."""
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def algo_and_task(run: Result) -> tuple[str, str]:
    return run.record.algo, run.record.env


def read_folders(locations: Sequence[Location]) -> dict[str, list[Result]]:
    """Each folder's runs, under a short name for the folder."""
    stores = [Store.existing(place) for place in dict.fromkeys(os.fspath(given) for given in locations)]
    return {
        name: [_read(store, name, record) for record in store.records()]
        for name, store in zip(_names(stores), stores, strict=True)
    }


def _names(stores: list[Store]) -> list[str]:
    """The shortest endings that tell the paths apart. A URI's credentials are no part of its path."""
    paths = [os.path.normpath(store.root.path).split("/") for store in stores]
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["/".join(parts[-depth:]) for parts in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{parts[-1]} ({number})" for number, parts in enumerate(paths, start=1)]


def _read(store: Store, folder: str, record: RunRecord) -> Result:
    user_metrics = [name for name in store.user_columns if name not in record.settings]
    table = store.table(record.run_id, [*_SERIES, *user_metrics, "causal_weights", "bias_note"])
    series = {name: _finite(table[name].to_numpy()) for name in [*_SERIES, *user_metrics]}
    return Result(
        record,
        folder,
        series,
        _matrix(table["causal_weights"].combine_chunks()),
        [name for name in user_metrics if not np.isnan(series[name]).all()],
        table["bias_note"][-1].as_py() if len(table) else None,
    )


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def _matrix(lists: pa.ListArray) -> np.ndarray:
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    matrix = np.full((len(lists), lengths.max(initial=0)), np.nan)
    matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = lists.flatten().to_numpy(zero_copy_only=False)
    return _finite(matrix)
