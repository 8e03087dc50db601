"""Rank entropy and its gradient from matrix products alone: the route for a GPU, where the SVD is slow.

Start from X₀ = W / ‖W‖_F = U Σ Vᵀ and iterate X ← a X − b X XᵀX. Every iterate is U f(Σ) Vᵀ for some
polynomial f. The last is U Vᵀ, and a fixed linear combination of them is U log(Σ) Vᵀ. Entropy and gradient
follow from those two. Nothing depends on the data's values, so it compiles whole and fits in a CUDA graph.
"""

import math

import numpy as np
import torch
from torch import Tensor

from rllib_ext.methods.spectral import entropy_and_gradient_of_vector, unit_scaled

RESOLUTION = 4e-7
"""The least σ / ‖W‖_F that is resolved. Below it, a singular value's share of the gradient fades to 0."""


def _cubics() -> list[tuple[float, float]]:
    """(a, b) of each step. Each peaks at exactly 1, and they go on until [RESOLUTION, 1] has shrunk to 1.

    Newton-Schulz has a = 1.5 and needs 40 steps; these need 27. A steeper cubic folds the large singular
    values further back, which leaves ripples in the logarithm. Ripples matter most on flat spectra, which
    the first steps resolve, so those stay gentle.
    """
    cubics: list[tuple[float, float]] = []
    least = RESOLUTION
    while least < 1 - 3e-4:
        steepest_useful = 1.5 * math.sqrt(3 / (1 + least + least**2))  # maps `least` and 1 to the same value
        a = min(1.6 + 0.02 * len(cubics), 1.9, steepest_useful)
        b = 4 * a**3 / 27
        cubics.append((a, b))
        least = a * least - b * least**3
    return cubics


def _shares_of_logarithm(cubics: list[tuple[float, float]]) -> list[float]:
    """Weights with which X₀ and the iterates sum to log σ, by least squares on the scalar recurrence."""
    sigma = np.geomspace(RESOLUTION, 1, 2000)
    iterates = [sigma]
    for a, b in cubics:
        iterates.append(a * iterates[-1] - b * iterates[-1] ** 3)
    basis = np.stack(iterates, 1)
    ridge = 1e-8 * len(sigma) * np.eye(len(iterates))  # large weights would magnify rounding
    return np.linalg.solve(basis.T @ basis + ridge, basis.T @ np.log(sigma)).tolist()


_CUBICS = _cubics()
_SHARES = _shares_of_logarithm(_CUBICS)


@torch.no_grad()
def entropy_and_gradient_by_products(w: Tensor) -> tuple[Tensor, Tensor]:
    """H [...] and ∂H/∂W [..., m, n], as `spectral.entropy_and_gradient` gives them."""
    unit, scale = unit_scaled(w)
    m, n = w.shape[-2:]
    if min(m, n) == 1:
        return entropy_and_gradient_of_vector(w, scale)
    unit, scale = unit.reshape(-1, m, n), scale.reshape(-1, 1, 1)
    norm = _inner(unit, unit).sqrt().clamp_min(1)  # at least 1 already, unless the matrix is zero
    x = first = unit / norm
    logarithm = _SHARES[0] * x
    for (a, b), share in zip(_CUBICS, _SHARES[1:], strict=True):
        # `a X` stays outside the products, so that TF32's rounding spares the small singular values.
        left, right = (x, x.mT @ x) if m >= n else (x @ x.mT, x)
        x = torch.baddbmm(x, left, right, beta=a, alpha=-b)
        logarithm.add_(x, alpha=share)
    total = _inner(x, first).clamp_min(0.5)  # Σσ, which is below 1 only for a zero matrix
    mean_log = _inner(logarithm, first) / total  # Σ p log σ
    entropy = (total.log() - mean_log).clamp_min(0) + 0 * scale
    gradient = (mean_log * x - logarithm) / (total * norm * scale)
    return entropy.reshape(w.shape[:-2]).to(w.dtype), gradient.reshape(w.shape).to(w.dtype)


def _inner(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum((-2, -1), keepdim=True)
