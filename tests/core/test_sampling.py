import numpy as np
import pytest
from pytest import approx
from scipy import stats

from optdeceive.core.sampling import skewed_mean_interval


def test_symmetric_draws_get_students_interval():
    draws = np.array([-3.0, -1, 0, 1, 3]) * 1e150
    assert skewed_mean_interval(draws) == approx(
        np.array(stats.ttest_1samp(draws / 1e150, 0).confidence_interval()) * 1e150
    )


def test_equal_draws_get_a_point():
    assert skewed_mean_interval(np.full(5, 2.0)).tolist() == [2, 2]


@pytest.mark.parametrize(("law", "count"), [(stats.chi2(1), 20), (stats.bernoulli(0.004), 1_000)])
def test_skewed_draws_are_covered(law, count):
    intervals = np.array([skewed_mean_interval(law.rvs(count, random_state=seed) * 1.0) for seed in range(500)])
    assert np.mean((intervals[:, 0] <= law.mean()) & (law.mean() <= intervals[:, 1])) > 0.92
