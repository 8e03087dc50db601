"""Names what tells runs apart: the algorithm, and the settings that vary on one task."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from rllib_ext.report.results import Result, algo_and_task, grouped
from rllib_ext.settings import DEFINITIONS, make_run


@dataclass(frozen=True)
class Variant:
    algo: str
    settings: tuple[tuple[str, str], ...] = ()
    """Names and values, as shown. Values that differ are never shown alike."""
    folder: str = ""
    """Set where folders hold different results for the same run."""

    @property
    def details(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.settings)
        return f"{settings} [{self.folder}]".strip() if self.folder else settings

    @property
    def label(self) -> str:
        return f"{self.algo} {self.details}".strip()

    def without(self, setting: str) -> "Variant":
        return Variant(self.algo, tuple(pair for pair in self.settings if pair[0] != setting), self.folder)


def variants_of(runs: list[Result]) -> dict[Result, Variant]:
    """Each run's variant, ordered by algorithm and then by the settings' values."""
    variants = {}
    for algo, group in sorted(grouped(runs, lambda run: run.record.algo).items()):
        axes = {name: _shown_values(name, group) for name in _axes(group)}
        for run in sorted(group, key=lambda run: _order(run, axes)):
            settings = tuple((name, shown[run]) for name, shown in axes.items() if run in shown)
            variants[run] = Variant(algo, settings)
    return variants


def changed_settings(run: Result) -> dict[str, Any]:
    """The settings that affect results and are not at their default."""
    defaults = _defaults(run)
    return {
        name: value
        for name, value in run.record.settings.items()
        if (name == "preset" and value != "default")
        or (_affects_results(name) and (name not in defaults or value != defaults[name]))
    }


def show_values(values: Iterable[Any]) -> list[str]:
    """Text for each value, with as few digits as keep different values apart."""
    values = list(values)
    numbers = {value for value in values if isinstance(value, float)}
    digits = next(d for d in range(4, 18) if len({f"{x:.{d}g}" for x in numbers}) == len(numbers))
    return [f"{value:.{digits}g}" if isinstance(value, float) else _exact(value) for value in values]


def _exact(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def _affects_results(name: str) -> bool:
    return name not in DEFINITIONS or DEFINITIONS[name].affects_results


def _defaults(run: Result) -> dict[str, Any]:
    return _defaults_on(run.record.algo, run.record.env, run.record.settings.get("preset"))


@cache
def _defaults_on(algo: str, env: str, preset: str | None) -> dict[str, Any]:
    return make_run(algo, env, 0, 1, {"preset": preset} if preset else {}).values


def _axes(runs: list[Result]) -> list[str]:
    """The settings that differ between runs on one task. A preset speaks for the defaults that it brings."""
    axes = set()
    for cell in grouped(runs, algo_and_task).values():
        for name in {name for run in cell for name in changed_settings(run)}:
            if len({_exact(run.record.settings.get(name)) for run in cell}) > 1:
                axes.add(name)
    return sorted(axes)


def _shown_values(name: str, runs: list[Result]) -> dict[Result, str]:
    """Where each task's own default was tried beside shared values, those defaults are one value."""
    runs = [run for run in runs if name in run.record.settings]
    shown = dict(zip(runs, show_values(run.record.settings[name] for run in runs), strict=True))
    tasks = grouped(runs, algo_and_task).values()
    everywhere = set.intersection(*({shown[run] for run in cell} for cell in tasks))
    at_own_default = [
        run for run in runs if shown[run] not in everywhere and name not in changed_settings(run)
    ]
    if len({shown[run] for run in at_own_default}) > 1:
        shown.update(dict.fromkeys(at_own_default, "default"))
    return shown


def _order(run: Result, axes: Iterable[str]) -> tuple[Any, ...]:
    values = [run.record.settings.get(name) for name in axes]
    keys = [(value, "") if isinstance(value, int | float) else (-1, _exact(value)) for value in values]
    return keys, run.record.env, run.record.seed
