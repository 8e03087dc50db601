"""A study's `search:` block, checked before any trial starts."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rllib_ext.errors import did_you_mean
from rllib_ext.settings import Run, whole_number
from rllib_ext.studies.study_plan import Layer, Plan
from rllib_ext.studies.study_values import read_alternatives, read_setting
from rllib_ext.studies.yaml_file import Node

_RANGES = ("uniform", "loguniform", "quniform", "qloguniform", "randint", "lograndint", "qrandint")
_CHOICES = {
    "searcher": ("random", "optuna"),
    "scheduler": ("none", "asha"),
    "metric": ("eval_return", "success_rate"),
}
KEYS = ("space", "samples", *_CHOICES, "grace_steps", "reduction_factor", "floor", "seed")


@dataclass(frozen=True)
class Search:
    space: dict[str, tuple[str, list[Any]]]
    """Each setting's distribution in `ray.tune`, with its arguments, or for `choice` the choices."""
    samples: int
    searcher: str
    scheduler: str
    grace_steps: int
    reduction_factor: float
    metric: str
    floor: float
    """The score of a diverged seed."""
    seed: int
    plan: Plan = field(repr=False, compare=False)

    def runs(self, point: Mapping[str, Any]) -> list[Run]:
        """The seeds of one setting."""
        plain = {name: value.item() if hasattr(value, "item") else value for name, value in point.items()}
        return _runs_at(self.plan, {name: Node(v, self.plan.source.where) for name, v in plain.items()})


def read_search(node: Node, space: Layer, plan: Plan) -> tuple[Search, list[Run]]:
    """The search over this space, and its seeds at one valid point."""
    if len(plan.algos) > 1 or len(plan.envs) > 1:
        raise node.error("A search has one algorithm and one task.")
    entries = node.mapping("search", KEYS)

    def whole(name: str, default: int, least: int) -> int:
        with entries.get(name, node).blamed():
            return whole_number(name, entries[name].data, least) if name in entries else default

    samples = whole("samples", 20, 1)
    plan.check_size(samples)
    distributions, probes = {}, {}
    for name, entry in space.items():
        distributions[name], probes[name] = _distribution(name, entry)
    runs = _check_probes(plan, probes)

    steps = min(run.steps for run in runs)
    grace_steps = whole("grace_steps", max(1, steps // 10), 1)
    if grace_steps > steps and "steps" not in plan.command_line:
        raise entries["grace_steps"].error(f"grace_steps = {grace_steps} is above steps = {steps}.")
    reduction_factor = _finite("reduction_factor", entries.get("reduction_factor", Node(3, "")))
    if reduction_factor <= 1:
        raise entries["reduction_factor"].error("reduction_factor should be above 1.")
    search = Search(
        space=distributions,
        samples=samples,
        searcher=_one_of("searcher", entries),
        scheduler=_one_of("scheduler", entries),
        grace_steps=min(grace_steps, steps),
        reduction_factor=reduction_factor,
        metric=_one_of("metric", entries),
        floor=float(_finite("floor", entries.get("floor", Node(-1e9, "")))),
        seed=whole("seed", 0, 0),
        plan=plan,
    )
    if search.seed >= 2**32:
        raise entries["seed"].error("The search's seed should be below 2**32.")
    return search, runs


def _runs_at(plan: Plan, point: Layer) -> list[Run]:
    return replace(plan, grid={name: [value] for name, value in point.items()}).runs()


def _check_probes(plan: Plan, probes: dict[str, list[Node]]) -> list[Run]:
    """Tries each probe, then the first few of every two settings together, as some limit each other."""
    first = {name: values[0] for name, values in probes.items()}
    runs = _runs_at(plan, first)
    lenient = [replace(override, must_match=False) for override in plan.overrides]
    one_seed = replace(plan, seeds=[plan.seeds[0][:1]], overrides=lenient)
    points = [{name: value} for name, values in probes.items() for value in values]
    for one, other in itertools.combinations(probes, 2):
        points += [{one: a, other: b} for a in probes[one][:10] for b in probes[other][:10]]
    for point in points:
        _runs_at(one_seed, first | point)
    return runs


def _distribution(name: str, node: Node) -> tuple[tuple[str, list[Any]], list[Node]]:
    """Tune's name and arguments, and values to probe: every choice, or a range's ends and a value within."""
    if not isinstance(node.children, dict) or len(node.children) != 1:
        raise node.error(f"{name} needs one distribution, such as {{uniform: [0, 1]}} or {{choice: [1, 2]}}.")
    [(kind, given)] = node.children.items()
    if kind == "choice":
        choices = read_alternatives(name, given)
        return (kind, [choice.data for choice in choices]), choices
    if kind not in _RANGES:
        known = (*_RANGES, "choice")
        raise given.error(
            f"Unknown distribution {kind!r}.{did_you_mean(kind, known)} Choose from {', '.join(known)}."
        )
    arguments = _range_arguments(kind, given)
    low, high, *step = arguments
    if step:
        values = [low, high, min(low + step[0], high)]
    elif kind.endswith("int"):
        values = [low, high - 1, min(low + 1, high - 1)]  # Tune leaves out the upper end
    else:
        values = [low, high, low + (high - low) / math.pi]  # a fraction, which a count refuses
    return (kind, arguments), [read_setting(name, Node(value, given.where)) for value in values]


def _range_arguments(kind: str, node: Node) -> list[Any]:
    names = ["low", "high", "step"] if kind.startswith("q") else ["low", "high"]
    if len(node.items()) != len(names):
        raise node.error(f"{kind} takes [{', '.join(names)}].")
    arguments = [_finite(f"Each argument of {kind}", item) for item in node.items()]
    if kind.endswith("int"):
        if any(argument % 1 for argument in arguments):
            raise node.error(f"{kind} takes whole numbers.")
        arguments = [int(argument) for argument in arguments]
    low, high, *step = arguments
    if low >= high:
        raise node.error(f"The low end of {kind}, {low}, should be below its high end, {high}.")
    if "log" in kind and low <= 0:
        raise node.error(f"The low end of {kind} should be above 0.")
    if step and (step[0] <= 0 or not all(math.isclose(e / step[0], round(e / step[0])) for e in (low, high))):
        raise node.error(f"The step of {kind} should be above 0, and both ends multiples of it.")
    return arguments


def _finite(what: str, node: Node) -> float:
    if type(node.data) not in (int, float) or not math.isfinite(node.data):
        raise node.error(f"{what} should be a finite number, not {node.data!r}.")
    return node.data


def _one_of(name: str, entries: Layer) -> str:
    choices = _CHOICES[name]
    value = entries[name].data if name in entries else None
    if value is not None and value not in choices:
        raise entries[name].error(f"{name} = {value!r} should be {' or '.join(choices)}.")
    return value or choices[0]
