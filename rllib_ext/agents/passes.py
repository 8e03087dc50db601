"""Forward and backward passes through a stack of networks.

The built-in network takes `backprop`, and a user's goes through `torch.func`. Shapes: R runs, K copies, B rows.
"""

import math
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor

from rllib_ext.agents import backprop
from rllib_ext.agents.backprop import Affine, Layer
from rllib_ext.agents.kernels import Kernels, is_eager_cpu
from rllib_ext.agents.networks import MLP
from rllib_ext.agents.recorder import Recorder
from rllib_ext.agents.stack import Stack

_Place = tuple[int | slice, int | slice]
"""Runs and copies."""
_AT_ONCE = Kernels()
_LARGE_PRODUCT = 2**21
"""From this many multiplications in a layer, a CPU is faster one network at a time, all of it in cache."""
_SKIPPING_PAYS = 2**28
"""From this many, finding the rows that have no gradient costs less than multiplying them."""
_ROW_BLOCK = 16


class Pass(Protocol):
    def forward(self, inputs: Tensor) -> tuple[Tensor, Any]:
        """[R, B, inputs] -> ([R, K, B, outputs], a tape for one backward pass before the next forward)."""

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


class MLPPass:
    def __init__(self, stack: Stack, batch_size: int, copies: int) -> None:
        self.stack, self.batch_size, self.copies = stack, batch_size, copies
        self.activations: list[str | None] = [*stack.template.activations, None]  # type: ignore[misc]
        self._largest_product = batch_size * max(
            matrix[0, 0].numel() for matrix in stack.matrices(stack.values)
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy records anew: this one's recording is bound to this one's memory."""
        return {name: value for name, value in vars(self).items() if name != "_usual"}

    def _layers(self, run: int | slice, copy: int | slice) -> list[Layer]:
        # The compiler must see these views being taken, or it would treat them as unrelated inputs.
        values, gradient = self.stack.named(self.stack.values), self.stack.named(self.stack.gradient)

        def affine(name: str) -> Affine:
            parts = (f"{name}.weight", f"{name}.bias")
            return Affine(*[views[part][run, copy] for views in (values, gradient) for part in parts])

        return [
            Layer(
                affine(f"layers.{i}"),
                affine(f"norms.{i}") if f"norms.{i}.bias" in values else None,
                activation,
            )
            for i, activation in enumerate(self.activations)
        ]

    def _record(self, rows: int) -> "_Recording":
        runs, _, _, inputs = self.stack.matrices(self.stack.values)[0].shape
        places: list[_Place] = [(slice(None), slice(self.copies))]
        if self._largest_product >= _LARGE_PRODUCT:
            places = [(run, copy) for run in range(runs) for copy in range(self.copies)]
        networks = [(place, self._layers(*place)) for place in places]
        return _Recording(networks, torch.zeros(runs, rows, inputs), self.copies)

    @cached_property
    def _usual(self) -> "_Recording":
        return self._record(self.batch_size)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Any]:
        if is_eager_cpu(inputs):
            recording = self._usual if inputs.shape[1] == self.batch_size else self._record(inputs.shape[1])
            return recording.forward(inputs), recording
        return backprop.forward(_AT_ONCE, self._layers(slice(None), slice(self.copies)), inputs.unsqueeze(1))

    def backward(self, tape: Any, gradient: Tensor) -> None:
        if isinstance(tape, _Recording):
            tape.backward(gradient, None)
        else:
            backprop.backward(_AT_ONCE, tape, gradient, None)

    def input_gradient(self, tape: Any, gradient: Tensor, first: int) -> Tensor:
        if isinstance(tape, _Recording):
            is_sparse = self.copies > 1 and self._largest_product >= _SKIPPING_PAYS
            by_network = (tape.backward_by_live_rows if is_sparse else tape.backward)(gradient, first)
            return torch.stack(by_network).view(*gradient.shape[:3], -1).sum(1)
        return backprop.backward(_AT_ONCE, tape, gradient, first).sum(1)


class _Recording:
    """The passes of some networks over one buffer of inputs, each recorded when it is first wanted."""

    def __init__(self, networks: list[tuple[_Place, list[Layer]]], inputs: Tensor, copies: int) -> None:
        self._inputs, self._forward = inputs, Recorder()
        shared = inputs.unsqueeze(1).expand(-1, copies, -1, -1)
        self._places = [place for place, _ in networks]
        passes = [backprop.forward(self._forward, layers, shared[place]) for place, layers in networks]
        self._outputs, self._tapes = zip(*passes, strict=True)
        self._gradient = inputs.new_zeros(*shared.shape[:3], self._outputs[0].shape[-1])
        self._backwards: dict[int | None, tuple[Recorder, list[Tensor]]] = {}

    def forward(self, inputs: Tensor) -> Tensor:
        self._inputs.copy_(inputs)
        self._forward.run()
        return torch.cat(self._outputs).view_as(self._gradient)

    def backward(self, gradient: Tensor, first_input: int | None) -> list[Tensor]:
        if first_input not in self._backwards:
            recorder = Recorder()
            work = reversed([*zip(self._places, self._tapes, strict=True)])  # the last is still in the cache
            results = [
                backprop.backward(recorder, tape, self._gradient[place], first_input) for place, tape in work
            ]
            self._backwards[first_input] = (recorder, results[::-1])
        recorder, results = self._backwards[first_input]
        self._gradient.copy_(gradient)
        recorder.run()
        return results

    def backward_by_live_rows(self, gradient: Tensor, first_input: int) -> list[Tensor]:
        """Skips the rows whose gradient is zero: a minimum over twins leaves each of them about half."""
        results = []
        for place, tape in zip(self._places, self._tapes, strict=True):
            own, recorder = gradient[place], Recorder()
            is_dead = ~own.numpy().any(1)
            # Whole blocks, since oneDNN compiles a kernel for each shape.
            blocks = max(1, math.ceil((~is_dead).sum() / _ROW_BLOCK))
            rows = torch.from_numpy(is_dead.argsort(kind="stable")[: blocks * _ROW_BLOCK])
            short = [
                (layer, x.index_select(0, rows), [each[rows] for each in kept]) for layer, x, kept in tape
            ]
            live = backprop.backward(recorder, short, own.index_select(0, rows), first_input)
            recorder.run()
            results.append(live.new_zeros(len(own), live.shape[1]).index_copy_(0, rows, live))
        return results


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
