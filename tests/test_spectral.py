import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

from rllib_ext.errors import UserError
from rllib_ext.methods import rank_entropy
from rllib_ext.methods.spectral import as_matrix, entropy_and_gradient, spectrum
from rllib_ext.methods.spectral_products import entropy_and_gradient_by_products


class TF32(TorchFunctionMode):
    """Rounds the factors of every matrix product to ten bits of mantissa, as tensor cores do."""

    products = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ in ("matmul", "baddbmm"):
            self.products += 1
            bits = [(factor.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF for factor in args[-2:]]
            args = (*args[:-2], *(factor.view(torch.float32) for factor in bits))
        return func(*args, **(kwargs or {}))


def by_products_in_tf32(w):
    with TF32():
        return entropy_and_gradient_by_products(w)


def by_autograd(w):
    w = w.clone().requires_grad_()
    entropy = rank_entropy(w)
    return entropy.detach(), torch.autograd.grad(entropy.sum(), w)[0]


FLOAT32_ROUTES = [entropy_and_gradient, by_autograd, entropy_and_gradient_by_products]
ROUTES = [*FLOAT32_ROUTES, by_products_in_tf32]


def reference(w):
    """Autograd through float64 singular values, which shares nothing with the closed form."""
    w = w.double().requires_grad_()
    sigma = torch.linalg.svdvals(w)
    p = sigma / sigma.sum(-1, keepdim=True)
    entropy = -(p * p.log()).sum(-1)
    return entropy.detach(), torch.autograd.grad(entropy.sum(), w)[0]


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def conditioned(m, n, condition):
    rank = min(m, n)
    u, v = (torch.linalg.qr(random(size, rank, seed=seed).double())[0] for seed, size in enumerate((m, n)))
    return (u * torch.logspace(0, -math.log10(condition), rank).double() @ v.T).float()


def relative_error(value, truth):
    return float((value - truth).norm() / truth.norm())


def test_worked_example():
    w = torch.tensor([[0.0, 3.0, 0.0], [-1.0, 0.0, 0.0]])
    entropy = -(0.75 * math.log(0.75) + 0.25 * math.log(0.25))
    assert [float(part) for part in spectrum(w)] == pytest.approx([entropy, math.exp(entropy), 10 / 9])
    slope_3, slope_1 = (-(math.log(p) + entropy) / 4 for p in (0.75, 0.25))
    expected = torch.tensor([[0, slope_3, 0], [-slope_1, 0, 0]])
    torch.testing.assert_close(entropy_and_gradient(w), (torch.tensor(entropy), expected))


@pytest.mark.parametrize("route", FLOAT32_ROUTES)
@pytest.mark.parametrize("shape", [(96, 96), (256, 23), (17, 128)])
@pytest.mark.parametrize("condition", [None, 1e1, 1e3, 1e5])
def test_agrees_with_float64_svd(route, shape, condition):
    w = conditioned(*shape, condition) if condition else random(*shape)
    (entropy, gradient), (true_entropy, true_gradient) = route(w), reference(w)
    assert float(entropy) == pytest.approx(float(true_entropy), abs=1e-3)
    assert relative_error(gradient, true_gradient) < 5e-3


@pytest.mark.parametrize("condition", [1e1, 1e3, 1e5, 1e6])
def test_products_resolve_small_singular_values_in_tf32(condition):
    w = conditioned(96, 96, condition)
    with TF32() as rounding:
        gradient = entropy_and_gradient_by_products(w)[1]
    assert rounding.products == 54
    assert relative_error(gradient, reference(w)[1]) < 2e-2


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("w", "expected"),
    [
        (torch.zeros(8, 5), 0.0),
        (torch.eye(64), math.log(64)),
        (torch.ones(64, 32), 0.0),
        (random(64, 1) * random(1, 48), 0.0),
        (torch.diag(torch.tensor([2.0, 2.0, 0.0])), math.log(2)),
        (random(1, 9), 0.0),
        (random(9, 1), 0.0),
    ],
)
def test_degenerate_matrices_have_bounded_gradients(route, w, expected):
    entropy, gradient = route(w)
    assert float(entropy) == pytest.approx(expected, abs=1e-2)
    assert float(spectrum(w).entropy) == pytest.approx(expected, abs=1e-4)
    assert gradient.shape == w.shape
    # No slope can exceed |log p| / S, and p is resolved down to about e⁻¹⁷.
    assert torch.linalg.matrix_norm(gradient, 2) * w.norm() < 17


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("shape", [(7, 5), (33, 64), (1, 6)])
@pytest.mark.parametrize("poison", [math.nan, math.inf, -math.inf])
def test_a_broken_matrix_is_nan_and_spares_the_others(route, shape, poison):
    healthy = random(3, *shape)
    broken = healthy.clone()
    broken[1, 0, 2] = poison
    for got, expected in zip(
        [*route(broken), *spectrum(broken)], [*route(healthy), *spectrum(healthy)], strict=True
    ):
        assert got[1].isnan().all()
        assert torch.equal(got[[0, 2]], expected[[0, 2]])


