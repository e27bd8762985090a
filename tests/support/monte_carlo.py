"""Assertions with a tolerance in Monte Carlo standard errors."""

import numpy as np

STANDARD_ERRORS = 4


def assert_close(value, expected, mcse):
    """Assert agreement within four standard errors `mcse`, plus rounding error for exact values."""
    value, expected, mcse = (np.asarray(array, float) for array in (value, expected, mcse))
    assert np.all(np.abs(value - expected) <= STANDARD_ERRORS * mcse + 1e-9), (value, expected, mcse)


def assert_mean(values, expected):
    """Assert that the mean of `values` over the last axis is within four standard errors of `expected`."""
    values = np.asarray(values, float)
    assert_close(values.mean(-1), expected, values.std(-1, ddof=1) / np.sqrt(values.shape[-1]))
