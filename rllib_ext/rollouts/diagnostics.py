"""The measures taken at each evaluation. The built-in ones are metric hooks, as users' own are."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from rllib_ext.agents.model import Arrays
from rllib_ext.agents.networks import stored_networks, weight_matrices
from rllib_ext.envs import Spaces
from rllib_ext.errors import UserError
from rllib_ext.extend import Metric, hooks, metric
from rllib_ext.methods.spectral import spectrum
from rllib_ext.methods.value_bias import biases, horizon
from rllib_ext.rollouts.evaluator import BiasRollout
from rllib_ext.settings import Run


@dataclass
class RunView:
    """What a metric sees: a copy of one run, on the CPU. Nothing done to it reaches training."""

    run: Run
    step: int
    spaces: Spaces
    weights: Arrays
    bias_rollouts: list[BiasRollout]
    latest_batch: Callable[[], dict[str, torch.Tensor]]

    @cached_property
    def actor(self) -> nn.Module:
        return stored_networks(self.run, self.spaces, "actor", self.weights)[0]

    @cached_property
    def critics(self) -> list[nn.Module]:
        return stored_networks(self.run, self.spaces, "critic", self.weights)

    @cached_property
    def batch(self) -> dict[str, torch.Tensor]:
        """The latest `batch_size` transitions, as the networks take them."""
        return self.latest_batch()

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.run.values)


def sample_deviation(values: Iterable[float]) -> float | None:
    array = np.fromiter(values, float)
    return float(array.std(ddof=1)) if len(array) > 1 else None


@metric
def critic_rank(view: RunView) -> dict[str, Any]:
    spectra = [spectrum(weight) for critic in view.critics for weight in weight_matrices(critic)]
    entropy, effective_rank, stable_rank = (
        [float(value) for value in part] for part in zip(*spectra, strict=True)
    )
    return {
        "critic_rank_entropy": float(np.mean(entropy)),
        "critic_layer_entropy": entropy,
        "critic_effective_rank": effective_rank,
        "critic_stable_rank": stable_rank,
    }


@metric
def value_bias(view: RunView) -> dict[str, Any]:
    if not view.bias_rollouts:
        return {"bias_note": "bias_rollouts is 0"}
    gamma, trajectories = view.run.settings.gamma, [rollout.trajectory for rollout in view.bias_rollouts]
    by_critic = biases(trajectories, gamma, view.bias_rollouts[0].time_limit)
    if by_critic.size == 0:
        shortest = min(len(t.rewards) for t in trajectories if not t.terminated)
        cause = (
            "bias_max_steps"
            if shortest == view.run.settings.bias_max_steps
            else "the environment's own limit"
        )
        return {
            "bias_note": f"γ = {gamma} needs {horizon(gamma)} steps, and {cause} cut a rollout at {shortest}"
        }
    least = by_critic.min(0)
    return {
        "value_bias": float(least.mean()),
        "value_bias_first_twin": float(by_critic[0].mean()) if len(by_critic) > 1 else None,
        "bias_volatility": sample_deviation(least),
    }


_BUILT_IN = (critic_rank, value_bias)


def measure(view: RunView) -> dict[str, Any]:
    """Every metric of one run, by column. A built-in one fills several."""
    users = [hook for hook in hooks(view.run.settings.extensions) if isinstance(hook, Metric)]
    row: dict[str, Any] = {}
    for hook in (*_BUILT_IN, *users):
        try:
            value = hook.function(view)
            row |= value if hook in _BUILT_IN else {hook.column: None if value is None else float(value)}
        except Exception as error:
            raise UserError(f"The metric {hook.column} failed: {type(error).__name__}: {error}") from error
    return row
