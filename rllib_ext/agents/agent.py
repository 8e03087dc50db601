"""What SAC, TD3 and PPO share: optimisers, added loss terms, dormancy, resets, and state.

Training is a function of the step alone. It can be cut at any step, to evaluate, checkpoint or stop, and go on
to the same numbers.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from rllib_ext.agents.adam import Adam
from rllib_ext.agents.graph import Captured
from rllib_ext.agents.model import Arrays, Model, to_arrays
from rllib_ext.agents.networks import Role
from rllib_ext.agents.passes import make_pass
from rllib_ext.agents.replay import Replay, Transitions, period_steps, ring_rows, row_width
from rllib_ext.agents.stack import Stack
from rllib_ext.agents.terms import Batch, pack_terms
from rllib_ext.methods.dormancy import dormancy, reset_strength, soft_reset_


class Trained:
    """One role's networks, with all that trains them."""

    def __init__(self, model: Model, role: Role, eps: float) -> None:
        self.role, runs = role, model.runs
        self.stack: Stack = getattr(model, role)
        self.network = make_pass(self.stack, runs[0].settings.batch_size)
        self.terms = pack_terms(runs, role, self.stack)
        rates = [run.values[f"{role}_lr"] for run in runs]
        decays = [run.settings.critic_weight_decay for run in runs] if role == "critic" else None
        self.adam = Adam(self.stack.values, self.stack.gradient, rates, decays, eps)
        self.target: Stack | None = None
        """A reset moves it toward the same fresh draw."""

    def tensors(self) -> dict[str, Tensor]:
        flats = {"mean": self.adam.mean, "square": self.adam.square, "gradient": self.stack.gradient}
        if self.target:
            flats["target"] = self.target.values
        state = {f"{self.role}_steps": self.adam.steps}
        for kind, flat in flats.items():
            state |= self.stack.named(flat, f"{self.role}_{kind}.")
        return state


class Agent(ABC):
    ADAM_EPS: ClassVar[float] = 1e-8
    LOGGED: ClassVar[tuple[str, ...]] = ("critic_loss", "actor_loss")

    def __init__(self, model: Model, eager: bool = False) -> None:
        self.model, self.runs, self.spaces, self.device = model, model.runs, model.spaces, model.device
        first = self.runs[0]
        self.settings, self.period, self.eager = first.settings, period_steps(first), eager
        self.step = 0
        self.actor, self.critic = (
            Trained(model, "actor", self.ADAM_EPS),
            Trained(model, "critic", self.ADAM_EPS),
        )
        self.optimisers = [self.actor.adam, self.critic.adam]
        self.replay = Replay(
            len(self.runs), ring_rows(first, first.last_step), row_width(self.spaces), self.device
        )
        self.gamma = model.per_run("gamma")
        names = [*self.LOGGED, *self.critic.terms, *self.actor.terms]
        self.logged = {name: torch.full((len(self.runs),), math.nan, device=self.device) for name in names}
        self._acting = to_arrays(model.tensors(with_critic=False))

    @abstractmethod
    def updates_at(self, step: int) -> int:
        """How many critic updates have been made when `step` transitions have been absorbed."""

    @abstractmethod
    def train(self, steps: int) -> None:
        """The updates that overlap the sampling of the next `steps` transitions, which stay within a period."""

    def absorb(self, rows: np.ndarray) -> None:
        """Takes those transitions, [R, steps, width]."""
        self.replay.write(self.step, rows)
        self.step += rows.shape[1]

    def acting_weights(self) -> Arrays:
        """The actor as it stood when this period began. Ask before `train`."""
        if self.step % self.period == 0:
            self._acting = to_arrays(self.model.tensors(with_critic=False))
        return self._acting

    def evaluated_weights(self) -> Arrays:
        return to_arrays(self.model.tensors())

    def _fast(self, update: Callable[..., None]) -> Callable[..., None]:
        if self.device.type == "cuda" and not self.eager:
            return Captured(update, lambda: self.tensors().values())
        return update

    def _add_terms(self, trained: Trained, batch: Batch) -> None:
        for column, term in trained.terms.items():
            self.logged[column].copy_(term(batch))

    def _regress(self, inputs: Tensor, batch: Batch) -> None:
        """The gradient of the critics' squared error against `batch["targets"]`, and of the added terms."""
        estimates, tape = self.critic.network.forward(inputs)
        runs, _, rows, _ = estimates.shape
        error = estimates - batch["targets"].view(runs, 1, rows, 1)
        self.logged["critic_loss"].copy_(error.square().sum((1, 2, 3)).div_(rows))
        self.critic.network.backward(tape, error.mul_(2 / rows))
        self._add_terms(self.critic, batch)

    def latest_batch(self, run: int) -> Batch:
        """A copy of one run's latest transitions, on the CPU and as its networks take them."""
        first = max(self.replay.oldest(self.step), self.step - self.settings.batch_size)
        batch = Transitions.of(self.replay.read(first, self.step, run), self.spaces)._asdict()
        for name in ("observations", "next_observations"):
            batch[name] = self.model.network_inputs(batch[name], run)
        return {name: tensor.cpu() for name, tensor in batch.items()}

    def is_finite(self) -> list[bool]:
        return torch.stack([adam.is_finite() for adam in self.optimisers]).all(0).tolist()

    def dormancy(self, trained: Trained) -> Tensor:
        """By run, from the latest update's gradient; NaN before the first."""
        gradients = trained.stack.matrices(trained.stack.gradient)
        share = dormancy(gradients, self.model.per_run("dormancy_threshold")).mean(1)
        return share.where(~self.logged[f"{trained.role}_loss"].isnan(), math.nan)

    @property
    def reset_stride(self) -> int:
        """Resets can fall only at multiples of this."""
        return self.settings.envs_per_run

    def soft_reset(self) -> list[float]:
        """Moves actor and critics toward a fresh draw, by the actor's dormancy. Returns each run's η."""
        bounds = (self.model.per_run(name).view(-1) for name in ("reset_eta_min", "reset_eta_max"))
        eta = reset_strength(self.dormancy(self.actor).nan_to_num(0.0).float(), *bounds)
        for trained in (self.actor, self.critic):
            fresh = self.model.fresh(trained.role, self.step)
            for stack in filter(None, (trained.stack, trained.target)):
                soft_reset_(stack.values, fresh.values, eta.view(-1, 1, 1))
            trained.adam.restart()
        return eta.tolist()

    def tensors(self) -> dict[str, Tensor]:
        """Views of all that training changes, the replay apart. The first axis is the run."""
        logged = {f"logged.{name}": tensor for name, tensor in self.logged.items()}
        acting = {f"acting.{name}": torch.from_numpy(array) for name, array in self._acting.items()}
        return self.model.tensors() | self.actor.tensors() | self.critic.tensors() | logged | acting

    def load(self, run: int | slice, arrays: Arrays) -> None:
        """In place, so that a captured graph stays valid."""
        for name, tensor in self.tensors().items():
            # A run without the penalty logs it only while it shares a pack with one that has it.
            if name in arrays or name != "logged.spectral_penalty":
                tensor[run] = torch.tensor(arrays[name])
