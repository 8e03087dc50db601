"""The threads and the precision with which a pack computes."""

import contextlib
from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextlib.contextmanager
def fixed_threads(count: int) -> Iterator[None]:
    """Thread counts change the last bits of a product, so they must not follow the machine's."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with _thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
            yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def update_arithmetic() -> Iterator[None]:
    """TF32 on a GPU. No denormals on a CPU, where Adam's moments for dead neurons would crawl through them."""
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.set_flush_denormal(True)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.backends.cuda.matmul.allow_tf32 = before
