"""Rank entropy of weight matrices, by SVD (Garbers, arXiv 2607.00452).

With W = U Σ Vᵀ, S = Σσ and p = σ / S:   H = −Σ p log p   and   ∂H/∂W = −U diag(log p + H) Vᵀ / S.
Leading axes are a batch. A zero matrix has H = 0, and one with a NaN or an infinity has H = NaN.
"""

import contextlib
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rllib_ext.errors import UserError


class Spectrum(NamedTuple):
    """Float64 summaries of singular values, each of shape [...]."""

    entropy: Tensor
    effective_rank: Tensor
    """exp(H)."""
    stable_rank: Tensor
    """Σσ² / σ_max², and 0 for a zero matrix."""


def as_matrix(kernel: Tensor) -> Tensor:
    """A view [out, in · ...] of one layer's kernel [out, in, ...]: a row per output channel."""
    return kernel.flatten(1)


def rank_entropy(w: Tensor) -> Tensor:
    """H of each matrix, [..., m, n] -> [...]. Differentiable once, also under `torch.func`."""
    return _RankEntropy.apply(w)[0]


@torch.no_grad()
def entropy_and_gradient(w: Tensor) -> tuple[Tensor, Tensor]:
    """H [...] and ∂H/∂W [..., m, n]."""
    unit, scale = unit_scaled(w)
    if min(w.shape[-2:]) == 1:
        return entropy_and_gradient_of_vector(w, scale)
    wide = w.shape[-2] < w.shape[-1]  # LAPACK is faster on tall matrices
    u, sigma, vh = _svd(unit.mT if wide else unit)
    total = sigma.sum(-1, keepdim=True).clamp_min(1)  # at least 1 already, unless the matrix is zero
    p = sigma / total
    entropy = torch.special.entr(p).sum(-1, keepdim=True)
    # H has a cusp where a singular value is zero: there, and within rounding of it, the slope is taken as 0.
    resolved = sigma > torch.finfo(sigma.dtype).eps * sigma[..., :1]
    slopes = torch.where(resolved, -(p.log() + entropy), 0) / (total * scale[..., 0])
    right = slopes.unsqueeze(-1) * vh
    gradient = right.mT @ u.mT if wide else u @ right
    return (entropy[..., 0] + 0 * scale[..., 0, 0]).to(w.dtype), gradient.to(w.dtype)


@torch.no_grad()
def spectrum(w: Tensor) -> Spectrum:
    """Diagnostics of each matrix [..., m, n], from float64 singular values."""
    unit, scale = unit_scaled(w.double())
    sigma = torch.linalg.svdvals(unit)
    nan_if_broken = 0 * scale[..., 0, 0]
    entropy = torch.special.entr(sigma / sigma.sum(-1, keepdim=True).clamp_min(1)).sum(-1) + nan_if_broken
    stable_rank = sigma.square().sum(-1) / sigma[..., 0].square().clamp_min(1) + nan_if_broken
    return Spectrum(entropy, entropy.exp(), stable_rank)


def unit_scaled(w: Tensor) -> tuple[Tensor, Tensor]:
    """Matrices whose largest entry is ±1, in float32 at least, and the scales [..., 1, 1] that undo this.

    A zero matrix has scale 1. A non-finite one becomes zero, so that no solver sees it, and has scale NaN.
    """
    if w.ndim < 2 or 0 in w.shape[-2:] or not w.is_floating_point():
        raise UserError(f"Rank entropy needs float matrices [..., m, n], not {w.dtype} {list(w.shape)}.")
    w = w.to(torch.promote_types(w.dtype, torch.float32))
    largest = w.abs().amax((-2, -1), keepdim=True)
    scale = torch.where(largest == 0, 1, largest) + 0 * largest
    return (w / scale).nan_to_num_(0.0), scale


def entropy_and_gradient_of_vector(w: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """One row or one column has one singular value, so H and its gradient are 0; NaN where `scale` is."""
    zero = (0 * scale).to(w.dtype)
    return zero[..., 0, 0], zero + torch.zeros_like(w)


def _svd(tall: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Thin SVD. A matrix that converges in neither precision gets NaN, and spares the rest of the batch."""
    with contextlib.suppress(torch.linalg.LinAlgError):
        return torch.linalg.svd(tall, full_matrices=False)
    if tall.ndim > 2:
        u, sigma, vh = (torch.stack(parts) for parts in zip(*map(_svd, tall), strict=True))
    elif tall.dtype != torch.float64:
        u, sigma, vh = (part.to(tall.dtype) for part in _svd(tall.double()))
    else:
        m, n = tall.shape
        u, sigma, vh = (tall.new_full(shape, math.nan) for shape in [(m, n), (n,), (n, n)])
    return u, sigma, vh


class _RankEntropy(torch.autograd.Function):
    """Keeps the closed-form gradient from the forward pass, so that the backward pass is one product."""

    @staticmethod
    def forward(w: Tensor) -> tuple[Tensor, Tensor]:
        return entropy_and_gradient(w)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: tuple[Tensor, Tensor]) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output[1])

    @staticmethod
    def backward(ctx: Any, of_entropy: Tensor | None, of_gradient: Tensor | None) -> Tensor | None:
        if of_gradient is not None:
            raise UserError("rank_entropy has no second derivative.")
        return None if of_entropy is None else of_entropy[..., None, None] * ctx.saved_tensors[0]

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int], w: Tensor) -> tuple[tuple[Tensor, Tensor], tuple[int, int]]:
        return _RankEntropy.apply(w.movedim(in_dims[0], 0)), (0, 0)
