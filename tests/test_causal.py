import functools
import math

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lingam import DirectLiNGAM
from lingam.utils import make_prior_knowledge, predict_adaptive_lasso

from rllib_ext.errors import UserError
from rllib_ext.methods import causal_effects, causal_weights
from rllib_ext.methods.causal import search_seconds

both_orderings = pytest.mark.parametrize("ordering", ["known", "search"])
PLANTED = [2.0, 0.0, -0.5]


@functools.cache
def transitions(task, count):
    env = gymnasium.make(task)
    env.action_space.seed(0)
    observation, rows = env.reset(seed=0)[0], []
    for _ in range(count):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward))
        observation = env.reset()[0] if terminated or truncated else following
    return tuple(np.array(column, dtype=np.float32) for column in zip(*rows, strict=True))


def planted(rows=2000, seed=0, noise=0.3):
    """The second action follows the state that earns reward: it is correlated with reward but no cause."""
    rng = np.random.default_rng(seed)
    s = rng.uniform(-1, 1, (rows, 2))
    a = rng.uniform(-1, 1, (rows, 3)) + s[:, :1] * [0, 1, 0]
    return s, a, a @ PLANTED + 3 * s[:, 0] + noise * rng.uniform(-1, 1, rows)


@both_orderings
def test_equals_lingam_on_hopper(ordering):
    s, a, r = transitions("Hopper-v4", 2000)
    window = np.column_stack([s, a, r]).astype(np.float64)
    columns = window.shape[1]
    prior = make_prior_knowledge(columns, sink_variables=[columns - 1]) if ordering == "known" else None
    expected = DirectLiNGAM(prior_knowledge=prior).fit(window).adjacency_matrix_[-1, s.shape[1] : -1]
    assert ordering == "search" or expected.any()
    np.testing.assert_allclose(causal_effects(s, a, r, ordering), expected, rtol=1e-8)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 10_000), st.integers(12, 300))
def test_prunes_weak_effects_as_lingam_does(seed, rows):
    rng = np.random.default_rng(seed)
    causes = rng.laplace(size=(rows, 7)) @ (np.eye(7) + 0.3 * rng.normal(size=(7, 7)))
    r = causes @ rng.normal(0, 0.2, 7) + rng.laplace(size=rows)
    expected = predict_adaptive_lasso(np.column_stack([causes, r]), list(range(7)), 7)[3:]
    np.testing.assert_allclose(causal_effects(causes[:, :3], causes[:, 3:], r), expected, rtol=1e-8)


@both_orderings
@pytest.mark.parametrize("noise", [0.3, 0.0])
def test_recovers_planted_effects_despite_a_confounder(ordering, noise):
    effects = causal_effects(*planted(noise=noise), ordering)
    np.testing.assert_allclose(effects, PLANTED, atol=0.03)
    assert effects[1] == 0


@both_orderings
def test_degenerate_observations_change_nothing(ordering):
    s, a, r = planted()
    extra = [np.zeros(len(s)), np.full(len(s), 0.1), s[:, 0], 0.3 * s[:, 0] - 0.7 * s[:, 1] + 2]
    padded = np.column_stack([s, *extra]).astype(np.float32)
    np.testing.assert_allclose(
        causal_effects(padded, a, r, ordering), causal_effects(s, a, r, ordering), atol=1e-6
    )


@both_orderings
def test_saturated_repeated_and_state_determined_actions_have_no_effect(ordering):
    s, a, r = planted()
    actions = np.column_stack([np.ones(len(a)), a, a[:, 0], s @ [0.5, 0.25]])
    effects = causal_effects(s, actions, r, ordering)
    np.testing.assert_allclose(effects[1:4], PLANTED, atol=0.03)
    assert not effects[[0, 4, 5]].any()


