"""Terms added to a network's loss: the spectral penalty, and users' own, through the same hook."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rllib_ext.agents.stack import Stack
from rllib_ext.errors import UserError
from rllib_ext.extend import LossTerm, hooks
from rllib_ext.methods.spectral import entropy_and_gradient
from rllib_ext.methods.spectral_products import entropy_and_gradient_by_products
from rllib_ext.settings import Run

Batch = dict[str, Tensor]
PackTerm = Callable[[Batch], Tensor]
"""Adds its gradient to the stack's, and returns its value for each run."""


_THIN = 64


def by_products(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The GPU's route. A thin matrix has a nearly flat spectrum, whose small gradient TF32 would blur."""
    if min(weight.shape[-2:]) > _THIN:
        return entropy_and_gradient_by_products(weight)
    entropy, gradient = entropy_and_gradient_by_products(weight.double())
    return entropy.float(), gradient.float()


class SpectralPenalty:
    """`critic_entropy_coef` · Σ H(W), with a fresh gradient at every update."""

    def __init__(self, stack: Stack, critic_entropy_coef: Tensor) -> None:
        self.stack, self.coefficients = stack, critic_entropy_coef
        on_cpu = stack.values.is_cpu
        self.route = entropy_and_gradient if on_cpu else by_products
        # An SVD costs more than the update, so a CPU skips the runs that have no penalty.
        penalised = [slice(run, run + 1) for run, value in enumerate(critic_entropy_coef.tolist()) if value]
        self.groups = penalised if on_cpu or not penalised else [slice(None)]

    def __call__(self, batch: Batch) -> Tensor:
        total = torch.zeros_like(self.coefficients)
        for runs in self.groups:
            values, gradients = (
                self.stack.matrices(flat[runs]) for flat in (self.stack.values, self.stack.gradient)
            )
            for weight, gradient in zip(values, gradients, strict=True):
                if min(weight.shape[-2:]) > 1:  # a single row has no entropy
                    entropy, slope = self.route(weight)
                    gradient.addcmul_(slope, self.coefficients[runs].view(-1, 1, 1, 1))
                    total[runs] += self.coefficients[runs] * entropy.sum(1)
        return total


spectral_penalty = LossTerm("critic", SpectralPenalty, {"critic_entropy_coef": 0.0}, stacked=True)


class _Caller(nn.Module):
    """Lets `functional_call` swap a network's parameters for the length of a user's function."""

    def __init__(self, network: nn.Module, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.network, self.function = network, function

    def forward(self, batch: Batch, scalars: dict[str, Tensor]) -> Tensor:
        return self.function(self.network, batch, **scalars)


class StackedTerm:
    """A term that was written for one network of one run, applied to every copy of every run."""

    def __init__(self, stack: Stack, function: Callable[..., Tensor], scalars: dict[str, Tensor]) -> None:
        self.stack, self.scalars, self._caller = stack, scalars, _Caller(stack.template, function)

    def _value(self, parameters: dict[str, Tensor], batch: Batch, scalars: dict[str, Tensor]) -> Tensor:
        return torch.func.functional_call(self._caller, parameters, (batch, scalars))

    def __call__(self, batch: Batch) -> Tensor:
        over_copies = torch.func.vmap(torch.func.grad_and_value(self._value), in_dims=(0, None, None))
        parameters = self.stack.named(self.stack.values, "network.")
        try:
            gradients, values = torch.func.vmap(over_copies)(parameters, batch, self.scalars)
        except Exception as error:
            name = self._caller.function.__name__
            raise UserError(f"The loss term {name} failed: {type(error).__name__}: {error}") from error
        for name, view in self.stack.named(self.stack.gradient, "network.").items():
            view.add_(gradients[name])
        return values.sum(1)


def pack_terms(runs: list[Run], role: str, stack: Stack) -> dict[str, PackTerm]:
    """The terms of one role, by the column in which each is logged."""
    terms = {hook.column: hook for hook in hooks(runs[0].settings.extensions) if isinstance(hook, LossTerm)}
    if any(run.settings.critic_entropy_coef for run in runs):
        terms = {"spectral_penalty": spectral_penalty} | terms
    built: dict[str, Any] = {}
    for column, term in terms.items():
        if term.role == role:
            scalars = {
                name: stack.values.new_tensor([run.values[name] for run in runs]) for name in term.scalars
            }
            built[column] = (
                term.function(stack, **scalars)
                if term.stacked
                else StackedTerm(stack, term.function, scalars)
            )
    return built
