"""From a study file, or from the arguments of `train`, to runs. Imports neither Ray nor torch."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rllib_ext.errors import UserError, did_you_mean
from rllib_ext.settings import Run
from rllib_ext.studies import study_search
from rllib_ext.studies.study_plan import KEYWORD, Layer, Override, Plan
from rllib_ext.studies.study_search import Search, read_search
from rllib_ext.studies.study_values import read_algo, read_alternatives, read_layer, read_seeds, read_setting
from rllib_ext.studies.yaml_file import Node, read_file, read_value

__all__ = ["Options", "Search", "Study", "load_study", "single_study"]

_KEYS = (
    *("algo", "env", "seeds", "steps"),
    *("settings", "grid", "variants", "overrides"),
    *("search", "loggers", "pip"),
)
_LOGGERS = ("wandb", "mlflow")
_BLANK = Node(None, "")


@dataclass(frozen=True)
class Options:
    """The command line's values, which win over everything in a file."""

    steps: str | None = None
    seeds: str | None = None
    assignments: Sequence[str] = ()


@dataclass(frozen=True)
class Study:
    runs: list[Run]
    """Each run once; for a search, its seeds at one valid point."""
    search: Search | None = None
    loggers: dict[str, dict[str, Any]] = field(default_factory=dict)
    pip: list[str] = field(default_factory=list)
    folder: Path = field(default_factory=Path.cwd)


def single_study(algo: str, env: str, options: Options) -> Study:
    """One algorithm on one task. Users' modules are imported from the current folder."""
    folder = _importable(Path.cwd())
    algos, envs = [read_algo(Node(algo, ""))], [Node(env, "").text("The task")]
    plan = Plan(_BLANK, algos, envs, _seeds(options, [range(1)]), _command_line(options))
    return Study(plan.runs(), folder=folder)


def load_study(path: str | os.PathLike[str], options: Options) -> Study:
    """Reads a study, and puts its folder on `sys.path` so that the modules beside it import."""
    root = read_file(Path(path))
    entries = root.mapping("a study", _KEYS)
    folder = _importable(Path(path).absolute().parent)
    loggers = _loggers(entries.get("loggers", _BLANK))
    pip = [item.text("A requirement") for item in entries.get("pip", _BLANK).items()]
    plan = _plan(root, entries, options)
    if "search" in entries and (space := _space(entries, plan)):
        search, runs = read_search(entries["search"], space, plan)
        return Study(runs, search, loggers, pip, folder)
    return Study(plan.runs(), None, loggers, pip, folder)


def _importable(folder: Path) -> Path:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    return folder


def _seeds(options: Options, otherwise: list[range]) -> list[range]:
    if options.seeds is None:
        return otherwise
    return read_seeds(Node(options.seeds.strip("[]"), f"--seeds {options.seeds}"))


def _command_line(options: Options) -> Layer:
    layer: Layer = {}
    for assignment in options.assignments:
        name, _, text = (part.strip() for part in assignment.partition("="))
        if not name or not text:
            raise UserError(f"--set {assignment}: Write KEY=VALUE, as in --set gamma=0.98.")
        layer[name] = read_setting(name, read_value(text, f"--set {assignment}"))
    if options.steps is not None:
        layer["steps"] = Node(options.steps, "--steps")
    return layer


def _replaced(name: str, command_line: Layer) -> bool:
    return name in command_line or (name.startswith(KEYWORD) and "env_kwargs" in command_line)


