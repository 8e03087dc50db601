"""The steps of which a network's passes are made, as a GPU and the compiler take them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_aten = torch.ops.aten


def is_eager_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_compiling()


def activation_backward(
    activation: str | None, gradient: Tensor, output: Tensor
) -> tuple[Any, tuple[Any, ...]]:
    """The operator that takes a gradient back through an activation, and its arguments."""
    if activation == "tanh":
        return _aten.tanh_backward, (gradient, output)
    if activation == "elu":
        return _aten.elu_backward, (gradient, 1.0, 1.0, 1.0, True, output)
    return _aten.threshold_backward, (gradient, output, 0)


class Kernels:
    """Each works on one network's matrices, or on stacks of them."""

    def call(self, function: Callable[..., list[Tensor]], *arguments: Any) -> list[Tensor]:
        """Any other work, which must be harmless to do twice."""
        return function(*arguments)

    def product(self, left: Tensor, right: Tensor) -> Tensor:
        return left * right if left.shape[-1] == 1 else left @ right

    def activate_(self, x: Tensor, activation: str | None) -> Tensor:
        if activation == "tanh":
            return x.tanh_()
        return getattr(functional, f"{activation}_")(x) if activation else x

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor, activation: str | None) -> Tensor:
        """activation(x Wᵀ + b)."""
        return self.activate_(self.product(x, weight.mT).add_(bias.unsqueeze(-2)), activation)

    def write_gradients(self, gradient: Tensor, x: Tensor, of_weight: Tensor, of_bias: Tensor) -> None:
        """A layer's, from its input and the gradient of its output."""
        of_weight.copy_(self.product(gradient.mT, x))
        of_bias.copy_(gradient.sum(-2))

    def through_layer(self, gradient: Tensor, weight: Tensor, x: Tensor, activation: str | None) -> Tensor:
        """The gradient before the activation that gave a layer its input `x`, which may be overwritten."""
        operator, arguments = activation_backward(activation, self.product(gradient, weight), x)
        return operator.default(*arguments)
