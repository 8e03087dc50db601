"""Forward and backward passes through a stack of networks.

The built-in network's backward pass is written out, which spares autograd's bookkeeping and lets one function
be compiled whole. A user's network goes through `torch.func`. Shapes: R runs, K copies, B rows.
"""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from rllib_ext.agents.kernels import activate_, linear, linear_gradients, product, through_layer
from rllib_ext.agents.networks import MLP
from rllib_ext.agents.stack import Stack

_LARGE_PRODUCT = 2**21
"""From this many multiplications in a layer, a CPU is faster one network at a time, all of it in cache."""


class Pass(Protocol):
    def forward(self, inputs: Tensor) -> tuple[Tensor, Any]:
        """[R, B, inputs] -> ([R, K, B, outputs], a tape for one backward pass)."""

    def backward(self, tape: Any, gradient: Tensor) -> None:
        """Overwrites the stack's gradient, given that of the outputs."""

    def input_gradient(self, tape: Any, gradient: Tensor, first: int) -> Tensor:
        """Of the inputs from column `first` on, summed over the copies. Leaves the stack's gradient alone."""


def make_pass(stack: Stack, batch_size: int, copies: int | None = None) -> Pass:
    """A pass through the first `copies` of each run, or through all."""
    copies = copies or stack.values.shape[1]
    return (
        MLPPass(stack, batch_size, copies) if type(stack.template) is MLP else FunctionalPass(stack, copies)
    )


class _Affine(NamedTuple):
    weight: Tensor
    bias: Tensor
    weight_gradient: Tensor
    bias_gradient: Tensor


class _Layer(NamedTuple):
    linear: _Affine
    norm: _Affine | None
    activation: str | None


class MLPPass:
    def __init__(self, stack: Stack, batch_size: int, copies: int) -> None:
        self.stack, self.copies = stack, copies
        self.activations: list[str | None] = [*stack.template.activations, None]  # type: ignore[misc]
        largest = max(matrix[0, 0].numel() for matrix in stack.matrices(stack.values))
        one_at_a_time = stack.values.is_cpu and batch_size * largest >= _LARGE_PRODUCT
        runs = range(len(stack.values)) if one_at_a_time else ()
        self._singles = [(run, self._layers(run, copy)) for run in runs for copy in range(copies)]
        self._stacked = self._layers(slice(None), slice(copies))

    def _layers(self, run: int | slice, copy: int | slice) -> list[_Layer]:
        values, gradient = self.stack.named(self.stack.values), self.stack.named(self.stack.gradient)

        def affine(name: str) -> _Affine:
            parts = (f"{name}.weight", f"{name}.bias")
            return _Affine(*[views[part][run, copy] for views in (values, gradient) for part in parts])

        return [
            _Layer(
                affine(f"layers.{i}"),
                affine(f"norms.{i}") if f"norms.{i}.bias" in values else None,
                activation,
            )
            for i, activation in enumerate(self.activations)
        ]

    def _groups(self) -> tuple[list[tuple[int, list[_Layer]]], list[_Layer]]:
        # The compiler must see the views being taken, or it would treat them as unrelated inputs.
        if torch.compiler.is_compiling():
            return [], self._layers(slice(None), slice(self.copies))
        return self._singles, self._stacked

    def forward(self, inputs: Tensor) -> tuple[Tensor, Any]:
        singles, stacked = self._groups()
        if not singles:
            return _forward(stacked, inputs.unsqueeze(1))
        by_run = inputs.contiguous().unbind()
        outputs, tapes = zip(*[_forward(layers, by_run[run]) for run, layers in singles], strict=True)
        return torch.cat(outputs).view(len(by_run), self.copies, *outputs[0].shape), tapes

    def _backward(self, tape: Any, gradient: Tensor, first_input: int | None) -> list[Tensor]:
        singles, stacked = self._groups()
        if not singles:
            return [_backward(stacked, tape, gradient, first_input)]
        work = list(zip(singles, tape, gradient.flatten(0, 1).unbind(), strict=True))
        work.reverse()  # the last forward pass is still in the cache
        return [_backward(layers, steps, part, first_input) for (_, layers), steps, part in work][::-1]

    def backward(self, tape: Any, gradient: Tensor) -> None:
        self._backward(tape, gradient, None)

    def input_gradient(self, tape: Any, gradient: Tensor, first: int) -> Tensor:
        return torch.stack(self._backward(tape, gradient, first)).view(*gradient.shape[:3], -1).sum(1)


def _forward(layers: list[_Layer], x: Tensor) -> tuple[Tensor, list[Any]]:
    tape = []
    for affine, norm, activation in layers:
        output = linear(x, affine.weight, affine.bias, None if norm else activation)
        normalised = None
        if norm:
            standard, mean, scale = torch.native_layer_norm(output, output.shape[-1:], None, None, 1e-5)
            normalised = (output, standard, mean, scale)
            output = torch.addcmul(norm.bias.unsqueeze(-2), standard, norm.weight.unsqueeze(-2))
            output = activate_(output, activation)
        tape.append((x, normalised))
        x = output
    return x, tape


def _backward(layers: list[_Layer], tape: list[Any], gradient: Tensor, first_input: int | None) -> Tensor:
    """To the inputs from column `first_input` on, or with None to the parameters."""
    to_inputs = first_input is not None
    for depth in reversed(range(len(layers))):
        (affine, norm, _), (x, normalised) = layers[depth], tape.pop()
        if norm:
            raw, standard, mean, scale = normalised
            if not to_inputs:
                norm.weight_gradient.copy_((gradient * standard).sum(-2))
                norm.bias_gradient.copy_(gradient.sum(-2))
            gradient = torch.ops.aten.native_layer_norm_backward(
                gradient * norm.weight.unsqueeze(-2),
                raw,
                raw.shape[-1:],
                mean,
                scale,
                None,
                None,
                [True, False, False],
            )[0]
        if not to_inputs:
            linear_gradients(gradient, x, affine.weight_gradient, affine.bias_gradient)
        if depth > 0:
            gradient = through_layer(gradient, affine.weight, x, layers[depth - 1].activation)
    return (
        product(gradient, layers[0].linear.weight[..., first_input:].contiguous()) if to_inputs else gradient
    )


class FunctionalPass:
    def __init__(self, stack: Stack, copies: int) -> None:
        self.stack, self.copies = stack, copies

    def _call(self, parameters: dict[str, Tensor], inputs: Tensor) -> Tensor:
        def one(own: dict[str, Tensor], rows: Tensor) -> Tensor:
            return torch.func.functional_call(self.stack.template, own, (rows,))

        return torch.func.vmap(torch.func.vmap(one, in_dims=(0, None)))(parameters, inputs)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Any]:
        parameters = self.stack.named(self.stack.values[:, : self.copies])
        outputs, pull_back = torch.func.vjp(self._call, parameters, inputs)[:2]
        return outputs, pull_back

    def backward(self, tape: Any, gradient: Tensor) -> None:
        gradients = tape(gradient)[0]
        for name, view in self.stack.named(self.stack.gradient[:, : self.copies]).items():
            view.copy_(gradients[name])

    def input_gradient(self, tape: Any, gradient: Tensor, first: int) -> Tensor:
        return tape(gradient)[1][..., first:]
