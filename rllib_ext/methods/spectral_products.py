"""Rank entropy and its gradient from matrix products alone: the route for a GPU."""

import numpy as np
import torch
from torch import Tensor

from rllib_ext.methods.spectral import entropy_and_gradient_of_vector, unit_scaled


def _coefficients() -> list[float]:
    sigma = np.geomspace(1e-6, 1, 2000)
    iterates = [sigma]
    for _ in range(40):
        iterates.append(1.5 * iterates[-1] - 0.5 * iterates[-1] ** 3)
    return np.linalg.lstsq(np.stack(iterates, 1), np.log(sigma), rcond=1e-6)[0].tolist()


_COEFFICIENTS = _coefficients()


@torch.no_grad()
def entropy_and_gradient_by_products(w: Tensor) -> tuple[Tensor, Tensor]:
    """H [...] and ∂H/∂W [..., m, n]."""
    unit, scale = unit_scaled(w)
    if min(w.shape[-2:]) == 1:
        return entropy_and_gradient_of_vector(w, scale)
    norm = torch.linalg.matrix_norm(unit, keepdim=True).clamp_min(1)
    x = first = unit / norm
    logarithm = _COEFFICIENTS[0] * x
    for coefficient in _COEFFICIENTS[1:]:
        x = 1.5 * x - 0.5 * x @ (x.mT @ x)
        logarithm = logarithm + coefficient * x
    total = (x * first).sum((-2, -1), keepdim=True).clamp_min(1)
    mean_log = (logarithm * first).sum((-2, -1), keepdim=True) / total
    return (total.log() - mean_log + 0 * scale)[..., 0, 0], (mean_log * x - logarithm) / (total * norm * scale)
