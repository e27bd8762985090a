"""Lower bounds on the residual sum of squares (RSS), with which the subset search prunes branches.

Z (h, w) holds the columns of X, and y at index p, with the selected columns projected out. `squares` (w,)
holds their sums of squares, with 0 for a column that is not a candidate. Bounds are computed from cross
products, which lose precision, so each is relaxed by its rounding error. They never rank two subsets.
"""

import numpy as np

from simkit.kernels.compiler import inline_kernel
from simkit.kernels.linalg.single_matrix import LANE_INDICES, ZERO, fill_vector, multiply_tile
from simkit.kernels.simd.vector import LANES, broadcast, load_vector, maximum, sqrt, store_vector, where

_MAX_INFLATION = 1e7  # of the summed variance inflation factors
_MIN_DETERMINANT = 1e-6  # of a pair's correlation matrix
PAIR_GAIN_TOLERANCE = 1e-8  # the error of `compute_pair_gains`, relative to the RSS


@inline_kernel
def sweep_column(H: np.ndarray, k: int, p: int, squares: np.ndarray) -> None:
    """Apply the sweep operator to H (w, w), which adds column k to the regression or removes it.

    H[i, j] -= H[i, k] H[k, j] / H[k, k], for the rows of the candidates and of y only.
    """
    scale = 1 / H[k, k]
    H[k, k] -= 1  # so that the update below also rescales column k
    for i in range(p + 1):
        if squares[i] > 0 and i != k:
            factor = H[i, k] * scale
            for j in range(0, p + 1, LANES):
                store_vector(H, (i, j), load_vector(H, (i, j)) - factor * load_vector(H, (k, j)))
    for j in range(0, p + 1, LANES):
        store_vector(H, (k, j), load_vector(H, (k, j)) * scale)
    H[k, k] = -scale


@inline_kernel
def fit_all_candidates(Z: np.ndarray, p: int, squares: np.ndarray, H: np.ndarray) -> tuple[int, float]:
    """Regress y on all candidates, with each column scaled to norm 1.

    H (w, w) receives minus the inverse Gram matrix, with the slopes in row p and the RSS at [p, p]. Returns
    -1 and the rounding error of bounds computed from H or, if the candidates are nearly collinear, one of
    the collinear columns and infinity.
    """
    scales = H[p + 1]
    for i in range(0, p + 1, LANES):
        for j in range(0, p + 1, LANES):
            products = multiply_tile(Z, i, Z, j, ZERO, len(Z))
            for a in range(LANES):
                store_vector(H, (i + a, j), products[a])
    for j in range(0, p + 1, LANES):
        store_vector(
            scales, (j,), where(load_vector(squares, (j,)) > 0, 1 / sqrt(load_vector(squares, (j,))), 0.0)
        )
    for i in range(p + 1):
        for j in range(0, p + 1, LANES):
            store_vector(H, (i, j), load_vector(H, (i, j)) * load_vector(scales, (j,)) * scales[i])
    for k in range(p):
        if squares[k] > 0:
            if not H[k, k] * _MAX_INFLATION > 1:
                return k, np.inf
            sweep_column(H, k, p, squares)
    inflation, max_inflation_column = 0.0, -1
    for k in range(p):
        if squares[k] > 0:
            inflation -= H[k, k]
            if max_inflation_column < 0 or H[k, k] < H[max_inflation_column, max_inflation_column]:
                max_inflation_column = k
    if not inflation < _MAX_INFLATION:
        return max_inflation_column, np.inf
    return -1, 1e-14 * inflation * np.sqrt(inflation)


@inline_kernel
def find_max_unpruned_size(
    H: np.ndarray,
    p: int,
    squares: np.ndarray,
    rss_scale: float,
    error: float,
    limits: np.ndarray,
    max_additions: int,
    scratch: np.ndarray,
) -> tuple[int, int]:
    """Return how many candidates can be added without being pruned, and the costliest one to remove.

    `limits[t]` is the RSS to improve on with t <= `max_additions` more columns. H and its `error` are in
    units of `rss_scale`. Removing candidate k from the full regression costs H[k, p]^2 / -H[k, k], and
    removing several costs at least the maximum of their costs. `scratch` is (2, w).
    """
    costs, removable_counts = scratch[0], scratch[1]
    candidate_count, costliest_column, max_cost = 0, -1, -1.0
    for k in range(p):
        if squares[k] > 0:
            costs[candidate_count] = cost = H[k, p] * H[k, p] / -H[k, k]
            candidate_count += 1
            if cost > max_cost:
                costliest_column, max_cost = k, cost
    max_additions = min(max_additions, candidate_count)
    for start in range(max_additions - max_additions % LANES, -1, -LANES):
        slack = load_vector(limits, (start,)) / rss_scale - (H[p, p] - error)
        removable = where(slack > 0, 0.0, -np.inf)
        for k in range(candidate_count):
            removable += where(slack > costs[k], 1.0, 0.0)
        store_vector(removable_counts, (0,), removable)
        for t in range(min(max_additions, start + LANES - 1), start - 1, -1):
            if removable_counts[t - start] >= candidate_count - t:
                return t, costliest_column
    return 0, costliest_column


@inline_kernel
def compute_pair_gains(
    Z: np.ndarray, p: int, squares: np.ndarray, products: np.ndarray, scratch: np.ndarray, gains: np.ndarray
) -> None:
    """Fill `gains` (w,) with the maximum RSS reduction from each candidate paired with a later one.

    `products` (w,) is Z'y. Unit columns with correlation rho and products a and b with y reduce the RSS by
    a^2 + (b - rho a)^2 / (1 - rho^2). A nearly collinear pair gets infinity. `scratch` is (2, w).
    """
    scales, projections = scratch[0], scratch[1]
    width = p
    while not squares[width - 1] > 0:
        width -= 1
    for j in range(0, width, LANES):
        is_candidate = (load_vector(squares, (j,)) > 0) & (load_vector(LANE_INDICES, (0,)) < width - j)
        store_vector(scales, (j,), where(is_candidate, 1 / sqrt(load_vector(squares, (j,))), 0.0))
        store_vector(projections, (j,), load_vector(products, (j,)) * load_vector(scales, (j,)))
    fill_vector(gains, -np.inf)
    for j in range(0, width, LANES):
        max_gain = broadcast(0.0)
        for i in range(j, width, LANES):
            cross_products = multiply_tile(Z, i, Z, j, ZERO, len(Z))
            for a in range(LANES):
                rho = cross_products[a] * load_vector(scales, (j,)) * scales[i + a]
                partial_projection = load_vector(projections, (j,)) - rho * projections[i + a]
                determinant = 1 - rho * rho
                gain = (
                    projections[i + a] * projections[i + a]
                    + partial_projection * partial_projection / determinant
                )
                gain = where(determinant > _MIN_DETERMINANT, gain, np.inf)
                max_gain = maximum(max_gain, where(load_vector(LANE_INDICES, (0,)) < i + a - j, gain, 0.0))
        store_vector(gains, (j,), max_gain)
