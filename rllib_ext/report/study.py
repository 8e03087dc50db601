"""All the runs that a report covers, each with its variant, and with copies removed."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from rllib_ext.errors import UserError
from rllib_ext.report.results import Location, Result, finals, grouped, read_folders
from rllib_ext.report.statistics import interquartile_mean
from rllib_ext.report.variants import Variant, variants_of


class Study:
    def __init__(self, locations: Sequence[Location]) -> None:
        if not locations:
            raise UserError("Name at least one folder of results.")
        folders = read_folders(locations)
        stored = [run for runs in folders.values() for run in runs]
        self.folders = list(folders)
        self.variant = _merge_folders(variants_of(stored))
        self.runs = list(self.variant)
        self.copies = len(stored) - len(self.runs)
        by_id = grouped(self.runs, lambda run: run.record.run_id)
        self.distinct_runs = [_furthest(same) for same in by_id.values()]
        """One result for each run_id: for statistics that pool variants, and so folders too."""
        self.user_metrics = sorted({name for run in self.runs for name in run.user_metrics})
        self.by_task = {
            task: grouped(runs, self.variant.__getitem__)
            for task, runs in sorted(grouped(self.runs, lambda run: run.record.env).items())
        }


def longest_completed(runs: list[Result]) -> list[Result]:
    """Of the runs that have a final return, those of the greatest length."""
    scored = [run for run in runs if not np.isnan(run.final("eval_return"))]
    longest = max((run.steps for run in scored), default=0)
    return [run for run in scored if run.steps == longest]


def best_first(variants: dict[Variant, list[Result]]) -> list[Variant]:
    """By final return. Variants that have none follow, by their latest return."""

    def merit(variant: Variant) -> tuple[int, float]:
        if scored := longest_completed(variants[variant]):
            return 2, interquartile_mean(finals(scored, "eval_return"))
        returns = [run.series["eval_return"] for run in variants[variant]]
        latest = [value for values in returns for value in values[~np.isnan(values)][-1:]]
        return (1, interquartile_mean(np.array(latest))) if latest else (0, 0.0)

    return sorted(variants, key=merit, reverse=True)


def _merge_folders(variants: dict[Result, Variant]) -> dict[Result, Variant]:
    """Folders add up, unless they hold different results for one run: then they are what is compared."""
    merged = {}
    for variant, runs in grouped(variants, variants.__getitem__).items():
        by_id = grouped(runs, lambda run: run.record.run_id).values()
        if all(_is_copy(*pair) for same in by_id for pair in itertools.combinations(same, 2)):
            merged.update({_furthest(same): variant for same in by_id})
        else:
            merged.update({run: dataclasses.replace(variant, folder=run.folder) for run in runs})
    return merged


def _is_copy(one: Result, other: Result) -> bool:
    """Wall time tells a copy from a faithful repeat, whose speed may be the point of the comparison."""
    _, here, there = np.intersect1d(one.series["step"], other.series["step"], return_indices=True)
    if not len(here):
        return not (len(one.series["step"]) and len(other.series["step"]))
    return all(
        np.array_equal(one.series[name][here], other.series[name][there], equal_nan=True)
        for name in ("wall_s", "eval_return")
    )


def _furthest(same: list[Result]) -> Result:
    return max(same, key=lambda run: (run.completed, run.evaluated_to, run.record.status != "unfinished"))
