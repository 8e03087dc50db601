"""Chooses the panels and series of each figure. A figure that no data supports has no panels."""

from collections.abc import Callable, Iterator

import numpy as np

from rllib_ext.report.plot import COLOURS, Panel, Plot, Series
from rllib_ext.report.results import ENTROPY, METRICS, PENALTY, Result, algo_and_task, finals, grouped
from rllib_ext.report.score_tables import Comparison
from rllib_ext.report.statistics import Band, Estimate, band
from rllib_ext.report.study import Study, best_first
from rllib_ext.report.table import span
from rllib_ext.report.variants import Variant, show_values
from rllib_ext.settings import CAUSAL, SOFT

NAMED_IN_A_CROWD = 4
MOST_INTERVALS = 10
_STEPS = "Environment steps"
_BANDS = "Median over runs, with the interquartile band; dotted where only some of the runs have a value."
_ONLY_BEST = f" Only the {NAMED_IN_A_CROWD} best variants of each algorithm and task are shown."


def return_by_steps(study: Study) -> Plot:
    return _curves(study, "Return against steps", ["eval_return"])


def return_by_time(study: Study) -> Plot:
    plot = _curves(study, "Return against wall time", ["eval_return"], x="wall_s")
    plot.caption += " Each step is placed at the median time that its runs' packs took to reach it."
    return plot


def success(study: Study) -> Plot:
    return _curves(study, "Success rate", ["success_rate"])


def user_metrics(study: Study) -> Plot:
    return _curves(study, "Your extensions' metrics", study.user_metrics)


def comparison(compared: Comparison) -> Plot:
    pooled, pairs = compared.pooled.rows, compared.improvement.rows
    if not pooled:
        return Plot("", "", [])
    scores = [(f"{row['variant']} (n = {row['n']})", _estimate(row, "iqm")) for row in pooled]
    one_x = len(pairs) > 1 and len({row["variant"] for row in pairs}) == 1
    chances = [
        (
            f"Y: {row['other']} (n = {row['other_n']})"
            if one_x
            else f"X: {row['variant']} (n = {row['n']})\nY: {row['other']} (n = {row['other_n']})",
            _estimate(row, "probability"),
        )
        for row in pairs
    ]
    title = f"X: {scores[0][0]}" if one_x else "Probability of improvement"
    caption = "Estimates and 95% stratified bootstrap intervals, from the two tables that follow."
    if len(scores) > MOST_INTERVALS:
        caption += f" These are the first {MOST_INTERVALS} rows of each."
    panels = [
        Panel("Interquartile mean", "Normalised return", intervals=scores[:MOST_INTERVALS]),
        Panel(title, "P(X beats Y)", intervals=chances[:MOST_INTERVALS]),
    ]
    return Plot("Variants compared", caption, panels)


def entropy_by_progress(study: Study) -> Plot:
    def curve(runs: list[Result]) -> Band | None:
        return band([(run.series["step"] / max(run.evaluated_to, 1), run.series[ENTROPY]) for run in runs])

    panels = [
        Panel(title, "Share of training", "Rank entropy (nats)", series, "other coefficients")
        for title, series in _by_penalty(study, curve)
    ]
    caption = f"Completed runs, pooled over every setting but {PENALTY} and length. {_BANDS}"
    if any(run.record.algo == "ppo" or run.record.settings["init"] == "orthogonal" for run in study.runs):
        caption += (
            " PPO's default initialiser, the orthogonal one, starts at the largest possible entropy, "
            "so from there entropy can only fall."
        )
    return Plot("Figure 1. The critic's rank entropy during training", caption, panels)


def return_by_entropy(study: Study) -> Plot:
    def points(runs: list[Result]) -> tuple[np.ndarray, np.ndarray] | None:
        scored = [run for run in runs if not np.isnan(run.final(ENTROPY) + run.final("eval_return"))]
        return (finals(scored, ENTROPY), finals(scored, "eval_return")) if scored else None

    panels = [
        Panel(title, "Final rank entropy (nats)", "Final evaluation return", series, "other coefficients")
        for title, series in _by_penalty(study, points)
        if sum(len(one.data[0]) for one in series) >= 3
    ]
    caption = "A point for each completed run, where an algorithm and task have at least three."
    return Plot("Figure 2. Final return against final rank entropy", caption, panels)


