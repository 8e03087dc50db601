"""The same network for every run of a pack, in one flat tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_ALIGNMENT = 64
"""Parameters start at multiples of this, so no run's numbers depend on where it lies in the pack."""


class Stack:
    def __init__(self, networks: Sequence[Sequence[nn.Module]], device: torch.device) -> None:
        """`networks[run][copy]`, where a critic's twins are its copies."""
        self.template = networks[0][0]
        self._layout: dict[str, tuple[int, int, torch.Size]] = {}
        width = 0
        for name, parameter in self.template.named_parameters():
            self._layout[name] = (width, parameter.numel(), parameter.shape)
            width += parameter.numel() + -parameter.numel() % _ALIGNMENT
        self.values = torch.zeros(len(networks), len(networks[0]), width, device=device)
        self.gradient = torch.zeros_like(self.values)
        for name, view in self.named(self.values).items():
            view.copy_(torch.stack([torch.stack([n.get_parameter(name) for n in run]) for run in networks]))

    def view(self, flat: Tensor, name: str) -> Tensor:
        """One parameter, [run, copy, *shape], of any tensor that is laid out as `values` is."""
        start, size, shape = self._layout[name]
        return flat.narrow(2, start, size).view(*flat.shape[:2], *shape)

    def named(self, flat: Tensor, prefix: str = "") -> dict[str, Tensor]:
        return {prefix + name: self.view(flat, name) for name in self._layout}

    def matrices(self, flat: Tensor) -> list[Tensor]:
        """Views [run, copy, neuron, input] of the weight matrices alone."""
        return [view.flatten(3) for view in self.named(flat).values() if view.ndim > 3]
