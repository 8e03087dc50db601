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
_through_relu = _aten.threshold_backward.grad_input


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
    if _ONEDNN and weight.ndim == 2:
        if weight.shape[0] == 1:
            return activate_(functional.linear(x, weight, bias), activation)
        if activation == "relu":
            return _ONEDNN(x, weight, bias, "relu", [], "")
        return activate_(_ONEDNN(x, weight, bias, "none", [], ""), activation)
    return activate_(product(x, weight.mT).add_(bias.unsqueeze(-2)), activation)


def linear_gradients(gradient: Tensor, x: Tensor, of_weight: Tensor, of_bias: Tensor) -> None:
    """Writes those of a layer's parameters, from its input and the gradient of its output."""
    if gradient.ndim == 2 and gradient.shape[1] == 1:
        torch.mm(gradient.T, x, out=of_weight)
    else:
        of_weight.copy_(product(gradient.mT, x))
    if gradient.ndim == 2:
        torch.sum(gradient, 0, out=of_bias)
    else:
        of_bias.copy_(gradient.sum(-2))


def activate_(x: Tensor, activation: str | None) -> Tensor:
    if activation == "tanh":
        if not is_eager_cpu(x):
            return x.tanh_()
        array = x.numpy()
        np.tanh(array, out=array)  # ten times as fast as torch's
        return x
    return getattr(functional, f"{activation}_")(x) if activation else x


def through_layer(gradient: Tensor, weight: Tensor, x: Tensor, activation: str | None) -> Tensor:
    """The gradient before the activation that gave a layer its input `x`, which may be overwritten."""
    if activation == "relu" and weight.ndim == 2:  # written over what is already in the cache
        if weight.shape[0] == 1:
            return _through_relu(weight, x, 0, grad_input=x).mul_(gradient)
        gradient = product(gradient, weight)
        return _through_relu(gradient, x, 0, grad_input=gradient)
    return _through_activation(product(gradient, weight), x, activation)


def _through_activation(gradient: Tensor, output: Tensor, activation: str | None) -> Tensor:
    if activation == "tanh":
        return _aten.tanh_backward.default(gradient, output)
    if activation == "elu":
        return _aten.elu_backward.default(gradient, 1.0, 1.0, 1.0, True, output)
    if is_eager_cpu(gradient):
        return _through_relu(gradient, output, 0, grad_input=gradient)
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
