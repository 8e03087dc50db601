"""Monte Carlo value bias: Bias(s) = estimate(s) − V_MC(s). Positive is overestimation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rllib_ext.methods.running import discounted_sums

_NEGLIGIBLE = 0.01


class Trajectory(NamedTuple):
    """A rollout of n steps under the policy that the critics estimate. It has n + 1 states."""

    rewards: np.ndarray
    """[n]."""
    estimates: np.ndarray
    """[critics, n + 1], in reward units, at the action taken."""
    bonuses: np.ndarray
    """[n + 1]: −α log π_w of that action, or zeros."""
    terminated: bool


def horizon(gamma: float) -> float:
    """The least h with γ^h < 0.01."""
    if gamma in (0, 1):
        return math.inf if gamma else 1
    return math.floor(math.log(_NEGLIGIBLE) / math.log(gamma)) + 1


def monte_carlo_returns(trajectory: Trajectory, gamma: float) -> np.ndarray:
    """[n]. Bonuses count from the second step on, and a cut rollout ends on the critics' least estimate."""
    rewards, estimates, bonuses, terminated = trajectory
    terms = rewards + gamma * bonuses[1:].astype(np.float64)
    if terminated:
        terms[-1] = rewards[-1]
    beyond = 0.0 if terminated else float(estimates[:, -1].min())
    return discounted_sums(terms[::-1], np.full(len(terms), gamma), beyond)[::-1]


def biases(trajectories: Sequence[Trajectory], gamma: float, time_limit: int) -> np.ndarray:
    """[critics, states], for the states before `time_limit` that have a whole horizon after them.

    States are chosen by time index alone, with one bound for all rollouts: keeping more of those that
    terminated would select on the outcome.
    """
    bounds = [len(t.rewards) - horizon(gamma) + 1 for t in trajectories if not t.terminated]
    count = int(max(0, min([time_limit, *bounds])))
    parts = [(t.estimates[:, :-1] - monte_carlo_returns(t, gamma))[:, :count] for t in trajectories]
    return np.concatenate(parts, axis=1)
