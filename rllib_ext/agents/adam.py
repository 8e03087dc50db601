"""Adam over a flat tensor whose first axis is the run, with a learning rate and an L2 term for each run."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rllib_ext.agents.kernels import is_eager_cpu

_BETA1, _BETA2 = 0.9, 0.999


class Adam:
    def __init__(
        self,
        values: Tensor,
        gradient: Tensor,
        rates: Sequence[float],
        decays: Sequence[float] | None = None,
        eps: float = 1e-8,
    ) -> None:
        self.values, self.gradient, self.eps = values, gradient, eps
        self.mean, self.square = torch.zeros_like(values), torch.zeros_like(values)
        self.steps = values.new_zeros(len(values), 1, 1)
        decays = decays or [0.0] * len(rates)
        self._rates, self._decays = (values.new_tensor(scalars).view(-1, 1, 1) for scalars in (rates, decays))
        self._by_run: list[tuple[Any, float, float]] = [
            (([values[i]], [gradient[i]], [self.mean[i]], [self.square[i]], [], [self.steps[i]]), rate, decay)
            for i, (rate, decay) in enumerate(zip(rates, decays, strict=True))
        ]

    def step(self) -> None:
        self.steps.add_(1)
        if is_eager_cpu(self.values):
            # One pass over memory, where the code below takes eight.
            for tensors, rate, decay in self._by_run:
                torch._fused_adam_(
                    *tensors,
                    lr=rate,
                    beta1=_BETA1,
                    beta2=_BETA2,
                    weight_decay=decay,
                    eps=self.eps,
                    amsgrad=False,
                    maximize=False,
                )
            return
        gradient = self.gradient + self._decays * self.values
        self.mean.lerp_(gradient, 1 - _BETA1)
        self.square.lerp_(gradient * gradient, 1 - _BETA2)
        spread = (self.square / (1 - _BETA2**self.steps)).sqrt() + self.eps
        self.values.sub_(self._rates / (1 - _BETA1**self.steps) * self.mean / spread)

    def restart(self) -> None:
        """In place, so that a captured graph stays valid."""
        for tensor in (self.mean, self.square, self.steps):
            tensor.zero_()

    def is_finite(self) -> Tensor:
        """By run. An overflowed second moment would freeze its parameter without making it NaN."""
        return (self.values.sum((1, 2)) + self.square.amax((1, 2))).isfinite()
