"""Gradient dormancy and soft resets (Ji et al., arXiv 2402.14528). Leading axes are a batch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rllib_ext.errors import UserError


def dormant_neurons(gradient: Tensor, threshold: float | Tensor) -> Tensor:
    """Neurons whose gradient norm is at most `threshold` of the layer's mean: [..., out, in] -> [..., out].

    A layer with no gradient at all is wholly dormant. A tensor `threshold` broadcasts to [...].
    """
    # Float64, in which the squares of a vanishing float32 gradient do not round to zero.
    norms = torch.linalg.vector_norm(gradient, dim=-1, dtype=torch.float64)
    share = torch.as_tensor(threshold, dtype=norms.dtype, device=norms.device)
    return norms <= (share * norms.mean(-1)).unsqueeze(-1)


def dormancy(gradients: Sequence[Tensor], threshold: float | Tensor) -> Tensor:
    """Dormant neurons over all neurons, from each layer's gradient [..., out, in] -> [...].

    NaN where a gradient is not finite.
    """
    if not gradients:
        raise UserError("Dormancy needs the gradient of at least one layer.")
    dormant = torch.cat([dormant_neurons(gradient, threshold) for gradient in gradients], -1)
    finite = torch.stack([gradient.isfinite().flatten(-2).all(-1) for gradient in gradients]).all(0)
    return torch.where(finite, dormant.float().mean(-1), torch.nan)


def reset_strength(dormancy: float | Tensor, eta_min: float | Tensor, eta_max: float | Tensor) -> Tensor:
    """η = clip(dormancy, eta_min, eta_max). An unknown (NaN) dormancy resets nothing."""
    return torch.as_tensor(dormancy).clamp(min=eta_min).clamp(max=eta_max).nan_to_num(0.0)


@torch.no_grad()
def soft_reset_(parameter: Tensor, fresh: Tensor, eta: float | Tensor) -> None:
    """θ ← (1 − η) θ + η θ₀ in place. A tensor η broadcasts against θ; where it is 0, no bit changes."""
    eta = torch.as_tensor(eta, dtype=parameter.dtype, device=parameter.device)
    parameter.copy_(torch.where(eta == 0, parameter, parameter.lerp(fresh.to(parameter), eta)))
