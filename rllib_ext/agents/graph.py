"""On a GPU an update is bound by kernel launches, so it is compiled once and replayed as a CUDA graph."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

logger = logging.getLogger(__name__)
_WARM_UP_CALLS = 3


class Captured:
    """Calls `update(*inputs)`, which works in place on the tensors that `state` lists and returns nothing."""

    def __init__(self, update: Callable[..., None], state: Callable[[], Iterable[Tensor]]) -> None:
        self.compiled, self._state = torch.compile(update, dynamic=False), state
        self._inputs: list[Tensor] = []
        self._replay: Callable[[], None] | None = None

    def __call__(self, *inputs: Tensor) -> None:
        if self._replay is None:
            self._inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
            self._replay = self._capture()
        for fixed, tensor in zip(self._inputs, inputs, strict=True):
            fixed.copy_(tensor)
        self._replay()

    def _capture(self) -> Callable[[], None]:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self.warm_up(*self._inputs)
            waits = self._waits_for_host()
        torch.cuda.current_stream().wait_stream(side)
        if waits:
            logger.warning(
                "A loss term or network waits for the host, so the update runs without a CUDA graph."
            )
            return lambda: self.compiled(*self._inputs)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.compiled(*self._inputs)
        return graph.replay

    @contextlib.contextmanager
    def _undone(self) -> Iterator[None]:
        """Compiling and probing really run the update, which must not count as training."""
        saved = [(tensor, tensor.clone()) for tensor in self._state()]
        yield
        for tensor, before in saved:
            tensor.copy_(before)

    def warm_up(self, *inputs: Tensor) -> None:
        # Each pack and variant in a process compiles anew; past its limit, torch would quietly run eagerly.
        with self._undone(), torch._dynamo.config.patch(recompile_limit=256):
            for _ in range(_WARM_UP_CALLS):
                self.compiled(*inputs)

    def _waits_for_host(self) -> bool:
        """As a user's SVD does. The update has just run, so an error now can mean nothing else."""
        with self._undone():
            torch.cuda.set_sync_debug_mode("error")
            try:
                self.compiled(*self._inputs)
            except (RuntimeError, ValueError):
                return True
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return False
