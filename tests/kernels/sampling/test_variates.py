import numpy as np
import pytest
from scipy import stats
from support.monte_carlo import assert_close

from simkit.kernels.sampling.variates import (
    compute_layer_edges,
    draw_standard_normal,
    draw_uniform,
    make_generator,
)


def test_draw_uniform_matches_numpy_stream():
    rng, reference_rng = make_generator(5), make_generator(5)
    assert np.array_equal(draw_uniform(rng, 30, 7), reference_rng.random((30, 7)))
    assert rng.random() == reference_rng.random()


def test_layer_edges_give_equal_areas():
    edges = compute_layer_edges()
    areas = edges[1:-1] * np.diff(np.exp(-(edges[1:] ** 2) / 2))
    assert areas == pytest.approx(areas[0], rel=1e-8)


def test_draw_standard_normal_matches_normal_histogram():
    draws = draw_standard_normal(make_generator(0), 8_000_000)
    bin_edges = np.array([-np.inf, -4.4, -4.04, -3.6, *np.linspace(-3, 3, 121), 3.6, 4.04, 4.4, np.inf])
    expected = len(draws) * np.diff(stats.norm.cdf(bin_edges))
    counts = np.histogram(draws, bin_edges)[0]
    assert_close(counts, expected, np.sqrt(expected))
    assert_close(((counts - expected) ** 2 / expected).sum(), len(counts) - 1, np.sqrt(2 * len(counts)))


def test_draw_standard_normal_accepts_other_bit_generators():
    rng = np.random.default_rng(0)
    first, second = (draw_standard_normal(rng, 20_000) for _ in range(2))
    assert abs(first.mean()) < 4 / np.sqrt(20_000)
    assert abs(first @ second / 20_000) < 4 / np.sqrt(20_000)
    assert (first == draw_standard_normal(np.random.default_rng(0), 20_000)).all()
