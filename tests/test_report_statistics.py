import itertools
import math
import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_ext.report.statistics import band, probability_of_improvement, spearman, stratified_iqm
from rllib_ext.report.table import number
from rllib_ext.report.variants import show_values

quick = settings(derandomize=True, max_examples=30, deadline=None)
scores = st.lists(st.integers(-4, 4).map(float), min_size=1, max_size=7)


@quick
@given(st.lists(st.tuples(scores, scores), min_size=1, max_size=3))
def test_probability_of_improvement_counts_pairs_on_each_task(tasks):
    wins = [statistics.mean((a > b) + (a == b) / 2 for a in x for b in y) for x, y in tasks]
    ours, theirs = ([np.array(task[side]) for task in tasks] for side in (0, 1))
    estimate = probability_of_improvement(ours, theirs)
    assert estimate.value == pytest.approx(statistics.mean(wins))
    assert math.isnan(estimate.low) == any(len(side) == 1 for task in tasks for side in task)


@quick
@given(st.lists(scores, min_size=1, max_size=3))
def test_iqm_drops_a_quarter_at_each_end_and_repeats_in_any_order(tasks):
    pooled = sorted(itertools.chain(*tasks))
    quarter = len(pooled) // 4
    estimate = stratified_iqm([np.array(task) for task in tasks])
    assert estimate.value == pytest.approx(statistics.mean(pooled[quarter : len(pooled) - quarter]))
    np.testing.assert_array_equal(estimate, stratified_iqm([np.array(task[::-1]) for task in tasks]))


def test_the_bootstrap_never_moves_a_run_to_another_task():
    assert stratified_iqm([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)


def test_the_interval_matches_that_of_all_possible_resamples():
    tasks = [[0.0, 0.2, 0.9], [0.3, 0.5, 1.0]]
    resamples = itertools.product(*(itertools.product(task, repeat=3) for task in tasks))
    exact = np.quantile([statistics.mean(sorted(a + b)[1:-1]) for a, b in resamples], [0.025, 0.975])
    assert stratified_iqm([np.array(task) for task in tasks])[1:] == pytest.approx(exact, abs=0.03)


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=8))
def test_spearman_is_pearson_on_average_ranks(pairs):
    def ranks(values):
        return [sum(other < value for other in values) + values.count(value) / 2 for value in values]

    x, y = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    rho, n = spearman(np.array([*x, np.nan, 1.0]), np.array([*y, 1.0, np.nan]))
    defined = len(pairs) >= 3 and len(set(x)) > 1 and len(set(y)) > 1
    assert n == len(pairs)
    assert rho == pytest.approx(
        statistics.correlation(ranks(x), ranks(y)) if defined else np.nan, nan_ok=True
    )


def test_a_band_interpolates_within_each_run_and_never_beyond_it():
    short = np.array([0.0, 20.0]), np.array([0.0, 8.0])
    long = np.array([10.0, 20.0, 25.0, 30.0]), np.array([0.0, 4.0, np.nan, 5.0])
    result = band([short, long, (np.array([5.0]), np.array([np.nan]))])
    assert result.x.tolist() == [0, 10, 20, 30]
    assert result.n.tolist() == [1, 2, 2, 1]
    assert result.median.tolist() == [0, 2, 6, 5]
    assert (result.low.tolist(), result.high.tolist()) == ([0, 1, 5, 5], [0, 3, 7, 5])


@quick
@given(st.lists(st.floats(1e-6, 1e-5) | st.sampled_from([0.1, 0.10001, 0.3, 0.1 + 0.2]), unique=True))
def test_different_values_are_never_shown_alike(values):
    assert len(set(show_values(values))) == len(values)


@pytest.mark.parametrize(
    ("value", "error", "shown"),
    [
        (-12345.6, 0, "−12,346"),
        (2.34017, 0.00073, "2.34017"),
        (0.113, 3.2, "0.1"),
        (-0.01, 3.2, "0.0"),
        (0.1, 1e-18, "0.1000"),
        (0, 0, "0"),
        (3e-12, 0, "3.000e−12"),
        (4e30, 0, "4.000e+30"),
    ],
)
def test_numbers_show_the_digits_that_matter(value, error, shown):
    assert number(value, error) == shown
