"""What the algorithm knows about one run beyond its tensors."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.stats import trim_mean

from rllib_ext.rollouts.diagnostics import sample_deviation
from rllib_ext.rollouts.guard import Stop
from rllib_ext.settings import CAUSAL, Run

_RECENT_EPISODES = 25
SCORE_FLOOR = -1e9


def pack_score(values: Iterable[float | None], floor: float = SCORE_FLOOR) -> float:
    """The interquartile mean over runs. One without a value, as a diverged one is, scores the floor."""
    return float(trim_mean([floor if value is None else value for value in values], 0.25))


def mean_or_none(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


@dataclass
class Progress:
    recent_returns: list[float] = field(default_factory=list)
    wall_s: float = 0.0
    resets: int = 0
    reset_step: int | None = None
    reset_eta: float | None = None
    was_reset: bool = False
    """By an η above 0."""
    causal_fit_failures: int = 0
    causal_fit_error: str | None = None
    was_weighted: bool = False
    unrepeatable: bool = False
    latest: dict[str, Any] = field(default_factory=dict)
    """The latest evaluation's row."""
    stop: Stop | None = None

    def add_return(self, episode_return: float) -> None:
        self.recent_returns = [*self.recent_returns[1 - _RECENT_EPISODES :], episode_return]

    def columns(self, run: Run) -> dict[str, Any]:
        return {
            "wall_s": self.wall_s,
            "train_return": mean_or_none(self.recent_returns),
            "return_volatility": sample_deviation(self.recent_returns),
            "resets": self.resets,
            "reset_step": self.reset_step,
            "reset_eta": self.reset_eta,
            "causal_fit_failures": self.causal_fit_failures if run.algo in CAUSAL else None,
        }

    def notes(self, run: Run) -> list[str]:
        """What a reader of this run's numbers should know."""
        plain = f"so in that respect it was plain {'SAC' if run.algo in CAUSAL else run.algo.upper()}."
        notes = []
        if run.algo in CAUSAL and not self.was_weighted:
            notes.append(f"Its causal weights stayed uniform, {plain}")
        if run.settings.reset_interval and not self.resets:
            notes.append(f"It ended before its first reset, {plain}")
        if self.resets and not self.was_reset:
            notes.append(
                "Every reset had η = 0, so they restarted the optimisers and left the weights alone."
            )
        if self.causal_fit_failures:
            notes.append(
                f"{self.causal_fit_failures} causal fit(s) failed, the last with: {self.causal_fit_error}"
            )
        if self.unrepeatable:
            notes.append(
                "The environment is not deterministic, so an episode in progress was begun anew on resuming."
            )
        return notes
