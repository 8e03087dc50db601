"""TD3 (Fujimoto et al., 2018)."""

import torch
from torch import Tensor

from rllib_ext.agents.model import Model
from rllib_ext.agents.off_policy import OffPolicyAgent
from rllib_ext.agents.passes import make_pass
from rllib_ext.agents.terms import Batch


class TD3Agent(OffPolicyAgent):
    NOISES = 1

    def __init__(self, model: Model, eager: bool = False) -> None:
        super().__init__(model, eager)
        self.target_actor = self._target_of(self.actor)
        self.first_critic = make_pass(self.critic.stack, self.settings.batch_size, copies=1)
        self.target_noise = model.per_run("target_noise").unsqueeze(2)
        self.noise_clip = model.per_run("target_noise_clip").unsqueeze(2)

    def _next_value(self, next_observations: Tensor, noise: Tensor) -> Tensor:
        actions = self.target_actor.forward(next_observations)[0][:, 0].tanh()
        smoothing = (self.target_noise * noise).clamp(-self.noise_clip, self.noise_clip)
        return self._least_target_q(next_observations, (actions + smoothing).clamp(-1, 1))

    def _improve_policy(self, batch: Batch, noise: Tensor) -> None:
        """Descends −mean Q₁(s, π(s))."""
        observations = batch["observations"]
        outputs, actor_tape = self.actor.network.forward(observations)
        actions = outputs[:, 0].tanh()
        q, critic_tape = self.first_critic.forward(torch.cat([observations, actions], 2))
        self.logged["actor_loss"].copy_(-q.mean((1, 2, 3)))
        by_q = torch.full_like(q, -1 / q.shape[2])
        by_action = self.first_critic.input_gradient(critic_tape, by_q, observations.shape[2])
        by_output = by_action * (1 - actions.square())
        self.actor.network.backward(actor_tape, by_output.unsqueeze(1))
        self._add_terms(self.actor, batch)
        self.actor.adam.step()
