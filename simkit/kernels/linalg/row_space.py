"""Map coefficients from the coordinates of a row space to the original columns."""

import numpy as np

from simkit.kernels.compiler import kernel
from simkit.kernels.simd.vector import LANES, broadcast, load_masked, load_vector, store_vector


@kernel
def map_to_original_columns(
    coef: np.ndarray, factors: np.ndarray, rows: np.ndarray, workspace: np.ndarray, out: np.ndarray
) -> None:
    """Map the slopes w in `coef` (B, S, 1 + r, M) to `rows.T @ inv(U) @ w` in `out` (B, S, 1 + p, M).

    `rows` is (B, r, p). `factors` (B, >= r, >= r) holds each upper triangular U, whose zero rows are skipped.
    `workspace` is (2, padded p).
    """
    r, p = rows.shape[1:]
    weights, slopes = workspace[0], workspace[1]
    for b in range(len(coef)):
        for s in range(coef.shape[1]):
            for m in range(coef.shape[3]):
                for i in range(r - 1, -1, -1):
                    remainder = coef[b, s, 1 + i, m]
                    for k in range(r - 1, i, -1):
                        remainder -= factors[b, i, np.uintp(k)] * weights[np.uintp(k)]
                    weights[i] = remainder / factors[b, i, i] if factors[b, i, i] else 0.0
                for j in range(0, p, LANES):
                    store_vector(slopes, (j,), broadcast(0.0))
                for i in range(r):
                    weight = weights[i]
                    for j in range(0, p, LANES):
                        store_vector(
                            slopes,
                            (j,),
                            load_vector(slopes, (j,)) + weight * load_masked(rows, (b, i, j), p - j),
                        )
                out[b, s, 0, m] = coef[b, s, 0, m]
                for j in range(p):
                    out[b, s, 1 + j, m] = slopes[j]
