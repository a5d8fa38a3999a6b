import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from forgebench.report.compare.statistics import bootstrap_intervals, holm, permutation_p_values
from forgebench.report.site.axes import distribution, round_ticks


@pytest.mark.parametrize("count", [1, 2, 5, 300])
def test_identical_methods_give_p_one(count):
    assert permutation_p_values({"m": [0.0] * count}) == {"m": 1.0}


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=8))
def test_small_samples_match_a_count_over_every_sign_flip(differences):
    sums = [abs(np.dot(signs, differences)) for signs in product((1, -1), repeat=len(differences))]
    expected = np.mean([total >= abs(sum(differences)) for total in sums])
    assert permutation_p_values({"m": differences})["m"] == pytest.approx(expected)


def test_about_five_percent_of_null_tests_are_false_positives():
    rng = np.random.default_rng(1)
    # Two equally good methods on objects of very different difficulty.
    difficulty = rng.lognormal(size=(2000, 40))
    differences = difficulty * (rng.exponential(size=difficulty.shape) - rng.exponential(size=difficulty.shape))
    p_values = permutation_p_values({str(index): row for index, row in enumerate(differences)})
    assert 0.035 < np.mean([p < 0.05 for p in p_values.values()]) < 0.065  # three standard errors
    families = [dict(list(p_values.items())[start : start + 10]) for start in range(0, 2000, 10)]
    assert np.mean([min(holm(family).values()) < 0.05 for family in families]) < 0.096


def test_a_real_difference_agrees_with_the_t_test():
    differences = np.random.default_rng(2).normal(0.15, 1, 200)
    assert permutation_p_values({"m": differences})["m"] == pytest.approx(
        stats.ttest_1samp(differences, 0).pvalue, abs=0.01
    )


def test_holm_on_a_worked_example():
    adjusted = holm({"a": 0.01, "b": 0.04, "c": 0.03, "d": 0.005, "e": 0.9})
    assert adjusted == pytest.approx({"d": 0.025, "a": 0.04, "c": 0.09, "b": 0.09, "e": 0.9})


def test_intervals_match_normal_theory_and_do_not_depend_on_other_columns():
    values = np.random.default_rng(3).normal(20, 3, 300)
    low, high = bootstrap_intervals({"m": values})["m"]
    reach = 1.96 * values.std() / math.sqrt(300)
    assert (low, high) == pytest.approx((values.mean() - reach, values.mean() + reach), abs=0.05 * reach)
    assert bootstrap_intervals({"x": values * 2, "y": values[:9], "m": values})["m"] == pytest.approx((low, high))


def test_one_object_or_an_infinite_value_has_no_interval():
    assert bootstrap_intervals({"one": [1.0], "inf": [1.0, math.inf], "same": [2.0, 2.0]}) == {"same": (2.0, 2.0)}


@given(st.floats(-200, 200), st.floats(0, 100))
def test_chart_ticks_enclose_the_data(low, span):
    ticks = round_ticks(low, low + span)
    assert 2 <= len(ticks) <= 6
    assert ticks[0] - 1e-9 <= low
    assert low + span <= ticks[-1] + 1e-9


def test_a_distribution_names_its_outliers_and_counts_infinite_values():
    chart = distribution({"m": {"a": 1, "b": 2, "c": 3, "d": 4, "far": 20, "equal": math.inf}})
    assert (chart.spreads["m"].median, chart.spreads["m"].outliers, chart.infinite) == (3, [("far", 20, 100)], 1)
