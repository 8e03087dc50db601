"""Hooks for users' own loss terms and metrics, written for one run in ordinary PyTorch.

A module named in the `extensions` setting contributes every hook at its top level.
"""

import importlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from rllib_ext.errors import UserError


@dataclass(frozen=True)
class LossTerm:
    """A term of one network's loss. Its scalars, listed with their defaults, are settings."""

    role: Literal["actor", "critic"]
    function: Callable[..., Any]
    scalars: Mapping[str, float] = field(default_factory=dict)
    stacked: bool = False
    """If set, `function` is a class that adds the gradient for a whole pack: see `SpectralPenalty`."""

    @property
    def column(self) -> str:
        return self.function.__name__


@dataclass(frozen=True)
class Metric:
    """A measure of one run, taken at every evaluation."""

    function: Callable[..., Any]

    @property
    def column(self) -> str:
        return self.function.__name__


def critic_loss(**scalars: float) -> Callable[[Callable[..., Any]], LossTerm]:
    """Adds `function(critic, batch, **scalars)` to the loss of each critic."""
    return lambda function: LossTerm("critic", function, scalars)


def actor_loss(**scalars: float) -> Callable[[Callable[..., Any]], LossTerm]:
    """Adds `function(actor, batch, **scalars)` to the actor's loss."""
    return lambda function: LossTerm("actor", function, scalars)


def metric(function: Callable[..., Any]) -> Metric:
    """Logs `function(run)`, a number, in a column that has the function's name."""
    return Metric(function)


def import_user_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise UserError(f"Cannot import module {name!r}: {type(error).__name__}: {error}") from error


@cache
def _hooks_of(module: str) -> tuple[LossTerm | Metric, ...]:
    values = vars(import_user_module(module)).values()
    found = tuple(value for value in values if isinstance(value, LossTerm | Metric))
    if not found:
        raise UserError(f"Module {module!r} is in `extensions` but defines no loss term or metric.")
    return found


def hooks(modules: Iterable[str]) -> list[LossTerm | Metric]:
    """The hooks of these modules, each once, in order of definition."""
    return list({id(hook): hook for module in modules for hook in _hooks_of(module)}.values())


def scalar_defaults(modules: Iterable[str]) -> dict[str, float]:
    terms = [hook for hook in hooks(modules) if isinstance(hook, LossTerm)]
    return {name: float(default) for term in terms for name, default in term.scalars.items()}
