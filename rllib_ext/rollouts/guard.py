"""Calls into an environment, turning whatever goes wrong there into the end of that run alone."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from rllib_ext.envs.watchdog import Hang, Watchdog


class Stop(NamedTuple):
    """Why a run cannot go on."""

    step: int
    status: Literal["diverged", "failed"]
    reason: str


class EnvironmentFault(Exception):
    """Its message completes a sentence that starts with the environment's name."""

    def stop(self, env: str, step: int, during: str = "") -> Stop:
        return Stop(step, "failed", f"At step {step}{during}, {env} {self}")


def diverged(step: int, what: str = "an action") -> Stop:
    return Stop(step, "diverged", f"At step {step}, {what} became non-finite")


NOT_FINITE = "returned a NaN or infinite observation or reward for a finite action"


def guarded(watchdog: Watchdog, function: Callable[..., Any], *arguments: Any) -> Any:
    watchdog.calls += 1
    try:
        return function(*arguments)
    except Hang as hang:
        raise EnvironmentFault(str(hang)) from None
    except Exception as error:
        raise EnvironmentFault(f"raised {type(error).__name__}: {error}") from error
    finally:
        watchdog.calls += 1


def broken_rows(array: np.ndarray) -> list[int]:
    """The rows that hold a NaN or an infinity. Quick when there are none."""
    if math.isfinite(np.add.reduce(array, None)):
        return []
    return np.flatnonzero(~np.isfinite(array).all(1)).tolist()
