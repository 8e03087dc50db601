import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_ext.errors import UserError
from rllib_ext.methods.dormancy import dormancy, dormant_neurons, reset_strength, soft_reset_

# Row norms 5, 0, 1 and 10 have mean 4, so the scores are 1.25, 0, 0.25 and 2.5.
LAYER = torch.tensor([[3.0, -4.0], [0.0, 0.0], [1.0, 0.0], [6.0, 8.0]])


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [(0, [0, 1, 0, 0]), (0.24, [0, 1, 0, 0]), (0.25, [0, 1, 1, 0]), (2, [1, 1, 1, 0])],
)
def test_worked_example(threshold, expected):
    assert dormant_neurons(LAYER, threshold).tolist() == expected


def test_a_layer_without_gradient_is_wholly_dormant():
    assert dormant_neurons(torch.zeros(3, 2), 0.0).all()


def test_dormancy_counts_neurons_and_does_not_average_layers():
    assert float(dormancy([LAYER, torch.zeros(2, 4), torch.ones(1, 2)], 0.05)) == pytest.approx(3 / 7)


def test_each_run_has_its_own_threshold_and_a_broken_one_is_nan():
    pack = LAYER.repeat(4, 1, 1)  # as many runs as neurons, so a threshold on the wrong axis would fit too
    pack[3, 0, 0] = math.inf
    result = dormancy([pack], torch.tensor([0.05, 0.3, 2.0, 0.05]))
    assert result[:3].tolist() == [0.25, 0.5, 0.75]
    assert result[3].isnan()


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(-100, 100))
def test_dormancy_ignores_the_gradients_scale(exponent):
    assert float(dormancy([LAYER * 2.0**exponent], 0.3)) == 0.5


def test_a_network_needs_a_layer():
    with pytest.raises(UserError, match="at least one layer"):
        dormancy([], 0.05)


def test_reset_strength_is_clipped_per_run():
    eta = reset_strength(torch.tensor([0.0, 0.25, 1.0, math.nan]), 0.125, torch.tensor([1, 1, 0.5, 1]))
    assert eta.tolist() == [0.125, 0.25, 0.5, 0.0]


def test_soft_reset_worked_example():
    parameter = torch.nn.Parameter(torch.tensor([4.0, -8.0]))
    address = parameter.data_ptr()
    soft_reset_(parameter, torch.tensor([0.0, 4.0]), 0.25)
    assert parameter.tolist() == [3.0, -5.0]
    assert parameter.data_ptr() == address


def test_eta_zero_keeps_every_bit_and_eta_one_is_the_fresh_draw():
    before = torch.tensor([[-0.0, math.inf, 0.1], [1e8, -3.0, 0.1]])
    parameter, fresh = before.clone(), torch.tensor([0.3, 0.7, -0.9])
    soft_reset_(parameter, fresh, torch.tensor([[0.0], [1.0]]))
    assert torch.equal(parameter[0].view(torch.int32), before[0].view(torch.int32))
    assert torch.equal(parameter[1], fresh)