def causal_weights(study: Study) -> Plot:
    def wanted(runs: list[Result]) -> bool:
        return runs[0].record.algo in CAUSAL and any(run.causal_weights.shape[1] > 1 for run in runs)

    cells, cut = _best_cells(study, wanted)
    panels = []
    for title, runs in cells:
        runs = [run for run in runs if run.causal_weights.size]
        bands = {
            action: curve
            for action in range(min(run.causal_weights.shape[1] for run in runs))
            if (curve := band([(run.series["step"], run.causal_weights[:, action]) for run in runs]))
        }
        panel = Panel(f"{title} (n = {span(bands[0].n)})", _STEPS, "Causal weight", x_unit="steps")
        if len(bands) <= len(COLOURS):
            panel.series = [Series(f"action {action}", curve, action) for action, curve in bands.items()]
        else:
            panel.ylabel, panel.heatmap = "Action", (bands[0].x, np.array([b.median for b in bands.values()]))
        panels.append(panel)
    caption = f"The weight in force at each evaluation; SAC's would all be 1. {_BANDS}"
    if any(panel.heatmap for panel in panels):
        caption += " With many actions, colour shows the median."
    return Plot("Each action's causal weight", caption + cut, panels)


def dormancy(study: Study) -> Plot:
    """For ACE, its ablations on the same tasks, and whatever else has resets."""
    tasks = {run.record.env for run in study.runs if run.record.algo in CAUSAL}

    def wanted(runs: list[Result]) -> bool:
        record = runs[0].record
        return record.settings["reset_interval"] > 0 or (record.algo in SOFT and record.env in tasks)

    cells, cut = _best_cells(study, wanted)
    panels = []
    for title, runs in cells:
        series = [
            Series(_with_n(role, curve), curve, style)
            for style, role in enumerate(["actor", "critic"])
            if (curve := band([(run.series["step"], run.series[f"{role}_dormancy"]) for run in runs]))
        ]
        if series:
            ylabel = "Share of neurons dormant"
            panels.append(Panel(title, _STEPS, ylabel, series, x_unit="steps", resets=_resets(runs)))
    caption = f"{_BANDS} Where there were resets, the latest before each evaluation is marked, with its η."
    return Plot("Gradient dormancy and soft resets", caption + cut, panels)


def _curves(study: Study, title: str, metrics: list[str], x: str = "step") -> Plot:
    panels = []
    for metric in metrics:
        for panel_title, variants, one_algo in _curve_cells(study):
            bands = {
                variant: curve for variant, runs in variants.items() if (curve := _curve(runs, metric, x))
            }
            if not bands:
                continue
            styles = _styles(study, {variant: variants[variant] for variant in bands}, one_algo)
            xlabel, seconds = _time_unit(bands) if x == "wall_s" else (_STEPS, 1)
            series = [
                Series(
                    _with_n((one_algo and variant.details) or variant.label, bands[variant]),
                    bands[variant]._replace(x=bands[variant].x / seconds),
                    style,
                )
                for variant, style in styles.items()
            ]
            panel = Panel(panel_title, xlabel, METRICS.get(metric, metric), series, "other variants")
            panel.x_unit = "steps" if x == "step" else "plain"
            panels.append(panel)
    caption = _BANDS
    if any(one.style is None for panel in panels for one in panel.series):
        caption += f" Among many variants, the {NAMED_IN_A_CROWD} with the best final return are named."
    return Plot(title, caption, panels)


def _curve(runs: list[Result], metric: str, x: str) -> Band | None:
    """Runs are matched by step even against time, so that each point is over the same runs."""
    values = band([(run.series["step"], run.values(metric)) for run in runs])
    if values is None or x == "step":
        return values
    clock = band([(run.series["step"], run.series[x]) for run in runs])
    return values._replace(x=np.interp(values.x, clock.x, clock.median)) if clock else None


