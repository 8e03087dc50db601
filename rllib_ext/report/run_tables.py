"""Tables that say what was run and what became of it."""

from collections import Counter, defaultdict
from typing import get_args

import numpy as np

from rllib_ext.report.results import ENTROPY, METRICS, Result, algo_and_task, grouped
from rllib_ext.report.study import Study
from rllib_ext.report.table import Cell, Column, Row, Table, real, text, whole
from rllib_ext.report.variants import changed_settings, show_values
from rllib_ext.store.record import Status

STATUSES: tuple[Status, ...] = (
    "completed",
    *(status for status in get_args(Status) if status != "completed"),
)


def status(study: Study) -> Table:
    rows = []
    for (algo, task), runs in sorted(grouped(study.runs, algo_and_task).items()):
        counts = Counter(run.record.status for run in runs)
        variants = {study.variant[run] for run in runs}
        axes = {name for variant in variants for name, _ in variant.settings}
        changed = changed_settings(runs[0])
        shared = [f"{name}={show_values([changed[name]])[0]}" for name in sorted(changed.keys() - axes)]
        rows.append(
            {"algo": algo, "env": task, "variants": len(variants)}
            | {name: counts[name] for name in STATUSES}
            | {"shared_settings": ", ".join(shared)}
        )
    seen = [name for name in STATUSES if name == "completed" or any(row[name] for row in rows)]
    columns = [text("Algorithm", "algo"), text("Task", "env"), whole("Variants", "variants")]
    columns += [whole(name.capitalize(), name) for name in seen]
    if any(row["shared_settings"] for row in rows):
        columns.append(text("Shared settings, where not the default", "shared_settings"))
    caption = "A variant is an algorithm with the settings that vary between its runs on one task."
    return Table("Runs by status", caption, rows, columns)


def left_out(study: Study) -> Table:
    rows: list[Row] = [
        _identity(study, run)
        | {"step": max(run.record.step, run.evaluated_to), "reason": run.record.reason or ""}
        for run in study.runs
        if not run.completed
    ]
    rows.sort(key=lambda row: ["failed", "diverged", "unfinished", "pruned"].index(row["status"]))
    columns = [text("Status", "status"), *_identity_columns(study), whole("Reached", "step")]
    columns.append(whole("Of", "steps"))
    if any(row["reason"] for row in rows):
        columns.append(text("Reason", "reason"))
    caption = "They are in the curves as far as they got, and in no final statistic."
    return Table("Runs left out", caption, rows, columns, ("status",))


def notes(study: Study) -> Table:
    run_ids = defaultdict(list)
    for run in study.runs:
        bias = [f"No value bias: {run.bias_note}"] if run.bias_note else []
        for note in dict.fromkeys([*run.record.notes, *bias]):
            run_ids[note].append(run.record.run_id)
    rows = [{"note": note, "n": len(ids), "run_ids": " ".join(ids)} for note, ids in run_ids.items()]
    columns = [text("Note", "note"), whole("n", "n"), Column("Runs", _first_run, numeric=False)]
    return Table("Notes", "What runs recorded about themselves. The CSV names every run.", rows, columns)


def runs(study: Study) -> Table:
    axes = sorted({name for variant in study.variant.values() for name, _ in variant.settings})
    rows = [
        _identity(study, run)
        | {metric: run.final(metric) for metric in ["wall_s", *METRICS, *study.user_metrics]}
        | {name: _plain(run.record.settings.get(name, np.nan)) for name in axes}
        | _identity(study, run)  # again, so that no extension's column takes its place
        for run in study.runs
    ]
    columns = [*_identity_columns(study), text("Status", "status"), whole("Steps", "steps")]
    columns += [real("Return", "eval_return"), real(METRICS[ENTROPY], ENTROPY), real("Seconds", "wall_s")]
    caption = "Final values. The CSV has more metrics, and the exact value of each setting that varies."
    return Table("Every run", caption, rows, columns)


def _first_run(row: Row) -> Cell:
    first, *others = row["run_ids"].split()
    return Cell(f"{first} and {len(others):,} more" if others else first)


def _plain(setting: object) -> object:
    return show_values([setting])[0] if isinstance(setting, list | dict) else setting


def _identity(study: Study, run: Result) -> Row:
    return run.record.model_dump(include={"run_id", "algo", "env", "seed", "status"}) | {
        "variant": study.variant[run].label,
        "folder": run.folder,
        "steps": run.steps,
    }


def _identity_columns(study: Study) -> list[Column]:
    columns = [text("Run", "run_id"), text("Task", "env"), text("Variant", "variant")]
    return [*columns, text("Folder", "folder")] if len(study.folders) > 1 else columns
