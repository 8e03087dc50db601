"""The fastest routine for each operation on each device.

On a CPU, torch's `matmul` is slow for thin matrices, and on AMD cores it reaches half the rate of oneDNN,
which torch also ships. So single large matrices go to oneDNN, and stacks of small ones to NumPy.
"""

import contextlib
from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn import functional

_ONEDNN = torch.ops.mkldnn._linear_pointwise.default if torch.backends.mkldnn.is_available() else None
_aten = torch.ops.aten


def is_eager_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_compiling()


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right."""
    if left.shape[-1] == 1:
        return left * right
    if not is_eager_cpu(left):
        return left @ right
    if _ONEDNN and left.ndim == 2 and left.shape[0] > 1 and right.shape[1] > 1:
        if not left.is_contiguous() and left.shape[0] > right.shape[1]:
            return _ONEDNN(
                right.T, left, None, "none", [], ""
            ).T  # oneDNN copies its left side: pick the smaller
        return _ONEDNN(left, right.T, None, "none", [], "")
    return torch.from_numpy(np.matmul(left.numpy(), right.numpy()))


def linear(x: Tensor, weight: Tensor, bias: Tensor, activation: str | None) -> Tensor:
    """activation(x Wᵀ + b), for a single weight matrix or a stack of them."""
    if _ONEDNN and weight.ndim == 2 and weight.shape[0] > 1:
        if activation == "relu":
            return _ONEDNN(x, weight, bias, "relu", [], "")
        return activate_(_ONEDNN(x, weight, bias, "none", [], ""), activation)
    return activate_(product(x, weight.mT).add_(bias.unsqueeze(-2)), activation)


def activate_(x: Tensor, activation: str | None) -> Tensor:
    if activation == "tanh":
        if not is_eager_cpu(x):
            return x.tanh_()
        array = x.numpy()
        np.tanh(array, out=array)  # ten times as fast as torch's
        return x
    return getattr(functional, f"{activation}_")(x) if activation else x


def through_activation(gradient: Tensor, output: Tensor, activation: str) -> Tensor:
    """The gradient before an activation, from the one after it. May overwrite `gradient`."""
    if activation == "tanh":
        return _aten.tanh_backward.default(gradient, output)
    if activation == "elu":
        return _aten.elu_backward.default(gradient, 1.0, 1.0, 1.0, True, output)
    if is_eager_cpu(gradient):
        return _aten.threshold_backward.grad_input(gradient, output, 0, grad_input=gradient)
    return _aten.threshold_backward.default(gradient, output, 0)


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
