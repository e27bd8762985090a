"""Bootstrap bias correction of the error of the selected candidate (Tsamardinos et al. 2018)."""

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.sampling.bootstrap import draw_multiplicities
from simkit.kernels.simd.vector import LANES, broadcast, load_masked, store_masked

_TIE_TOLERANCE = 1e-12  # relative to the minimum in-bag loss


@inline_kernel
def _find_first_minimum(totals: np.ndarray, M: int) -> int:
    """Return the first index of `totals[:M]` that ties with the minimum, ignoring NaN."""
    minimum, index = np.inf, 0
    for m in range(M):
        minimum = totals[m] if totals[m] < minimum else minimum
    while index < M - 1 and not totals[index] <= minimum + _TIE_TOLERANCE * abs(minimum):
        index += 1
    return index


@kernel
def score_bootstrap_selections(
    keys: np.ndarray,
    sums: np.ndarray,
    sizes: np.ndarray,
    unit_counts: np.ndarray,
    multiplicities: np.ndarray,
    totals: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill `scores` (B, R) with the mean out-of-bag loss of the candidate with the minimum in-bag loss.

    Each of `keys` (B, R) resamples the first `unit_counts[b]` units, again if none is out of bag. `sums`
    (B, n, M) holds each unit's sum of `sizes` (B, n) losses. A tie selects the first candidate.
    `multiplicities` (n,) and `totals` (M,) are scratch.
    """
    M = sums.shape[2]
    for b in range(keys.shape[0]):
        for r in range(keys.shape[1]):
            first_draw, out_of_bag_count = 0, 0
            while out_of_bag_count == 0 and unit_counts[b] > 1:
                draw_multiplicities(keys[b, r], first_draw, unit_counts[b], multiplicities)
                first_draw += unit_counts[b]
                for unit in range(unit_counts[b]):
                    out_of_bag_count += sizes[b, unit] * (multiplicities[unit] == 0)
            for m in range(0, M, LANES):
                total = broadcast(0.0)
                for unit in range(unit_counts[b]):
                    total += float(multiplicities[unit]) * load_masked(sums, (b, unit, m), M - m)
                store_masked(totals, (m,), M - m, total)
            selected, out_of_bag_sum = _find_first_minimum(totals, M), 0.0
            for unit in range(unit_counts[b]):
                out_of_bag_sum += sums[b, unit, selected] * (multiplicities[unit] == 0)
            scores[b, r] = out_of_bag_sum / out_of_bag_count if out_of_bag_count else np.nan
