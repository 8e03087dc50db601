"""What acting and evaluation need of a pack: networks, normalisers, temperature and causal weights."""

import numpy as np
import torch
from torch import Tensor

from rllib_ext.agents.networks import Role, copies, fresh_network
from rllib_ext.agents.stack import Stack
from rllib_ext.envs import Spaces
from rllib_ext.settings import SOFT, Run

Arrays = dict[str, np.ndarray]
"""Named arrays, with the run as their first axis or else for one run."""

OBSERVATION_CLIP = 10.0


class Model:
    def __init__(self, runs: list[Run], spaces: Spaces, device: torch.device) -> None:
        self.runs, self.spaces, self.device = runs, spaces, device
        self.actor, self.critic = self.fresh("actor"), self.fresh("critic")
        self.extras: dict[str, Tensor] = {}
        if runs[0].algo in SOFT:
            self.extras["alpha"] = self.per_run("initial_alpha").view(-1)
            self.extras["causal_weights"] = torch.ones(len(runs), spaces.action_size, device=device)
        if runs[0].algo == "ppo":
            self.extras["reward_scale"] = torch.ones(len(runs), device=device)
            if runs[0].settings.normalize_observations:
                self.extras["observation_mean"] = torch.zeros(
                    len(runs), spaces.observation_size, device=device
                )
                self.extras["observation_std"] = torch.ones(len(runs), spaces.observation_size, device=device)

    def fresh(self, role: Role, step: int = 0) -> Stack:
        networks = [
            [fresh_network(run, self.spaces, role, copy, step) for copy in range(copies(run, role))]
            for run in self.runs
        ]
        return Stack(networks, self.device)

    def per_run(self, setting: str) -> Tensor:
        """[R, 1], to broadcast over a batch."""
        return torch.tensor([[float(run.values[setting])] for run in self.runs], device=self.device)

    def network_inputs(self, observations: Tensor, run: int | slice = slice(None)) -> Tensor:
        """Observations [R, B, size], or one run's [B, size], standardised if this model does that."""
        if "observation_mean" not in self.extras:
            return observations
        mean, std = (self.extras[f"observation_{part}"][run].unsqueeze(-2) for part in ("mean", "std"))
        return standardise(observations, mean, std)

    def tensors(self, with_critic: bool = True) -> dict[str, Tensor]:
        critic = self.critic.named(self.critic.values, "critic.") if with_critic else {}
        return self.actor.named(self.actor.values, "actor.") | critic | self.extras


def to_arrays(tensors: dict[str, Tensor]) -> Arrays:
    """A copy on the host, which later updates leave alone."""
    return {name: tensor.to("cpu", copy=True).contiguous().numpy() for name, tensor in tensors.items()}


def of_runs(arrays: Arrays, runs: int | slice | list[int]) -> Arrays:
    return {name: array[runs, ...] for name, array in arrays.items()}


def standardise(observations: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return ((observations - mean) / std).clamp(-OBSERVATION_CLIP, OBSERVATION_CLIP)
