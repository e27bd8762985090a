import numpy as np
import pytest
from scipy import stats

from simkit.kernels.scoring.normal_integrals import compute_folded_normal_means


@pytest.mark.parametrize("deviation", [0.3, np.linspace(0.1, 3, 203)])
def test_folded_normal_means_match_scipy(deviation):
    means = np.linspace(-12, 12, 203)
    expected = stats.foldnorm.mean(np.abs(means) / deviation, scale=deviation)
    compute_folded_normal_means(means, np.ravel(deviation))
    assert means == pytest.approx(expected, rel=1e-11)


def test_folded_normal_means_equal_absolute_value_at_zero_deviation():
    means = np.array([0, -2, np.nan])
    compute_folded_normal_means(means, np.zeros(1))
    np.testing.assert_array_equal(means, [0, 2, np.nan])
