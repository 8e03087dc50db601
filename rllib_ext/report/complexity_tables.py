"""Tables 1 and 2 of the critic-complexity paper (Garbers, arXiv 2607.00452)."""

import math
from collections.abc import Callable

import numpy as np

from rllib_ext.report.results import ENTROPY, METRICS, PENALTY, algo_and_task, grouped
from rllib_ext.report.statistics import spearman
from rllib_ext.report.study import Study
from rllib_ext.report.table import MISSING, Cell, Column, Row, Table, mean, mean_fields, own_n, text, whole
from rllib_ext.report.variants import show_values

CORRELATED = ("eval_return", "value_bias", "return_volatility", "bias_volatility")
_COST: dict[str, Callable[[float], float]] = {
    "eval_return": lambda value: -value,
    "return_volatility": float,
    "bias_volatility": float,
    "value_bias": abs,
    ENTROPY: float,
}


def correlations(study: Study) -> Table:
    plain = [run for run in study.distinct_runs if run.completed and run.penalty == 0]
    cells = grouped(plain, lambda run: (*algo_and_task(run), run.steps))
    rows = []
    for (algo, task, steps), runs in sorted(cells.items()):
        row: Row = {"algo": algo, "env": task, "steps": steps, "n": len(runs)}
        entropy = np.array([run.final(ENTROPY) for run in runs])
        for metric in CORRELATED:
            values = np.array([run.final(metric) for run in runs])
            row[f"{metric}_rho"], row[f"{metric}_n"] = spearman(entropy, values)
        rows.append(row)
    supported = any(not math.isnan(row[f"{metric}_rho"]) for row in rows for metric in CORRELATED)
    columns = [text("Algorithm", "algo"), text("Task", "env"), whole("Steps", "steps"), whole("n", "n")]
    return Table(
        "Table 1. Spearman correlation with the critic's final rank entropy",
        f"Over completed runs with {PENALTY} = 0, whatever their other settings. "
        "A dash means fewer than three runs with a value, or a constant column.",
        rows if supported else [],
        columns + [_correlation(metric) for metric in CORRELATED],
    )


def penalty_effects(study: Study) -> Table:
    blocks = grouped(study.runs, lambda run: (study.variant[run].without(PENALTY), run.record.env, run.steps))
    rows = []
    for variant, task, steps in sorted(blocks, key=lambda key: (key[0].algo, key[1])):
        by_penalty = grouped(blocks[variant, task, steps], lambda run: run.penalty)
        block = [
            {"variant": variant.label, "env": task, "steps": steps, PENALTY: penalty}
            | mean_fields(runs, _COST)
            for penalty, runs in sorted(by_penalty.items())
        ]
        if len(block) > 1 and any(row["n"] for row in block):
            _mark_best(block)
            rows += block
    penalties = list({row[PENALTY] for row in rows})
    shown = dict(zip(penalties, show_values(penalties), strict=True))
    columns = [text("Variant", "variant"), text("Task", "env"), whole("Steps", "steps")]
    columns += [Column("Coefficient", lambda row: Cell(shown[row[PENALTY]])), whole("n", "n")]
    if any(row["left_out"] for row in rows):
        columns.append(whole("Left out", "left_out"))
    return Table(
        "Table 2. Effect of the spectral penalty",
        f"Mean ± SEM of final values. Runs in a block differ only in {PENALTY} and seed. Bold is the best "
        "mean of its block, which need not be significantly so: highest return; lowest volatility, "
        "absolute bias and entropy.",
        rows,
        columns + [mean(METRICS[metric], metric) for metric in _COST],
        ("variant", "env", "steps"),
    )


def _mark_best(block: list[Row]) -> None:
    """Ties are all best; a value that has no rival is not."""
    for metric, cost_of in _COST.items():
        costs = [cost_of(row[f"{metric}_mean"]) for row in block]
        known = [cost for cost in costs if not math.isnan(cost)]
        for row, cost in zip(block, costs, strict=True):
            row[f"{metric}_best"] = len(known) > 1 and math.isclose(cost, min(known), rel_tol=1e-12)


def _correlation(metric: str) -> Column:
    def cell(row: Row) -> Cell:
        rho = row[f"{metric}_rho"]
        return Cell((MISSING if math.isnan(rho) else f"{rho:z.2f}".replace("-", "−")) + own_n(row, metric))

    return Column(METRICS[metric], cell)
