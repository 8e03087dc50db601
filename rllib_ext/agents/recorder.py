"""A CPU's kernels. They compute nothing when called: each notes its work on fixed buffers, to be run many times.

A large product pushes the interpreter out of the cache, so every view, allocation and Python call between two of them
costs several times what it does in a tight loop. A recording has none of those.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rllib_ext.agents.kernels import Kernels, activation_backward

_LARGE = 2**22
"""Multiplications in a product."""


def _is_blas_handicapped() -> bool:
    """It is held to one thread where torch has several, or to an older core's instructions."""
    return torch.get_num_threads() > 1 or "OPENBLAS_CORETYPE" in os.environ


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    """NumPy's BLAS is the quicker to call, and on AMD cores both reach twice the rate of torch's `matmul`."""
    if left.ndim > 2 or 1 in (*left.shape, *right.shape) or not torch.backends.mkldnn.is_available():
        return False
    if not (right.is_contiguous() or right.T.is_contiguous()):
        return False  # oneDNN is hundreds of times slower on a slice
    return _is_blas_handicapped() and left.numel() * right.shape[1] >= _LARGE


def _onednn(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, fused: str = "none"
) -> Callable[[], Tensor]:
    return partial(torch.ops.mkldnn._linear_pointwise.default, x, weight, bias, fused, [], "")


def _result_of(left: Tensor, right: Tensor) -> Tensor:
    return left.new_zeros(*left.shape[:-1], right.shape[-1])


class Recorder(Kernels):
    def __init__(self) -> None:
        self._steps: list[Callable[[], object]] = []
        self._scratch: dict[torch.Size, Tensor] = {}

    def run(self) -> None:
        for step in self._steps:
            step()

    def call(self, function: Callable[..., list[Tensor]], *arguments: Any) -> list[Tensor]:
        results = function(*arguments)  # for their shapes
        self._steps.append(lambda: torch._foreach_copy_(results, function(*arguments)))
        return results

    def _multiply(self, left: Tensor, right: Tensor, into: Tensor) -> Tensor:
        if left.shape[-1] == 1:
            self._steps.append(partial(torch.mul, left, right, out=into))
        elif _suits_onednn(left, right):
            multiply = _onednn(left, right.T)
            self._steps.append(lambda: into.copy_(multiply()))
        else:
            self._steps.append(partial(np.matmul, left.numpy(), right.numpy(), into.numpy()))
        return into

    def product(self, left: Tensor, right: Tensor) -> Tensor:
        return self._multiply(left, right, _result_of(left, right))

    def activate_(self, x: Tensor, activation: str | None) -> Tensor:
        if activation == "tanh":  # ten times as fast as torch's
            self._steps.append(partial(np.tanh, x.numpy(), x.numpy()))
        elif activation == "relu":
            self._steps.append(x.relu_)
        elif activation == "elu":
            # It rounds the end of a tensor differently, so each network gets its own end.
            self._steps += [partial(functional.elu_, own) for own in x.view(-1, *x.shape[-2:])]
        return x

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor, activation: str | None) -> Tensor:
        if activation == "relu" and _suits_onednn(x, weight.mT):
            output, layer = _result_of(x, weight.T), _onednn(x, weight, bias, "relu")
            self._steps.append(lambda: output.copy_(layer()))
            return output
        output = self.product(x, weight.mT)
        self._steps.append(partial(output.add_, bias.unsqueeze(-2)))
        return self.activate_(output, activation)

    def write_gradients(self, gradient: Tensor, x: Tensor, of_weight: Tensor, of_bias: Tensor) -> None:
        self._steps.append(partial(torch.sum, gradient, -2, out=of_bias))
        self._multiply(gradient.mT, x, of_weight)

    def through_layer(self, gradient: Tensor, weight: Tensor, x: Tensor, activation: str | None) -> Tensor:
        after = self._scratch.setdefault(x.shape, torch.empty_like(x))  # one for all stays in the cache
        operator, arguments = activation_backward(activation, self._multiply(gradient, weight, after), x)
        self._steps.append(partial(operator.grad_input, *arguments, grad_input=x))
        return x