@pytest.mark.parametrize("fails_in", [(torch.float32,), (torch.float32, torch.float64)])
def test_an_svd_that_does_not_converge_spares_the_others(monkeypatch, fails_in):
    w = random(3, 16, 8)
    w[1, 0, 0] = 0
    expected, svd = entropy_and_gradient(w), torch.linalg.svd

    def unreliable(matrices, **options):
        if matrices.dtype in fails_in and (matrices[..., 0, 0] == 0).any():
            raise torch.linalg.LinAlgError("failed to converge")
        return svd(matrices, **options)

    monkeypatch.setattr(torch.linalg, "svd", unreliable)
    for got, wanted in zip(entropy_and_gradient(w), expected, strict=True):
        assert torch.equal(got[[0, 2]], wanted[[0, 2]])
        if torch.float64 in fails_in:
            assert got[1].isnan().all()
        else:
            torch.testing.assert_close(got[1], wanted[1])


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 12), st.integers(1, 12), st.integers(-30, 30), st.sampled_from(ROUTES))
def test_entropy_ignores_scale_and_matches_scipy(m, n, exponent, route):
    w = random(2, 3, m, n, seed=m * n)
    expected = scipy.stats.entropy(np.linalg.svd(w.double().numpy(), compute_uv=False), axis=-1)
    scaled = w * 10.0**exponent
    entropy, gradient = route(scaled)
    np.testing.assert_allclose(entropy, expected, atol=1e-2)
    np.testing.assert_allclose(spectrum(scaled).entropy, expected, atol=1e-6)
    assert (gradient * scaled).sum((-2, -1)).abs().max() < 1e-4  # rescaling W changes nothing


def test_gradient_matches_finite_differences():
    assert torch.autograd.gradcheck(rank_entropy, random(2, 4, 3).double().requires_grad_())


def test_works_under_vmap_and_grad():
    w = random(5, 3, 4)
    entropy, gradient = (part.float() for part in reference(w.transpose(0, 1)))
    torch.testing.assert_close(torch.func.vmap(rank_entropy, 1)(w), entropy)
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(rank_entropy), 1)(w), gradient)
    outside = torch.func.grad(lambda x: torch.func.vmap(rank_entropy, 1)(x).sum())(w)
    torch.testing.assert_close(outside.transpose(0, 1), gradient)


def test_a_second_derivative_is_refused_and_not_silently_zero():
    w = random(4, 3).requires_grad_()
    (gradient,) = torch.autograd.grad(rank_entropy(w), w, create_graph=True)
    with pytest.raises(UserError, match="second derivative"):
        gradient.square().sum().backward()


def test_products_trace_as_one_graph_that_reads_no_value():
    w = random(2, 6, 9)
    compiled = torch.compile(entropy_and_gradient_by_products, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(w), entropy_and_gradient_by_products(w))
    assert entropy_and_gradient_by_products(w.to("meta"))[1].shape == w.shape  # meta tensors have no values


def test_a_kernel_has_a_row_per_output_channel():
    kernel = random(4, 3, 2, 2)
    assert torch.equal(as_matrix(kernel), torch.stack([channel.reshape(12) for channel in kernel]))


@pytest.mark.parametrize("w", [torch.ones(3), torch.ones(2, 0), torch.ones(2, 2, dtype=torch.int64)])
def test_refuses_what_is_no_matrix(w):
    with pytest.raises(UserError, match="float matrices"):
        rank_entropy(w)


@pytest.mark.parametrize(
    ("name", "unwanted"), [("rank_entropy", {"sklearn", "lingam"}), ("causal_effects", {"torch", "lingam"})]
)
def test_each_method_loads_only_its_own_libraries(name, unwanted):
    code = f"import sys; from rllib_ext.methods import {name}; print(*sys.modules)"
    assert not unwanted & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