def _plan(root: Node, entries: Layer, options: Options) -> Plan:
    def required(key: str, example: str) -> list[Node]:
        if key not in entries:
            raise root.error(f"A study needs `{key}:`, such as `{key}: {example}`.")
        return entries[key].axis(key)

    variants = [_variant(n) for n in entries["variants"].axis("variants")] if "variants" in entries else [{}]
    if not all("algo" in variant for variant in variants):
        algos = [read_algo(node) for node in required("algo", "ace")]
    elif "algo" in entries:
        raise entries["algo"].error("Every variant names its own algo, so this changes no run.")
    else:
        algos = []
    envs = [node.text("env") for node in required("env", "Hopper-v4")]
    own_seeds = read_seeds(entries["seeds"]) if "seeds" in entries else [range(1)]
    command_line = _command_line(options)

    settings = read_layer(entries.get("settings", _BLANK), "settings")
    if "steps" in entries:
        settings["steps"] = entries["steps"]
    axes = entries.get("grid", _BLANK).mapping("grid")
    grid = {name: read_alternatives(name, node) for name, node in axes.items()}
    _refuse_both(axes, settings, "grid")

    named_algos = [*algos, *(variant["algo"] for variant in variants if "algo" in variant)]
    testable = {name: [node.data for node in axis] for name, axis in {"algo": named_algos, **grid}.items()}
    testable["env"] = envs
    replaced = {name for name in grid if _replaced(name, command_line)}
    if options.seeds is not None:
        replaced.add("seed")
    return Plan(
        source=entries.get("grid", root),
        algos=algos,
        envs=envs,
        seeds=_seeds(options, own_seeds),
        command_line=command_line,
        settings=settings,
        grid={name: axis for name, axis in grid.items() if not _replaced(name, command_line)},
        variants=variants,
        overrides=[_override(node, testable, replaced) for node in entries.get("overrides", _BLANK).items()],
    )


def _variant(node: Node) -> Layer:
    variant = read_layer(node, "a variant", also=("algo", "steps"))
    return variant | {"algo": read_algo(variant["algo"])} if "algo" in variant else variant


def _refuse_both(axes: Layer, fixed: Layer, block: str) -> None:
    for name, node in axes.items():
        if name in fixed:
            raise node.error(f"{name} is in {block} and is also set at {fixed[name].where}. Keep one.")


def _override(node: Node, testable: dict[str, list[Any]], replaced: set[str]) -> Override:
    parts = node.mapping("an override", ("when", "set"))
    if not all(key in parts and parts[key].data for key in ("when", "set")):
        raise node.error("An override needs both `when:` and `set:`.")
    when: dict[str, list[Any]] = {}
    for name, wanted in parts["when"].mapping("when", [*testable, "seed"]).items():
        if name == "seed":
            when[name] = read_seeds(wanted)
            continue
        known = testable[name]
        # A list is one value if the axis holds it, as with hidden.
        values = [wanted] if wanted.data in known else wanted.axis(name)
        for value in values:
            if value.data not in known and name not in replaced:
                hint = did_you_mean(value.data, [other for other in known if isinstance(other, str)])
                raise value.error(f"This `when` matches no run with {name} = {value.data!r}.{hint}")
        when[name] = [value.data for value in values]
    values_set = read_layer(parts["set"], "set", also=("steps",))
    return Override(when, values_set, parts["when"], must_match=not replaced & when.keys())


def _space(entries: Layer, plan: Plan) -> Layer:
    """What is left to search once the command line has fixed its settings."""
    for key in ("grid", "variants"):
        if key in entries:
            raise entries[key].error(f"A search has no {key}. Use `choice` in its space.")
    search = entries["search"]
    space = search.mapping("search", study_search.KEYS).get("space", _BLANK).mapping("space")
    if not space:
        raise search.error("A search needs a `space:` with at least one setting.")
    for fixed in (plan.settings, *(override.values for override in plan.overrides)):
        _refuse_both(space, fixed, "the search space")
    return {name: node for name, node in space.items() if not _replaced(name, plan.command_line)}


def _loggers(node: Node) -> dict[str, dict[str, Any]]:
    loggers = node.mapping("loggers", _LOGGERS)
    for name, arguments in loggers.items():
        arguments.mapping(name)
    return {name: arguments.untyped() or {} for name, arguments in loggers.items()}
