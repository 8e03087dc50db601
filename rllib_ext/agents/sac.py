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
_aten = torch.ops.aten


class Sample(NamedTuple):
    actions: Tensor
    offsets: Tensor
    """σ ε, before the tanh."""
    surprise: Tensor
    """−log π_w = −Σ_i w_i log π(a_i | s), whose mean is the causal entropy."""


def squashed_sample(mean: Tensor, log_std: Tensor, noise: Tensor, weights: Tensor) -> Sample:
    """a = tanh(μ + σ ε), from the halves of the actor's outputs, noise and causal weights, all [..., A]."""
    log_std = log_std.clamp(LOG_STD_MIN, LOG_STD_MAX)
    offsets = log_std.exp().mul_(noise)
    raw = mean + offsets
    # log(1 − tanh² u) = 2 (log 2 − u + log sigmoid 2u), which stays finite where the tanh saturates.
    # Softplus would do, but rounds the end of a tensor differently, and so the last run of a pack.
    surprises = log_std.addcmul_(noise, noise, value=0.5).sub_(
        raw - functional.logsigmoid(raw + raw), alpha=2
    )
    return Sample(raw.tanh_(), offsets, surprises.add_(_LOG_DENSITY_CONSTANT).mul_(weights).sum(-1))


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
        mean, log_std = self.actor.network.forward(next_observations)[0].squeeze(1).chunk(2, 2)
        actions, _, surprise = squashed_sample(mean, log_std, noise, self.weights.unsqueeze(1))
        return self._least_target_q(next_observations, actions).addcmul_(self.alpha.unsqueeze(1), surprise)

    def _improve_policy(self, batch: Batch, noise: Tensor) -> None:
        """Descends mean(α log π_w(a|s) − min_j Q_j(s, a)), and then the temperature's loss."""
        observations, weights = batch["observations"], self.weights.unsqueeze(1)
        outputs, actor_tape = self.actor.network.forward(observations)
        mean, log_std = outputs.squeeze(1).chunk(2, 2)
        actions, offsets, surprise = squashed_sample(mean, log_std, noise, weights)
        twins, critic_tape = self.critic.network.forward(torch.cat([observations, actions], 2))
        least, twin = twins.min(1, keepdim=True)
        entropy = surprise.mean(1)
        self.logged["policy_entropy"].copy_(entropy)
        self.logged["actor_loss"].copy_(least.mean((1, 2, 3)).addcmul_(self.alpha, entropy).neg_())

        # The gradients are of one row's α H + Q, until the last line makes them the mean loss's.
        by_q = torch.zeros_like(twins).scatter_(1, twin, 1.0)
        by_action = self.critic.network.input_gradient(critic_tape, by_q, observations.shape[2])
        bonus = self.alpha.view(-1, 1, 1) * weights
        by_mean = _aten.tanh_backward.default(by_action, actions)
        by_mean.addcmul_(bonus, actions, value=-2)  # ∂ log π / ∂u = 2 tanh u
        by_log_std = torch.addcmul(bonus, by_mean, offsets)
        by_log_std = _aten.hardtanh_backward.default(by_log_std, log_std, LOG_STD_MIN, LOG_STD_MAX)
        by_output = torch.cat([by_mean, by_log_std], 2).mul_(-1 / noise.shape[1])
        self.actor.network.backward(actor_tape, by_output.unsqueeze(1))
        self._add_terms(self.actor, batch)
        self.actor.adam.step()

        # −log α · (log π_w + target entropy), with a target of −dim(A)
        self.temperature.gradient.copy_(entropy.add_(noise.shape[2]).view(-1, 1, 1))
        self.temperature.step()
        self.alpha.copy_(self.temperature.values.view(-1).exp().mul_(self._initial_alpha))

    def tensors(self) -> dict[str, Tensor]:
        parts = ("values", "mean", "square", "steps")
        return super().tensors() | {f"temperature_{part}": getattr(self.temperature, part) for part in parts}
