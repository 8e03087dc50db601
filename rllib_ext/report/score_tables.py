"""Final returns on each task, and variants compared over tasks (Agarwal et al., arXiv 2108.13264)."""

import itertools
from functools import cached_property

import numpy as np

from rllib_ext.report.results import METRICS, Result, finals, grouped
from rllib_ext.report.statistics import RESAMPLES, Estimate, probability_of_improvement, stratified_iqm
from rllib_ext.report.study import Study, best_first, longest_completed
from rllib_ext.report.table import Row, Table, count, interval, mean, mean_fields, span, text, whole
from rllib_ext.report.variants import Variant

MOST_VARIANTS_IN_PAIRS = 5
_INTERVALS = f"Brackets are 95% percentile intervals from {RESAMPLES:,} bootstrap resamples of the runs"


def final_returns(study: Study) -> Table:
    optional = {"success_rate": METRICS["success_rate"]} | {name: name for name in study.user_metrics}
    extra = {name: header for name, header in optional.items() if len(finals(study.runs, name))}
    rows = [
        {"env": task, "variant": variant.label, "steps": steps}
        | mean_fields(runs, ["eval_return", *extra])
        | _fields("iqm", stratified_iqm([finals(runs, "eval_return")]))
        for task, variants in study.by_task.items()
        for variant in best_first(variants)
        for steps, runs in sorted(grouped(variants[variant], lambda run: run.steps).items(), reverse=True)
        if any(run.completed for run in runs)
    ]
    columns = [text("Task", "env"), text("Variant", "variant"), whole("Steps", "steps"), whole("n", "n")]
    if any(row["left_out"] for row in rows):
        columns.append(whole("Left out", "left_out"))
    columns += [mean("Mean return", "eval_return"), interval("Interquartile mean", "iqm")]
    return Table(
        "Final return",
        f"The last evaluation of each completed run. ± is the SEM. {_INTERVALS}. One run gets neither.",
        rows,
        columns + [mean(header, name) for name, header in extra.items()],
        ("env",),
    )


