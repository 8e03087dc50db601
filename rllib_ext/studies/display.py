"""What the command shows: the plan, a progress bar (plain lines off a terminal), and the summary."""

import math
import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from tqdm import tqdm

from rllib_ext.agents.footprint import disk_bytes, gigabytes, memory_bytes
from rllib_ext.envs import Spaces
from rllib_ext.methods.causal import search_seconds
from rllib_ext.rllib.progress import mean_or_none
from rllib_ext.settings import CAUSAL, Run
from rllib_ext.studies.ledger import Ledger
from rllib_ext.studies.packing import Pack

_LINE_INTERVAL_S = 15
_MOST_ROWS = 40
_STEPS_PER_SECOND = {0: 250, 1: 2_000}
"""Rough rates of one run on a CPU and on a GPU, only to judge whether a causal search will be late."""


def say(text: str) -> None:
    try:
        tqdm.write(text, file=sys.stdout)
        sys.stdout.flush()
    except BrokenPipeError:  # Ctrl-C ends a `| tee` first, and the trials must still checkpoint
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def show_plan(packs: list[Pack], at_once: int, spaces: Callable[[Run], Spaces]) -> None:
    kinds: Counter[tuple[str, ...]] = Counter()
    for pack in packs:
        run = pack.runs[0]
        memory = gigabytes(len(pack.runs) * memory_bytes(run, spaces(run)))
        resources = (str(len(pack.runs)), str(pack.cpus), str(pack.gpus), str(pack.runners), memory)
        kinds[run.algo, run.env, f"{pack.start:,}", f"{run.steps:,}", *resources] += 1
    header = ["packs", "algo", "task", "from", "to", "runs each", "CPUs", "GPUs", "runners", "memory each"]
    say(_table([header, *([str(count), *kind] for kind, count in kinds.items())]))
    disk = sum(disk_bytes(run, spaces(run)) for pack in packs for run in pack.runs)
    say(
        f"{counted(len(packs), 'pack')}, up to {min(at_once, len(packs))} at once; about {gigabytes(disk)} of disk."
    )


def warn_of_slow_searches(packs: list[Pack], spaces: Callable[[Run], Spaces]) -> None:
    waits: dict[str, float] = defaultdict(float)
    for pack in packs:
        run, settings = pack.runs[0], pack.runs[0].settings
        searching = sum(
            each.algo in CAUSAL and each.settings.causal_ordering == "search" for each in pack.runs
        )
        columns = spaces(run).observation_size + spaces(run).action_size + 1
        seconds = searching * search_seconds(settings.causal_window, columns)
        if seconds > settings.causal_delay / _STEPS_PER_SECOND[pack.gpus]:
            waits[run.env] = max(waits[run.env], seconds)
    for env, seconds in waits.items():
        say(
            f"On {env}, causal_ordering=search takes about {tqdm.format_interval(seconds)} at each refresh, and "
            "will probably hold training up. Raise causal_delay, or use causal_ordering=known."
        )


class ProgressBar:
    """Steps are averaged over the runs, so they read as the steps of one; the rate is their sum."""

    def __init__(self, runs: int, total: int) -> None:
        self.runs, self.total, self.done = runs, total, 0
        self._latest: dict[str, dict[str, Any]] = {}
        self._last_line = -math.inf
        self._bar = tqdm(total=total, bar_format="{percentage:3.0f}% {bar} {desc}", disable=None, leave=False)

    def advance(self, steps: int) -> None:
        self.done += steps

    def report(self, trial: str, runs: int, result: dict[str, Any]) -> None:
        own = runs * result["steps_per_second"]
        if trial in self._latest:  # smoothed as time per step, so that evaluations count for what they cost
            own = (
                1 / (0.8 / self._latest[trial]["rate"] + 0.2 / own)
                if own and self._latest[trial]["rate"]
                else own
            )
        self._latest[trial] = {"rate": own, "result": result}
        rate = sum(entry["rate"] for entry in self._latest.values())
        rows = [
            row for entry in self._latest.values() for row in entry["result"]["evaluation"]["runs"].values()
        ]
        mean = mean_or_none(row.get("eval_return") for row in rows)
        left = tqdm.format_interval((self.total - self.done) / rate) if rate else "?"
        text = (
            f"step {self.done // self.runs:,}/{self.total // self.runs:,}  "
            f"return {'-' if mean is None else format(mean, ',.1f')}  {rate:,.0f} steps/s  {left} left"
        )
        if not self._bar.disable:
            self._bar.n = min(self.done, self.total)
            self._bar.set_description_str(text)
        elif time.monotonic() - self._last_line > _LINE_INTERVAL_S:
            self._last_line = time.monotonic()
            say(text)

    def forget(self, trial: str) -> None:
        self._latest.pop(trial, None)

    def close(self) -> None:
        self._bar.close()


def show_summary(ledger: Ledger) -> bool:
    """Returns whether no run is left failed or unfinished."""
    records = ledger.store.root.each(ledger.record, ledger.runs.values())
    if len(records) <= _MOST_ROWS:
        rows = [["run", "status", "step", "first return", "last return"]]
        for record in records:
            returns = ledger.store.table(record.run_id, ["eval_return"])["eval_return"].to_pylist()
            ends = [f"{returns[end]:,.1f}" if returns else "-" for end in (0, -1)]
            rows.append([record.run_id, record.status, f"{record.step:,}", *ends])
        say("\n" + _table(rows))
    remarks: dict[str, list[str]] = defaultdict(list)
    for record in records:
        for remark in [*record.notes, *([f"{record.status}. {record.reason}"] if record.reason else [])]:
            remarks[remark].append(record.run_id)
        if record.step > (asked := ledger.runs[record.run_id].last_step):
            remarks[f"It is already past step {asked:,}, and was left as it is."].append(record.run_id)
    for remark, run_ids in remarks.items():
        say(f"{_some_of(run_ids)}: {remark}")
    statuses = Counter(record.status for record in records)
    say(
        f"{counted(len(records), 'run')}: "
        + ", ".join(f"{n:,} {status}" for status, n in statuses.items())
        + "."
    )
    return not (statuses["failed"] or statuses["unfinished"])


def _some_of(names: Iterable[str]) -> str:
    first, *rest = names
    return f"{first} and {len(rest):,} more" if rest else first
