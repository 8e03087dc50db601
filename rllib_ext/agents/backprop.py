"""The built-in network's forward and backward pass, written out in kernels.

That spares autograd's bookkeeping, and lets a GPU compile the update whole and a CPU record it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from rllib_ext.agents.kernels import Kernels


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor
    weight_gradient: Tensor
    bias_gradient: Tensor


class Layer(NamedTuple):
    linear: Affine
    norm: Affine | None
    activation: str | None


Tape = list[tuple[Layer, Tensor, list[Tensor]]]
"""Each layer, with its input and what its normalisation keeps."""


def forward(kernels: Kernels, layers: list[Layer], x: Tensor) -> tuple[Tensor, Tape]:
    tape = []
    for layer in layers:
        affine, norm, activation = layer
        output = kernels.linear(x, affine.weight, affine.bias, None if norm else activation)
        normalised = []
        if norm:
            raw = output
            output, *statistics = kernels.call(_normalise, raw, norm)
            output = kernels.activate_(output, activation)
            normalised = [raw, *statistics]
        tape.append((layer, x, normalised))
        x = output
    return x, tape


def backward(kernels: Kernels, tape: Tape, gradient: Tensor, first_input: int | None) -> Tensor:
    """To the inputs from column `first_input` on, or with None to the parameters."""
    to_inputs = first_input is not None
    for depth in reversed(range(len(tape))):
        (affine, norm, _), x, normalised = tape[depth]
        if norm:
            [gradient] = kernels.call(_through_norm, gradient, norm, normalised, to_inputs)
        if not to_inputs:
            kernels.write_gradients(gradient, x, affine.weight_gradient, affine.bias_gradient)
        if depth > 0:
            gradient = kernels.through_layer(gradient, affine.weight, x, tape[depth - 1][0].activation)
    return kernels.product(gradient, affine.weight[..., first_input:]) if to_inputs else gradient


def _normalise(raw: Tensor, norm: Affine) -> list[Tensor]:
    standard, mean, scale = torch.native_layer_norm(raw, raw.shape[-1:], None, None, 1e-5)
    output = torch.addcmul(norm.bias.unsqueeze(-2), standard, norm.weight.unsqueeze(-2))
    return [output, standard, mean, scale]


def _through_norm(gradient: Tensor, norm: Affine, normalised: list[Tensor], to_inputs: bool) -> list[Tensor]:
    raw, standard, mean, scale = normalised
    if not to_inputs:
        norm.weight_gradient.copy_((gradient * standard).sum(-2))
        norm.bias_gradient.copy_(gradient.sum(-2))
    scaled, wanted = gradient * norm.weight.unsqueeze(-2), [True, False, False]
    backward = torch.ops.aten.native_layer_norm_backward
    return [backward(scaled, raw, raw.shape[-1:], mean, scale, None, None, wanted)[0]]