class Comparison:
    """The variants that were completed on the same tasks, with their normalised scores."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._runs: dict[Variant, dict[str, list[Result]]] = {}
        for task, variants in study.by_task.items():
            for variant, runs in variants.items():
                if scored := longest_completed(runs):
                    self._runs.setdefault(variant, {})[task] = scored
        self.tasks = _most_shared([frozenset(tasks) for tasks in self._runs.values()])
        compared = [v for v, tasks in self._runs.items() if self.tasks and tasks.keys() >= set(self.tasks)]
        self.scores: dict[Variant, list[np.ndarray]] = {variant: [] for variant in compared}
        for task in self.tasks:
            returns = [finals(self._runs[variant][task], "eval_return") for variant in compared]
            for variant, scores in zip(compared, _normalised(returns), strict=True):
                self.scores[variant].append(scores)
        estimates = {variant: stratified_iqm(scores) for variant, scores in self.scores.items()}
        self.ranking = dict(sorted(estimates.items(), key=lambda item: -item[1].value))

    @cached_property
    def pooled(self) -> Table:
        rows = [
            {"variant": variant.label, "tasks": len(self.tasks), "n": self._n(variant)}
            | {"left_out": sum(len(self._study.by_task[t][variant]) for t in self.tasks) - self._n(variant)}
            | {"runs_per_task": span(map(len, self.scores[variant]))}
            | {"steps": span(self._runs[variant][task][0].steps for task in self.tasks)}
            | _fields("iqm", estimate)
            for variant, estimate in self.ranking.items()
        ]
        columns = [text("Variant", "variant"), whole("n", "n")]
        if any(row["left_out"] for row in rows):
            columns.append(whole("Left out", "left_out"))
        columns.append(text("Runs per task", "runs_per_task", numeric=True))
        columns.append(text("Steps", "steps", numeric=True))
        return Table(
            "Interquartile mean of normalised return",
            f"Over {', '.join(self.tasks)}. On each task, 0 is the worst of the compared runs and 1 the "
            f"best; every run then weighs the same. {_INTERVALS} within each task, and need two runs on "
            f"every task.{self._unequal_lengths()}{self._omissions()}",
            rows,
            [*columns, interval("Interquartile mean", "iqm", _share)],
        )

    @cached_property
    def improvement(self) -> Table:
        ranked = list(self.ranking)
        few = len(ranked) <= MOST_VARIANTS_IN_PAIRS
        pairs = itertools.combinations(ranked, 2) if few else [(ranked[0], other) for other in ranked[1:]]
        rows = [
            {"variant": one.label, "other": other.label, "n": self._n(one), "other_n": self._n(other)}
            | _fields("probability", probability_of_improvement(self.scores[one], self.scores[other]))
            for one, other in pairs
        ]
        columns = [text("X", "variant"), text("Y", "other"), whole("n of X", "n")]
        columns += [whole("n of Y", "other_n"), interval("P(X beats Y)", "probability", _share)]
        caption = (
            "The chance that a run of X ends with a higher return than a run of Y on the same task, "
            "averaged over those tasks. A tie counts half. Brackets are as for the interquartile mean."
        )
        if not few:
            caption += f" X is the best of {len(ranked):,} variants on these very runs, which flatters it."
        return Table("Probability of improvement", caption + self._unequal_lengths(), rows, columns)

    def _n(self, variant: Variant) -> int:
        return sum(map(len, self.scores[variant]))

    def _unequal_lengths(self) -> str:
        tasks = [t for t in self.tasks if len({self._runs[v][t][0].steps for v in self.scores}) > 1]
        return f" Variants trained for different numbers of steps on {', '.join(tasks)}." if tasks else ""

    def _omissions(self) -> str:
        study, sentences = self._study, [""]
        if tasks := [task for task in study.by_task if task not in self.tasks]:
            sentences.append(f"Left out, as not all of these variants completed them: {', '.join(tasks)}.")
        if variants := [v.label for v in dict.fromkeys(study.variant.values()) if v not in self.scores]:
            named = "; ".join(variants[:3]) + ("; …" if len(variants) > 3 else "")
            sentences.append(
                f"Left out for want of a completed run on every task: {count(len(variants), 'variant')} "
                f"({named})."
            )
        scored = sum(len(finals(study.by_task[t][v], "eval_return")) for v in self.scores for t in self.tasks)
        if shorter := scored - sum(map(self._n, self.scores)):
            sentences.append(f"Left out as shorter than others of their variant: {count(shorter, 'run')}.")
        return " ".join(sentences)


def _most_shared(task_sets: list[frozenset[str]]) -> list[str]:
    """The tasks for which tasks × variants that have them all is greatest, given two such variants."""

    def coverage(tasks: list[str]) -> tuple[int, int]:
        variants = sum(own.issuperset(tasks) for own in task_sets)
        return (variants * len(tasks), len(tasks)) if variants > 1 else (0, 0)

    pairs = itertools.combinations_with_replacement(set(task_sets), 2)
    candidates = {one & other for one, other in pairs}
    if task_sets:
        candidates.add(frozenset.intersection(*task_sets))
    return max([[], *sorted(map(sorted, candidates))], key=coverage)


def _normalised(returns: list[np.ndarray]) -> list[np.ndarray]:
    """From 0 for the worst run to 1 for the best; a half if all are equal."""
    everyone = np.concatenate(returns)
    if np.ptp(everyone) == 0:
        return [np.full_like(values, 0.5) for values in returns]
    return [(values - everyone.min()) / np.ptp(everyone) for values in returns]


def _fields(key: str, estimate: Estimate) -> Row:
    return {key: estimate.value, f"{key}_low": estimate.low, f"{key}_high": estimate.high}


def _share(value: float) -> str:
    return f"{value:.3f}"
