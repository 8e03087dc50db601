"""A study's axes and layers of settings, and the runs that they expand to."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rllib_ext.errors import UserError
from rllib_ext.settings import DEFINITIONS, Run, applies, make_run
from rllib_ext.studies.yaml_file import Node

MAX_RUNS = 100_000
KEYWORD = "env_kwargs."

Layer = dict[str, Node]
"""Values by name: settings, `env_kwargs.NAME`, and in some layers `steps` or `algo`."""


@dataclass(frozen=True)
class Override:
    when: dict[str, list[Any]]
    """The values that match, by name; for `seed`, ranges."""
    values: Layer
    source: Node
    must_match: bool
    """False if the command line replaced an axis that it tests."""


@dataclass(frozen=True)
class Plan:
    """Later layers win: settings, grid, variant, overrides, command line."""

    source: Node
    algos: list[Node]
    envs: list[str]
    seeds: list[range]
    command_line: Layer
    settings: Layer = field(default_factory=dict)
    grid: dict[str, list[Node]] = field(default_factory=dict)
    variants: list[Layer] = field(default_factory=lambda: [{}])
    overrides: list[Override] = field(default_factory=list)

    def arms(self) -> list[Layer]:
        """Each variant with each algorithm that it runs."""
        return [
            variant | {"algo": algo}
            for variant in self.variants
            for algo in ([variant["algo"]] if "algo" in variant else self.algos)
        ]

    def check_size(self, repeats: int = 1) -> None:
        seeds = sum(part.stop - part.start for part in self.seeds)
        arms = sum(1 if "algo" in variant else len(self.algos) for variant in self.variants)
        count = repeats * seeds * arms * len(self.envs) * math.prod(map(len, self.grid.values()))
        if count > MAX_RUNS:
            amount = f"{count:,}" if count < 10**18 else f"about 1e{math.log10(count):.0f}"
            raise self.source.error(f"This makes {amount} runs, and the most is {MAX_RUNS:,}. Split it up.")

    def runs(self) -> list[Run]:
        """Each run once, at the greatest length asked of it, in order of first appearance."""
        self.check_size()
        longest: dict[str, Run] = {}
        matched: set[int] = set()
        used: set[Node] = set()
        for run in self._expand(matched, used):
            if run.steps > longest.setdefault(run.id, run).steps:
                longest[run.id] = run
        self._check_nothing_idle(matched, used)
        return list(longest.values())

    def _expand(self, matched: set[int], used: set[Node]) -> Iterator[Run]:
        for arm, env, point in itertools.product(
            self.arms(), self.envs, itertools.product(*self.grid.values())
        ):
            algo = arm["algo"].data
            layers = [self.settings, dict(zip(self.grid, point, strict=True)), arm]
            facts = {name: node.data for name, node in _merge(algo, [*layers, self.command_line]).items()}
            facts["env"] = env
            first_seed: dict[tuple[int, ...], Run] = {}  # seeds that match alike share one validation
            for seed in itertools.chain(*self.seeds):
                facts["seed"] = seed
                hits = tuple(i for i, rule in enumerate(self.overrides) if _matches(rule.when, facts))
                if run := first_seed.get(hits):
                    yield Run(algo, env, seed, run.steps, run.settings, run.scalars)
                    continue
                stack = [*layers, *(self.overrides[i].values for i in hits), self.command_line]
                matched.update(hits)
                used.update(node for layer in stack for name, node in layer.items() if applies(name, algo))
                first_seed[hits] = self._run(algo, env, seed, stack)
                yield first_seed[hits]

    def _run(self, algo: str, env: str, seed: int, layers: list[Layer]) -> Run:
        given = _merge(algo, layers)
        values = {name: node.data for name, node in given.items() if not name.startswith(KEYWORD)}
        values["env_kwargs"] = self._keywords(layers)
        del values["algo"]
        steps = values.pop("steps", _default_steps(algo, env))
        try:
            return make_run(algo, env, seed, steps, values)
        except UserError as error:
            raise self._culprit(str(error), given).error(str(error)) from None

    def _keywords(self, layers: list[Layer]) -> dict[str, Any]:
        """A file's layers add up keyword by keyword, so that none drops another's unseen."""
        keywords: dict[str, Any] = {}
        for layer in [self.command_line] if "env_kwargs" in self.command_line else layers:
            if "env_kwargs" in layer:
                keywords |= layer["env_kwargs"].data
            keywords |= {n.removeprefix(KEYWORD): v.data for n, v in layer.items() if n.startswith(KEYWORD)}
        return keywords

    def _culprit(self, message: str, given: Layer) -> Node:
        """The value that a message names first. Only a module that fails to import goes unnamed."""
        mentions = {
            found.start(): node
            for name, node in given.items()
            if (found := re.search(rf"(?<!\w)({re.escape(name)}|{re.escape(repr(name))})(?!\w)", message))
        }
        return mentions[min(mentions)] if mentions else given.get("extensions", self.source)

    def _check_nothing_idle(self, matched: set[int], used: set[Node]) -> None:
        for index, override in enumerate(self.overrides):
            if override.must_match and index not in matched:
                raise override.source.error("This `when` matches no run.")
        layers = [self.settings, {name: axis[0] for name, axis in self.grid.items()}, *self.variants]
        for layer in [*layers, *(self.overrides[i].values for i in sorted(matched)), self.command_line]:
            for name, node in layer.items():
                if node not in used:
                    users = ", ".join(DEFINITIONS[name].algos)
                    raise node.error(f"{name} is a setting of {users} only, so it changes no run here.")


def _default_steps(algo: str, env: str) -> int:
    if env.startswith("Pendulum-"):
        return 200_000 if algo == "ppo" else 50_000
    return 1_000_000


def _matches(when: dict[str, list[Any]], facts: dict[str, Any]) -> bool:
    return all(
        any(facts[name] in seeds for seeds in values) if name == "seed" else facts.get(name, ...) in values
        for name, values in when.items()
    )


def _merge(algo: str, layers: Iterable[Layer]) -> Layer:
    return {name: node for layer in layers for name, node in layer.items() if applies(name, algo)}
