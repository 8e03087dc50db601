"""Puts the report together: which tables and figures it has, in what order, and in which files."""

import base64
import os
from collections import Counter
from collections.abc import Sequence

import jinja2
import pandas as pd

from rllib_ext.errors import UserError
from rllib_ext.report import complexity_tables, figures, formats, run_tables
from rllib_ext.report.drawing import Drawing, draw
from rllib_ext.report.plot import Plot
from rllib_ext.report.results import Location
from rllib_ext.report.score_tables import Comparison, final_returns
from rllib_ext.report.study import Study
from rllib_ext.report.table import Table, count
from rllib_ext.store.files import Folder, shown

PAGE, FILES = "report.html", "report"
_TABLE_FORMATS = {"csv": formats.to_csv, "md": formats.to_markdown, "tex": formats.to_latex}
_SECTIONS = {
    "Runs": ["status", "left_out", "notes"],
    "Learning": ["return_by_steps", "return_by_time", "success_rate", "user_metrics", "final"],
    "Comparison": ["comparison", "iqm", "improvement"],
    "Critic complexity": ["figure1", "figure2", "table1", "table2"],
    "Causal weights and dormancy": ["causal_weights", "dormancy"],
    "Appendix": ["runs"],
}


def tables(*locations: Location) -> dict[str, pd.DataFrame]:
    """The report's tables, under their files' names. One that the data cannot support is absent."""
    study = Study(locations)
    return {name: table.frame for name, table in _tables(study, Comparison(study)).items() if table.rows}


def write_report(locations: Sequence[Location], to: Location | None = None) -> str:
    """Writes report.html and report/ into `to`, or else the first location. Returns the page's location."""
    if isinstance(locations, str | os.PathLike):
        raise UserError(f"write_report takes a list of folders, such as [{os.fspath(locations)!r}].")
    study = Study(locations)
    compared = Comparison(study)
    all_tables, all_plots = _tables(study, compared), _plots(study, compared)
    drawings = {name: draw(plot) for name, plot in all_plots.items() if plot.panels}

    files: dict[str, bytes | None] = {}
    for name, table in all_tables.items():
        for suffix, convert in _TABLE_FORMATS.items():
            files[f"{name}.{suffix}"] = convert(table).encode() if table.rows else None
    for name in all_plots:
        for suffix in ("pdf", "png"):
            files[f"{name}.{suffix}"] = getattr(drawings[name], suffix) if name in drawings else None
    filled = {name: table for name, table in all_tables.items() if table.rows}
    page = _page(study, filled | {name: all_plots[name] for name in drawings}, drawings)

    destination = os.fspath(locations[0] if to is None else to)
    _save(Folder.at(destination), files, page)
    return f"{shown(destination).rstrip('/')}/{PAGE}"


def _tables(study: Study, compared: Comparison) -> dict[str, Table]:
    return {
        "status": run_tables.status(study),
        "left_out": run_tables.left_out(study),
        "notes": run_tables.notes(study),
        "final": final_returns(study),
        "iqm": compared.pooled,
        "improvement": compared.improvement,
        "table1": complexity_tables.correlations(study),
        "table2": complexity_tables.penalty_effects(study),
        "runs": run_tables.runs(study),
    }


def _plots(study: Study, compared: Comparison) -> dict[str, Plot]:
    return {
        "return_by_steps": figures.return_by_steps(study),
        "return_by_time": figures.return_by_time(study),
        "success_rate": figures.success(study),
        "user_metrics": figures.user_metrics(study),
        "comparison": figures.comparison(compared),
        "figure1": figures.entropy_by_progress(study),
        "figure2": figures.return_by_entropy(study),
        "causal_weights": figures.causal_weights(study),
        "dormancy": figures.dormancy(study),
    }


def _page(study: Study, items: dict[str, Table | Plot], drawings: dict[str, Drawing]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rllib_ext.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    sections = {title: [name for name in names if name in items] for title, names in _SECTIONS.items()}
    return environment.get_template("page.html.jinja").render(
        title=", ".join(study.folders),
        summary=_summary(study),
        sections={title: names for title, names in sections.items() if names},
        items=items,
        drawings=drawings,
        files=FILES,
    )


def _summary(study: Study) -> str:
    counts = Counter(run.record.status for run in study.runs)
    statuses = ", ".join(f"{counts[name]:,} {name}" for name in run_tables.STATUSES if counts[name])
    summary = f"{count(len(study.runs), 'run')} on {count(len(study.by_task), 'task')}"
    summary += f": {statuses}." if statuses else "."
    if study.copies:
        summary += f" Not counted, as another folder has the same results: {count(study.copies, 'run')}."
    if repeats := len(study.runs) - len(study.distinct_runs):
        summary += (
            " Where folders hold different results for the same run, variants name their [folder]. "
            f"Table 1 and Figures 1 and 2 count such a run once, which leaves out {count(repeats, 'repeat')}."
        )
    return summary


def _save(folder: Folder, files: dict[str, bytes | None], page: str) -> None:
    """The page comes last, so that its links lead somewhere. A file with no content is stale."""
    beside = folder / FILES
    try:
        present = set(beside.names())
        for name, content in files.items():
            if content is not None:
                beside.write(name, content)
            elif name in present:
                beside.delete(name)
        folder.write(PAGE, page.encode())
    except OSError as error:
        raise UserError(f"Cannot write the report into {folder.path}: {error}") from error
