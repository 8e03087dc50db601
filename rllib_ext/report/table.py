"""A table: its numbers, and how they are shown to people."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from rllib_ext.report.results import Result, finals
from rllib_ext.report.statistics import mean_and_sem

Row = dict[str, Any]
MISSING = "–"


class Cell(NamedTuple):
    text: str
    bold: bool = False


class Column(NamedTuple):
    header: str
    cell: Callable[[Row], Cell]
    numeric: bool = True


@dataclass
class Table:
    title: str
    caption: str
    rows: list[Row]
    columns: list[Column]
    block_keys: tuple[str, ...] = ()
    """A rule is drawn where one of these changes."""

    @cached_property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)

    @cached_property
    def blocks(self) -> list[list[list[Cell]]]:
        blocks: dict[tuple[Any, ...], list[list[Cell]]] = {}
        for row in self.rows:
            block = blocks.setdefault(tuple(row[key] for key in self.block_keys), [])
            block.append([column.cell(row) for column in self.columns])
        return list(blocks.values())


def number(value: float, error: float = 0.0) -> str:
    """To the decimal place that gives `error` two digits, or else to four significant digits."""
    if math.isnan(value):
        return MISSING
    scale, digits = (error, 2) if error > 1e-6 * abs(value) else (abs(value) or 1000, 4)
    decimals = max(digits - 1 - math.floor(math.log10(scale)), 0)
    text = f"{value:z,.{decimals}f}" if decimals < 9 and abs(value) < 1e9 else f"{value:.3e}"
    return text.replace("-", "−")


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def span(values: Iterable[int]) -> str:
    distinct = sorted(set(values))
    return f"{distinct[0]:,}" if len(distinct) == 1 else f"{distinct[0]:,}–{distinct[-1]:,}"


def text(header: str, key: str, numeric: bool = False) -> Column:
    return Column(header, lambda row: Cell(row[key]), numeric)


def whole(header: str, key: str) -> Column:
    return Column(header, lambda row: Cell(f"{row[key]:,}"))


def real(header: str, key: str) -> Column:
    return Column(header, lambda row: Cell(number(row[key])))


def interval(header: str, key: str, show: Callable[[float], str] = number) -> Column:
    def cell(row: Row) -> Cell:
        value, low, high = row[key], row[f"{key}_low"], row[f"{key}_high"]
        return Cell(show(value) if math.isnan(low) else f"{show(value)} [{show(low)}, {show(high)}]")

    return Column(header, cell)


def mean_fields(runs: list[Result], metrics: Iterable[str]) -> Row:
    """What `mean` shows, and how many of the runs completed."""
    completed = sum(run.completed for run in runs)
    fields: Row = {"n": completed, "left_out": len(runs) - completed}
    for metric in metrics:
        values = finals(runs, metric)
        fields[f"{metric}_mean"], fields[f"{metric}_sem"] = mean_and_sem(values)
        fields[f"{metric}_n"] = len(values)
    return fields


def mean(header: str, metric: str) -> Column:
    def cell(row: Row) -> Cell:
        value, sem = row[f"{metric}_mean"], row[f"{metric}_sem"]
        shown = number(value) if math.isnan(sem) else f"{number(value, sem)} ± {number(sem, sem)}"
        return Cell(shown + own_n(row, metric), row.get(f"{metric}_best", False))

    return Column(header, cell)


def own_n(row: Row, metric: str) -> str:
    """States a statistic's n where nulls made it smaller than its row's."""
    return f" (n = {row[f'{metric}_n']})" if 0 < row[f"{metric}_n"] < row["n"] else ""