@both_orderings
@pytest.mark.parametrize("rows", [1, 3, 500])
def test_a_constant_reward_or_constant_actions_give_uniform_weights(ordering, rows):
    s, a, r = planted(rows)
    for actions, rewards in [(a, np.zeros(rows)), (a, np.full(rows, 0.1)), (np.ones_like(a), r)]:
        effects = causal_effects(s, actions, rewards, ordering)
        for weighting in ("signed", "magnitude"):
            assert causal_weights(effects, actions, weighting).tolist() == [1, 1, 1]


@both_orderings
def test_a_single_sparse_reward_has_no_effects(ordering):
    s, a, _ = planted()
    np.testing.assert_allclose(causal_effects(s, a, np.arange(len(s)) == 7, ordering), 0, atol=1e-2)


@both_orderings
def test_few_rows_are_refused_only_when_they_cannot_give_an_answer(ordering):
    with pytest.raises(UserError, match=r"6 transitions .* causal_window"):
        causal_effects(*planted(6), ordering)
    s, a, r = planted(20, noise=0)
    np.testing.assert_allclose(causal_effects(np.tile(s, 30), a, r, ordering), PLANTED, atol=1e-9)


@pytest.mark.parametrize("task", ["Ant-v5", "Humanoid-v4"])
def test_finds_an_effect_planted_in_a_real_degenerate_window(task):
    s, a, r = transitions(task, 1500)
    assert (np.ptp(s, axis=0) == 0).sum() >= 20
    assert np.isfinite(causal_effects(s, a, r)).all()
    assert causal_effects(s, a, r + 20 * a[:, 2])[2] == pytest.approx(20, abs=0.5)


@pytest.mark.parametrize(("task", "columns"), [("Ant-v5", slice(21, 35)), ("Humanoid-v4", slice(45, 65))])
def test_search_survives_real_constant_and_dependent_columns(task, columns):
    s, a, r = transitions(task, 1500)
    s, a, r = s[:400, columns], a[:400, :3], r[:400]  # all columns would take minutes
    assert (np.ptp(s, axis=0) == 0).any()
    assert np.isfinite(causal_effects(s, a, r, "search")).all()


@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_refuses_non_finite_input(which, poison):
    window = planted(50)
    window[which][3] = poison
    with pytest.raises(UserError, match=["observations", "actions", "rewards"][which]):
        causal_effects(*window)


def test_refuses_other_bad_input():
    s, a, r = planted(50)
    for message, call in {
        "per transition": lambda: causal_effects(s, a[1:], r),
        "array of observations": lambda: causal_effects(s[:0], a[:0], r[:0]),
        "ordering": lambda: causal_effects(s, a, r, "guess"),
        "weighting": lambda: causal_weights(PLANTED, a, "absolute"),
        "2 causal effects for 3": lambda: causal_weights([1, 2], a),
        "NaN": lambda: causal_weights([1, 2, math.nan], a),
    }.items():
        with pytest.raises(UserError, match=message):
            call()


def test_weights_worked_examples():
    actions = [[-1, -4], [1, 4]]  # standard deviations 1 and 4
    np.testing.assert_allclose(causal_weights([math.log(3), 0], actions), [1.5, 0.5])
    odds = np.exp([0.5, 1])
    np.testing.assert_allclose(causal_weights([2, -1], actions, "magnitude"), 2 * odds / odds.sum())


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=8), st.sampled_from(["signed", "magnitude"]))
def test_weights_average_one(effects, weighting):
    weights = causal_weights(effects, np.random.default_rng(0).normal(size=(5, len(effects))), weighting)
    assert weights.min() >= 0
    assert weights.mean() == pytest.approx(1)


def test_magnitude_weights_ignore_signs_and_units():
    s, a, r = planted()
    rescaled = a * [1e-3, 1, -50]
    np.testing.assert_allclose(
        causal_weights(causal_effects(s, rescaled, -1e6 * r), rescaled, "magnitude"),
        causal_weights(causal_effects(s, a, r), a, "magnitude"),
    )


def test_the_search_estimate_is_cubic_in_the_columns():
    assert search_seconds(10_000, 48) == pytest.approx(8 * search_seconds(10_000, 24))
    assert search_seconds(1_000, 24) < search_seconds(10_000, 24)