def _curve_cells(study: Study) -> Iterator[tuple[str, dict[Variant, list[Result]], bool]]:
    """A panel for each task, or for each algorithm on it if the variants outnumber the colours."""
    for task, variants in study.by_task.items():
        if len(variants) <= len(COLOURS):
            yield task, variants, False
        else:
            for algo, own in _by_algo(variants).items():
                yield f"{algo} on {task}", own, True


def _by_algo(variants: dict[Variant, list[Result]]) -> dict[str, dict[Variant, list[Result]]]:
    algos = dict.fromkeys(variant.algo for variant in variants)
    return {algo: {v: runs for v, runs in variants.items() if v.algo == algo} for algo in algos}


def _styles(study: Study, shown: dict[Variant, list[Result]], one_algo: bool) -> dict[Variant, int | None]:
    """A variant keeps its colour from panel to panel, as long as there are enough colours."""
    if len(shown) > len(COLOURS):
        return {v: rank if rank < NAMED_IN_A_CROWD else None for rank, v in enumerate(best_first(shown))}
    algo = next(iter(shown)).algo
    peers = [v for v in dict.fromkeys(study.variant.values()) if not one_algo or v.algo == algo]
    order = peers if len(peers) <= len(COLOURS) else list(shown)
    return {variant: order.index(variant) for variant in shown}


def _time_unit(bands: dict[Variant, Band]) -> tuple[str, int]:
    longest = max(curve.x.max() for curve in bands.values())
    unit, seconds = ("hours", 3600) if longest > 10_800 else ("minutes", 60) if longest > 300 else ("s", 1)
    return f"Wall time ({unit})", seconds


def _by_penalty(
    study: Study, summarise: Callable[[list[Result]], Band | tuple[np.ndarray, np.ndarray] | None]
) -> Iterator[tuple[str, list[Series]]]:
    """For each algorithm, task and length, a series of completed runs for each coefficient."""
    completed = [run for run in study.distinct_runs if run.completed]
    cells = grouped(completed, lambda run: (*algo_and_task(run), run.steps))
    everywhere = sorted({run.penalty for run in completed})
    shown = dict(zip(everywhere, show_values(everywhere), strict=True))
    for (algo, task, steps), runs in sorted(cells.items()):
        groups = dict(sorted(grouped(runs, lambda run: run.penalty).items()))
        named = everywhere if len(everywhere) <= len(COLOURS) else list(groups)
        if len(named) > len(COLOURS):
            named = [named[round(at)] for at in np.linspace(0, len(named) - 1, NAMED_IN_A_CROWD)]
        series = [
            Series(
                _with_n(f"coefficient {shown[penalty]}" if penalty else "no penalty", data),
                data,
                named.index(penalty) if penalty in named else None,
            )
            for penalty, group in groups.items()
            if (data := summarise(group))
        ]
        if series:
            yield f"{algo} on {task}, {steps:,} steps", series


def _best_cells(
    study: Study, wanted: Callable[[list[Result]], bool]
) -> tuple[list[tuple[str, list[Result]]], str]:
    """Titles and runs for figures that give each variant a panel, and a sentence if some get none."""
    cells, cut = [], ""
    for task, variants in study.by_task.items():
        for own in _by_algo({v: runs for v, runs in variants.items() if wanted(runs)}).values():
            best = best_first(own)[:NAMED_IN_A_CROWD]
            cells += [(f"{v.label} on {task}", runs) for v, runs in own.items() if v in best]
            if len(own) > len(best):
                cut = _ONLY_BEST
    return cells, cut


def _resets(runs: list[Result]) -> tuple[np.ndarray, np.ndarray] | None:
    """The steps of resets, and the median η over the runs that reached each."""
    etas: dict[float, list[float]] = {}
    for run in runs:
        for step, eta in dict(zip(run.series["reset_step"], run.series["reset_eta"], strict=True)).items():
            if step > 0:
                etas.setdefault(step, []).append(eta)
    return (np.array(list(etas)), np.array([np.median(each) for each in etas.values()])) if etas else None


def _with_n(label: str, data: Band | tuple[np.ndarray, np.ndarray]) -> str:
    return f"{label} (n = {span(data.n) if isinstance(data, Band) else len(data[0])})"


def _estimate(row: dict[str, float], key: str) -> Estimate:
    return Estimate(row[key], row[f"{key}_low"], row[f"{key}_high"])
