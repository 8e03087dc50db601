"""The Ray actor that fits causal weights while training goes on. It loads neither RLlib nor torch."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import ray
from ray.exceptions import RayActorError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from threadpoolctl import threadpool_limits

from rllib_ext.methods.causal import causal_effects, causal_weights

_ATTEMPTS = 3


class Window(NamedTuple):
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    ordering: Any
    weighting: Any


class Fit(NamedTuple):
    weights: np.ndarray | None
    error: str | None
    seconds: float


class CausalActor:
    """Keeps no state: each request carries its windows."""

    def __init__(self, label: str) -> None:
        self.label = label

    def __repr__(self) -> str:
        return f"{self.label} causal actor"

    def fit(self, windows: list[Window]) -> list[Fit]:
        with threadpool_limits(1):
            return [self._fit(window) for window in windows]

    def _fit(self, window: Window) -> Fit:
        start = time.perf_counter()
        try:
            effects = causal_effects(window.observations, window.actions, window.rewards, window.ordering)
            return Fit(
                causal_weights(effects, window.actions, window.weighting), None, time.perf_counter() - start
            )
        except Exception as error:
            return Fit(None, f"{type(error).__name__}: {error}", time.perf_counter() - start)


class CausalClient:
    """Asks the actor, and replaces it when it dies."""

    def __init__(self, label: str, in_process: bool) -> None:
        self.label = label
        self.actor = None if in_process else self._start()

    def _start(self) -> Any:
        # It reserves no core and sits in the Learner's bundle, so n cores still hold n packs.
        group = ray.util.get_current_placement_group()
        strategy = PlacementGroupSchedulingStrategy(group, 0) if group else "DEFAULT"
        return ray.remote(CausalActor).options(num_cpus=0, scheduling_strategy=strategy).remote(self.label)

    def request(self, windows: list[Window]) -> Callable[[], list[Fit]]:
        """Returns the function that waits for the fits."""
        if self.actor is None:
            return lambda: CausalActor(self.label).fit(windows)
        first = (self.actor, self.actor.fit.remote(windows))

        def wait() -> list[Fit]:
            asked, answer = first
            for _ in range(_ATTEMPTS):
                try:
                    return ray.get(answer)
                except RayActorError:
                    if asked is self.actor:
                        self.actor = self._start()
                    asked, answer = self.actor, self.actor.fit.remote(windows)  # type: ignore[union-attr]
            return [Fit(None, f"the causal actor died {_ATTEMPTS} times", 0.0)] * len(windows)

        return wait

    def close(self) -> None:
        if self.actor is not None and ray.is_initialized():
            ray.kill(self.actor)
