"""On a GPU an update is bound by kernel launches, so it is compiled once and replayed as a CUDA graph."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

_WARM_UP_CALLS = 3


class Captured:
    """Calls `update(*inputs)`, which works in place on the tensors that `state` lists and returns nothing."""

    def __init__(self, update: Callable[..., None], state: Callable[[], Iterable[Tensor]]) -> None:
        self.compiled, self._state = torch.compile(update, dynamic=False), state
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> None:
        if self._graph is None:
            self._inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
            self._graph = self._capture()
        for fixed, tensor in zip(self._inputs, inputs, strict=True):
            fixed.copy_(tensor)
        self._graph.replay()

    def _capture(self) -> torch.cuda.CUDAGraph:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self.warm_up(*self._inputs)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.compiled(*self._inputs)
        return graph

    def warm_up(self, *inputs: Tensor) -> None:
        """Compiling and tuning really run the update, so their effect on training is undone."""
        saved = [(tensor, tensor.clone()) for tensor in self._state()]
        # Each pack and variant in a process compiles anew; past its limit, torch would quietly run eagerly.
        with torch._dynamo.config.patch(recompile_limit=256):
            for _ in range(_WARM_UP_CALLS):
                self.compiled(*inputs)
        for tensor, before in saved:
            tensor.copy_(before)
