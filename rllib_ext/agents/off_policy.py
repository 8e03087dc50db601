"""What SAC and TD3 share: when to update, what to sample, and the twin critics' regression."""

import math
from abc import abstractmethod
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from rllib_ext.agents.agent import Agent, Trained
from rllib_ext.agents.arithmetic import update_arithmetic
from rllib_ext.agents.model import Model
from rllib_ext.agents.passes import Pass, make_pass
from rllib_ext.agents.replay import Transitions, gather
from rllib_ext.agents.streams import Purpose, stream_seed
from rllib_ext.agents.terms import Batch

_BLOCK = 50
"""Updates whose random numbers are drawn at once, outside the CUDA graph."""


class OffPolicyAgent(Agent):
    NOISES: ClassVar[int]
    """Gaussian draws that an update needs for each action of its batch."""

    def __init__(self, model: Model, eager: bool = False) -> None:
        super().__init__(model, eager)
        self.tau = model.per_run("tau").unsqueeze(2)
        self.target_critic = self._target_of(self.critic)
        shape = (len(self.runs), _BLOCK, self.settings.batch_size)
        self._draws = torch.empty(shape, dtype=torch.int64, device=self.device)
        self._noise = torch.empty(
            *shape[:2], self.NOISES, shape[2], self.spaces.action_size, device=self.device
        )
        self._block = -1
        self._updates = {flag: self._fast(partial(self.update, with_actor=flag)) for flag in (False, True)}

    def _target_of(self, trained: Trained) -> Pass:
        trained.target = self.model.fresh(trained.role)
        trained.target.values.copy_(trained.stack.values)
        return make_pass(trained.target, self.settings.batch_size)

    def updates_at(self, step: int) -> int:
        if step <= self.period:  # nothing to sample yet: these updates are made up afterwards
            return 0
        return math.floor(max(0, step - self.settings.random_steps) * self.settings.updates_per_step + 1e-6)

    def train(self, steps: int) -> None:
        # Updates see whole periods only: the one being sampled joins the replay when it is complete.
        end = self.step - self.step % self.period
        size = min(end, self.settings.replay_size)
        positions = None
        with update_arithmetic():
            for update in range(self.updates_at(self.step), self.updates_at(self.step + steps)):
                block, index = divmod(update, _BLOCK)
                if positions is None or index == 0:
                    self._draw(block)
                    positions = (self._draws % size + (end - size)) % self.replay.capacity
                with_actor = (update + 1) % self.settings.actor_delay == 0
                self._updates[with_actor](positions[:, index], self._noise[:, index])

    def _draw(self, block: int) -> None:
        if block != self._block:
            generator = torch.Generator(self.device)
            for run, draws, noise in zip(self.runs, self._draws, self._noise, strict=True):
                generator.manual_seed(stream_seed(run.seed, Purpose.UPDATE, block))
                draws.random_(generator=generator)
                noise.normal_(generator=generator)
            self._block = block

    def update(self, positions: Tensor, noise: Tensor, with_actor: bool) -> None:
        """One update on the replay's rows at positions [R, B], with noise [R, NOISES, B, actions]."""
        rows = gather(self.replay.rows, positions)
        sampled = Transitions.of(rows, self.spaces)
        noises = noise.unbind(1)
        later = self._next_value(sampled.next_observations, noises[0])
        later.addcmul_(later, sampled.terminated, value=-1)
        batch = {
            "observations": sampled.observations,
            "actions": sampled.actions,
            "rewards": sampled.rewards,
            "terminated": sampled.terminated,
            "next_observations": sampled.next_observations,
            "targets": torch.addcmul(sampled.rewards, self.gamma, later),
        }
        self._regress(rows[..., : self.spaces.observation_size + self.spaces.action_size], batch)
        self.critic.adam.step()
        if with_actor:
            self._follow(self.critic)  # now, while its weights are in the cache
            self._improve_policy(batch, noises[-1])
            self._follow(self.actor)

    def _follow(self, trained: Trained) -> None:
        if trained.target:
            trained.target.values.lerp_(trained.stack.values, self.tau)

    def _least_target_q(self, observations: Tensor, actions: Tensor) -> Tensor:
        twins = self.target_critic.forward(torch.cat([observations, actions], 2))[0]
        return twins.amin((1, 3))

    @abstractmethod
    def _next_value(self, next_observations: Tensor, noise: Tensor) -> Tensor:
        """[R, B]: what the critics' target bootstraps from."""

    @abstractmethod
    def _improve_policy(self, batch: Batch, noise: Tensor) -> None: ...
