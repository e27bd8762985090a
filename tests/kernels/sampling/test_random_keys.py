import numpy as np
from support.monte_carlo import assert_close

from simkit.kernels.sampling.bootstrap import draw_resamples
from simkit.kernels.sampling.random_keys import derive_keys, draw_permutations

KEYS = derive_keys(np.arange(200, dtype=np.uint64), "test", range(240)).ravel()


def test_draw_permutations_is_uniform():
    counts = np.unique(draw_permutations(KEYS, 4), axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert_close(counts, len(KEYS) / 24, np.sqrt(len(KEYS) / 24))


def test_draw_resamples_is_multinomial():
    _, train = draw_resamples(KEYS[None], np.arange(3, dtype=np.int32)[None])
    resamples, counts = np.unique(train[0], axis=0, return_counts=True)
    assert len(counts) == 10
    orderings = np.array([{1: 1, 2: 3, 3: 6}[len(set(rows))] for rows in resamples])
    expected = len(KEYS) * orderings / 27
    assert_close(counts, expected, np.sqrt(expected))
