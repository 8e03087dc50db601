"""SAC with causality-aware entropy (Ji et al., 2024). With all causal weights at 1 it is SAC exactly."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rllib_ext.agents.adam import Adam
from rllib_ext.agents.model import Model
from rllib_ext.agents.off_policy import OffPolicyAgent
from rllib_ext.agents.terms import Batch

LOG_STD_MIN, LOG_STD_MAX = -20.0, 2.0
_LOG_DENSITY_CONSTANT = 0.5 * math.log(2 * math.pi) + 2 * math.log(2)


class Sample(NamedTuple):
    actions: Tensor
    offsets: Tensor
    """σ ε, before the tanh."""
    log_prob: Tensor
    """log π_w = Σ_i w_i log π(a_i | s)."""


def squashed_sample(outputs: Tensor, noise: Tensor, weights: Tensor) -> Sample:
    """a = tanh(μ + σ ε), from the actor's outputs [..., 2A], noise [..., A] and causal weights [..., A]."""
    mean, log_std = outputs.chunk(2, -1)
    log_std = log_std.clamp(LOG_STD_MIN, LOG_STD_MAX)
    offsets = log_std.exp() * noise
    raw = mean + offsets
    # log(1 − tanh² u) = 2 (log 2 − u − softplus(−2u)), which stays finite where the tanh saturates.
    log_probs = (
        2 * (raw + functional.softplus(-2 * raw)) - 0.5 * noise.square() - log_std - _LOG_DENSITY_CONSTANT
    )
    return Sample(raw.tanh(), offsets, (weights * log_probs).sum(-1))


class SACAgent(OffPolicyAgent):
    NOISES = 2
    LOGGED = (*OffPolicyAgent.LOGGED, "policy_entropy")

    def __init__(self, model: Model, eager: bool = False) -> None:
        super().__init__(model, eager)
        self.alpha, self.weights = model.extras["alpha"], model.extras["causal_weights"]
        # Adam learns log(α / initial α), which takes the same steps as log α and lets α start, and stay, at 0.
        self._initial_alpha = model.per_run("initial_alpha").view(-1)
        log_ratio = torch.zeros(len(self.runs), 1, 1, device=self.device)
        rates = [run.settings.alpha_lr if run.settings.initial_alpha else 0.0 for run in self.runs]
        self.temperature = Adam(log_ratio, torch.zeros_like(log_ratio), rates)
        self.optimisers.append(self.temperature)

    def _next_value(self, next_observations: Tensor, noise: Tensor) -> Tensor:
        outputs = self.actor.network.forward(next_observations)[0][:, 0]
        sample = squashed_sample(outputs, noise, self.weights[:, None])
        return self._least_target_q(next_observations, sample.actions) - self.alpha[:, None] * sample.log_prob

    def _improve_policy(self, batch: Batch, noise: Tensor) -> None:
        """Descends mean(α log π_w(a|s) − min_j Q_j(s, a)), and then the temperature's loss."""
        observations, rows = batch["observations"], noise.shape[1]
        outputs, actor_tape = self.actor.network.forward(observations)
        actions, offsets, log_prob = squashed_sample(outputs[:, 0], noise, self.weights[:, None])
        twins, critic_tape = self.critic.network.forward(torch.cat([observations, actions], 2))
        first, second = twins.unbind(1)
        entropy = -log_prob.mean(1)
        self.logged["policy_entropy"].copy_(entropy)
        self.logged["actor_loss"].copy_(-self.alpha * entropy - torch.minimum(first, second).mean((1, 2)))

        first_is_least = first <= second
        by_q = torch.stack([first_is_least, ~first_is_least], 1) * (-1 / rows)
        by_action = self.critic.network.input_gradient(critic_tape, by_q, observations.shape[2])
        by_log_prob = (self.alpha[:, None] * self.weights / rows)[:, None]
        by_mean = by_action * (1 - actions.square()) + 2 * by_log_prob * actions  # ∂ log π / ∂u = 2 tanh u
        log_std = outputs[:, 0, :, actions.shape[2] :]
        by_log_std = (by_mean * offsets - by_log_prob) * ((log_std >= LOG_STD_MIN) & (log_std <= LOG_STD_MAX))
        self.actor.network.backward(actor_tape, torch.cat([by_mean, by_log_std], 2).unsqueeze(1))
        self._add_terms(self.actor, batch)
        self.actor.adam.step()

        # −log α · (log π_w + target entropy), with a target of −dim(A)
        self.temperature.gradient.copy_((entropy + actions.shape[2]).view(-1, 1, 1))
        self.temperature.step()
        self.alpha.copy_(self._initial_alpha * self.temperature.values.view(-1).exp())

    def tensors(self) -> dict[str, Tensor]:
        parts = ("values", "mean", "square", "steps")
        return super().tensors() | {f"temperature_{part}": getattr(self.temperature, part) for part in parts}
