"""Multinomial logistic regression by Newton's method, with preconditioned conjugate gradients (CG).

The Hessian of K classes and q = 1 + p columns is never formed: its product with a vector costs one pass over
the rows. The preconditioner is its diagonal or, once the passes have cost as much as a factorization, its K
diagonal blocks. Adding one vector to every class changes no probability, so all iterates sum to zero over
the classes.

Coefficient arrays are flat, with class k at k * C, where C is q rounded up to LANES. The design Z is that of
the module `gradient`, without signs. Its columns are centered, and scaled so that each penalty is 1.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.logistic.gradient import (
    TILE,
    accumulate_negative_gradient,
    compute_margins,
    reduce_gradient,
    round_up,
)
from simkit.kernels.logistic.hessian import allocate_factor, allocate_tiles, factor_hessian, solve_hessian
from simkit.kernels.logistic.solution import MIN_RELATIVE_PENALTY, TOLERANCE
from simkit.kernels.sampling.row_indices import count_training_rows
from simkit.kernels.simd.functions import add_multiple, compute_exp_neg_abs, compute_padded_dot
from simkit.kernels.simd.vector import (
    LANES,
    allocate_aligned,
    allocate_vectors,
    broadcast,
    extract_lane,
    load_vector,
    maximum,
    store_vector,
    sum_lanes,
    where,
)

_BLOCK_ROWS = TILE * LANES  # rows that stay in cache while every class reads them
_MAX_NEWTON_STEPS, _MAX_CG_STEPS = 300, 500
_MAX_FACTOR_ELEMENTS = 2**23  # over all classes; a larger model keeps the diagonal preconditioner
_MAX_CG_TOLERANCE = 0.2
_GRADIENT, _HESSIAN_PRODUCT = np.True_, np.False_  # numba would compile once for each literal bool


class MultinomialWorkspace(NamedTuple):
    """The state of one fit. N is n rounded up to _BLOCK_ROWS."""

    Z: np.ndarray  # (N / LANES, Q, LANES): the distinct training rows
    multiplicities: np.ndarray  # (n,), by row of X
    class_indices: np.ndarray  # (K,): each class's index among those in the training set, or -1
    columns: np.ndarray  # (3, p): the training means, centered sums of squares, and scales
    counts: np.ndarray  # (N,), by row of Z
    labels: np.ndarray  # (N,)
    weights: np.ndarray  # (N,): one class's diagonal Hessian weights
    logits: np.ndarray  # (N / _BLOCK_ROWS, K, _BLOCK_ROWS), minus the logit of the row's class
    probabilities: np.ndarray  # as `logits`
    block: np.ndarray  # (K, _BLOCK_ROWS)
    partial_gradients: np.ndarray  # (K, C, LANES)
    vectors: np.ndarray  # (7, K * C), indexed by the constants below
    tiles: np.ndarray
    factors: np.ndarray  # one for each class, or none; see the module `hessian`

    @classmethod
    def allocate(cls, n: int, p: int, K: int) -> MultinomialWorkspace:
        N, C = round_up(n, _BLOCK_ROWS), round_up(1 + p, LANES)
        factor_count = K if 2 * K * C * C <= _MAX_FACTOR_ELEMENTS else 0
        factor_order = 1 + p if factor_count else 1
        counts, labels, weights = allocate_aligned(3, N)
        logits, probabilities = allocate_aligned(2, N // _BLOCK_ROWS, K, _BLOCK_ROWS)
        return cls(
            allocate_vectors(N // LANES, round_up(1 + p, TILE)),
            np.empty(n),
            np.empty(K, np.int64),
            np.empty((3, p)),
            counts,
            labels,
            weights,
            logits,
            probabilities,
            allocate_aligned(K, _BLOCK_ROWS),
            allocate_vectors(K, C),
            allocate_aligned(7, K * C),
            allocate_tiles(factor_order),
            allocate_aligned(factor_count, *allocate_factor(factor_order).shape),
        )


# _RESIDUAL is the negative gradient on entry to CG, and _DIAGONAL is the inverse of the Hessian's diagonal.
_BETA, _RESIDUAL, _DIRECTION, _SEARCH, _PRODUCT, _PRECONDITIONED, _DIAGONAL = range(7)


@inline_kernel
def _summarize_training_set(X: np.ndarray, y: np.ndarray, workspace: MultinomialWorkspace) -> int:
    """Fill `class_indices`, and the means and sums of squares in `columns`. Returns the number of classes."""
    counts, class_indices = workspace.multiplicities, workspace.class_indices
    means, squares, total, first = workspace.columns[0], workspace.columns[1], 0.0, 0
    for k in range(len(class_indices)):
        class_indices[k] = -1
    for j in range(len(means)):
        means[j] = squares[j] = 0.0
    while counts[first] == 0:
        first += 1
    for i in range(len(X)):
        if counts[i] > 0:
            class_indices[int(y[i])] = 0
            total += counts[i]
            for j in range(len(means)):
                deviation = X[i, j] - X[first, j]  # exactly zero in a constant column
                means[j] += counts[i] * deviation
                squares[j] += counts[i] * deviation * deviation
    for j in range(len(means)):
        squares[j] -= means[j] * means[j] / total
        means[j] = X[first, j] + means[j] / total
    class_count = 0
    for k in range(len(class_indices)):
        if class_indices[k] == 0:
            class_indices[k] = class_count
            class_count += 1
    return class_count


@inline_kernel
def _load_design(X: np.ndarray, y: np.ndarray, alpha: float, K: int, workspace: MultinomialWorkspace) -> int:
    """Fill Z, `counts` and `labels` for the penalty `alpha`, and rescale beta. Returns the number of rows."""
    means, squares, scales = workspace.columns[0], workspace.columns[1], workspace.columns[2]
    Z, C, row_count = workspace.Z, workspace.partial_gradients.shape[1], 0
    for j in range(len(means)):
        scale = 1 / math.sqrt(max(alpha, MIN_RELATIVE_PENALTY * squares[j])) if squares[j] > 0 else 1.0
        for k in range(K):
            workspace.vectors[_BETA, k * C + j + 1] *= scales[j] / scale
        scales[j] = scale
    for i in range(len(X)):
        if workspace.multiplicities[i] > 0:
            v, lane = np.uint64(row_count // LANES), np.uint64(row_count % LANES)
            Z[v, 0, lane] = 1.0
            for j in range(len(means)):
                Z[v, j + 1, lane] = (X[i, j] - means[j]) * scales[j]
            workspace.counts[row_count] = workspace.multiplicities[i]
            workspace.labels[row_count] = workspace.class_indices[int(y[i])]
            row_count += 1
    for i in range(row_count, row_count + -row_count % _BLOCK_ROWS):
        workspace.counts[i] = workspace.labels[i] = 0.0
        for j in range(Z.shape[1]):
            Z[i // LANES, j, i % LANES] = 0.0
    return row_count


@inline_kernel
def _transform_block(workspace: MultinomialWorkspace, start: int, K: int, is_gradient: np.bool_) -> float:
    """Replace the logits in `block` with the negative derivatives of the loss, or with its Hessian products.

    The row's own class gets minus the sum of the others, which stays accurate when its probability is near 1.
    With `is_gradient`, updates `logits` and `probabilities`, and returns the maximum change of a logit.
    """
    block, changes = workspace.block, broadcast(0.0)
    logits, probabilities = (
        workspace.logits[start // _BLOCK_ROWS],
        workspace.probabilities[start // _BLOCK_ROWS],
    )
    for i in range(0, _BLOCK_ROWS, LANES):
        label, count = (
            load_vector(workspace.labels, (start + i,)),
            load_vector(workspace.counts, (start + i,)),
        )
        own, largest, total, others = broadcast(0.0), broadcast(-np.inf), broadcast(0.0), broadcast(0.0)
        for k in range(K):
            value = load_vector(block, (k, i))
            own, largest = where(label == k, value, own), maximum(largest, value)
        if is_gradient:
            for k in range(K):
                value = load_vector(block, (k, i))
                changes = maximum(changes, abs(value - own - load_vector(logits, (k, i))))
                store_vector(logits, (k, i), value - own)
                odds = compute_exp_neg_abs(value - largest)
                store_vector(probabilities, (k, i), odds)
                total += odds
            scale = 1.0 / total
            for k in range(K):
                probability = load_vector(probabilities, (k, i)) * scale
                store_vector(probabilities, (k, i), probability)
                store_vector(block, (k, i), probability)
        else:
            for k in range(K):
                total += load_vector(probabilities, (k, i)) * (load_vector(block, (k, i)) - own)
            for k in range(K):
                deviation = load_vector(block, (k, i)) - own - total
                store_vector(block, (k, i), load_vector(probabilities, (k, i)) * deviation)
        for k in range(K):
            others += where(label == k, 0.0, load_vector(block, (k, i)))
        for k in range(K):
            store_vector(block, (k, i), count * where(label == k, others, -load_vector(block, (k, i))))
    change = 0.0
    for lane in range(LANES):
        change = max(change, extract_lane(changes, lane))
    return change


@kernel
def _pass_over_rows(workspace: MultinomialWorkspace, n: int, q: int, K: int, is_gradient: np.bool_) -> float:
    """Compute the negative gradient at _BETA into _RESIDUAL, or else -H _SEARCH into _PRODUCT.

    Returns the maximum change of a logit since the previous gradient.
    """
    source = workspace.vectors[_BETA if is_gradient else _SEARCH]
    target = workspace.vectors[_RESIDUAL if is_gradient else _PRODUCT]
    C, change = workspace.partial_gradients.shape[1], 0.0
    for start in range(0, n, _BLOCK_ROWS):
        Z = workspace.Z[start // LANES : start // LANES + TILE]
        for k in range(K):
            compute_margins(Z, source[k * C :], q, workspace.block[k])
        change = max(change, _transform_block(workspace, start, K, is_gradient))
        for k in range(K):
            accumulate_negative_gradient(Z, workspace.block[k], q, workspace.partial_gradients[k])
    for k in range(K):
        reduce_gradient(workspace.partial_gradients[k], target[k * C :])
        for j in range(k * C + 1, k * C + q):
            target[j] -= source[j]
    return change


@inline_kernel
def _update_preconditioner(
    workspace: MultinomialWorkspace, n: int, q: int, K: int, with_blocks: bool
) -> bool:
    """Factor the Hessian's diagonal blocks, or invert its diagonal. Returns False if a block is singular."""
    Z, weights, C = workspace.Z, workspace.weights, workspace.partial_gradients.shape[1]
    for k in range(K):
        for i in range(0, n, LANES):
            probability = load_vector(workspace.probabilities, (i // _BLOCK_ROWS, k, i % _BLOCK_ROWS))
            variance = probability * maximum(1.0 - probability, 1e-16)
            store_vector(weights, (i,), load_vector(workspace.counts, (i,)) * variance)
        if with_blocks:
            if not factor_hessian(Z, weights, n, q, 1.0, workspace.tiles, workspace.factors[k]) > 0:
                return False
            continue
        squares = workspace.partial_gradients[k]
        for i in range(0, n, LANES):
            for j in range(q):
                z = load_vector(Z, (i // LANES, j, 0))
                store_vector(
                    squares, (j, 0), load_vector(squares, (j, 0)) + load_vector(weights, (i,)) * z * z
                )
        for j in range(q):
            workspace.vectors[_DIAGONAL, k * C + j] = 1 / (sum_lanes(load_vector(squares, (j, 0))) + (j > 0))
            store_vector(squares, (j, 0), broadcast(0.0))
    return True


@inline_kernel
def _center_classes(vector: np.ndarray, K: int, C: int) -> None:
    """Subtract from `vector` (K * C,) its mean over the classes."""
    for j in range(0, C, LANES):
        total = broadcast(0.0)
        for k in range(K):
            total += load_vector(vector, (k * C + j,))
        for k in range(K):
            store_vector(vector, (k * C + j,), load_vector(vector, (k * C + j,)) - total * (1 / K))


@inline_kernel
def _precondition_residual(workspace: MultinomialWorkspace, q: int, K: int, with_blocks: bool) -> float:
    """Fill _PRECONDITIONED from _RESIDUAL, and return their dot product."""
    C = workspace.partial_gradients.shape[1]
    residual, out = workspace.vectors[_RESIDUAL, : K * C], workspace.vectors[_PRECONDITIONED, : K * C]
    if with_blocks:
        for k in range(K):
            solve_hessian(workspace.factors[k], q, residual[k * C :], out[k * C :])
    else:
        for j in range(K * C):
            out[j] = residual[j] * workspace.vectors[_DIAGONAL, j]
    _center_classes(out, K, C)
    return compute_padded_dot(residual, out)


@numba.njit(inline="always")  # as an `inline_kernel`, it would compile all that it calls once more
def _solve_newton_system(
    workspace: MultinomialWorkspace,
    n: int,
    q: int,
    K: int,
    with_blocks: bool,
    step_per_norm: float,
    max_pass_count: int,
) -> tuple[float, float, float, int]:
    """Solve H _DIRECTION = _RESIDUAL, only as accurately as Newton's method needs.

    The expected size of the step is `step_per_norm` times the gradient's preconditioned norm. Returns that
    norm, the relative residual, the rate at which the objective decreases, and the number of passes.
    """
    size = K * workspace.partial_gradients.shape[1]
    vectors = workspace.vectors
    direction, search, product = vectors[_DIRECTION, :size], vectors[_SEARCH, :size], vectors[_PRODUCT, :size]
    for j in range(size):
        direction[j] = search[j] = 0.0
    initial_square, previous_square, tolerance, slope, pass_count = 0.0, np.inf, 0.0, 0.0, 0
    while True:
        square = _precondition_residual(workspace, q, K, with_blocks)
        if not square > 0:
            return math.sqrt(initial_square), 0.0, slope, pass_count
        if pass_count == 0:
            initial_square, expected_step = square, step_per_norm * math.sqrt(square)
            tolerance = min(max(0.05 * expected_step, 0.2 * TOLERANCE / expected_step), _MAX_CG_TOLERANCE)
        if square < tolerance * tolerance * initial_square or pass_count == max_pass_count:
            return math.sqrt(initial_square), math.sqrt(square / initial_square), slope, pass_count
        for j in range(size):
            search[j] = vectors[_PRECONDITIONED, j] + square / previous_square * search[j]
        _pass_over_rows(workspace, n, q, K, _HESSIAN_PRODUCT)
        length = -square / compute_padded_dot(search, product)
        if not 0 < length < np.inf:  # the gradient is rounding error
            return math.sqrt(initial_square), 0.0, slope, pass_count
        add_multiple(direction, length, search)
        add_multiple(vectors[_RESIDUAL, :size], length, product)
        previous_square, slope, pass_count = square, slope + length * square, pass_count + 1


@numba.njit(inline="always")
def _search_line(workspace: MultinomialWorkspace, n: int, q: int, K: int, slope: float) -> float:
    """Move _BETA along _DIRECTION and update the gradient. Returns the maximum change of a logit.

    As in the module `newton`, the derivative at the end of a step proves that the objective has decreased.
    """
    size = K * workspace.partial_gradients.shape[1]
    beta, direction = workspace.vectors[_BETA, :size], workspace.vectors[_DIRECTION, :size]
    previous_length, length, step_size = 0.0, 1.0, 0.0
    while True:
        add_multiple(beta, length - previous_length, direction)
        change = _pass_over_rows(workspace, n, q, K, _GRADIENT)
        step_size = change if previous_length == 0 else step_size
        if not length * step_size > 0.5:
            return length * step_size
        end_derivative = -compute_padded_dot(workspace.vectors[_RESIDUAL, :size], direction)
        if previous_length == 0 and end_derivative < -0.25 * slope:  # still steep, as on separable data
            previous_length, length = length, 2.0
        elif 8 * end_derivative * length * step_size <= slope:
            return length * step_size
        else:
            previous_length, length = length, length * min(max(slope / (slope + end_derivative), 0.25), 0.8)


@kernel
def _fit_splits(
    X: np.ndarray,
    y: np.ndarray,
    test: np.ndarray,
    train: np.ndarray,
    alphas: np.ndarray,
    sample_weight: np.ndarray,
    workspace: MultinomialWorkspace,
    coef: np.ndarray,
) -> None:
    """Fill `coef`, which is zero on entry. See `fit_multinomial` for the shapes."""
    q, C = X.shape[2] + 1, workspace.partial_gradients.shape[1]
    beta, means, scales = workspace.vectors[_BETA], workspace.columns[0], workspace.columns[2]
    for fit in range(len(X) * test.shape[1]):
        b, s = divmod(fit, test.shape[1])
        count_training_rows(test[b, s], train[b, s], workspace.multiplicities)
        for i in range(sample_weight.shape[1]):
            workspace.multiplicities[i] *= sample_weight[b, i]
        K = _summarize_training_set(X[b], y[b], workspace)
        for j in range(len(beta)):
            beta[j] = 0.0
        for j in range(q - 1):
            scales[j] = 1.0
        for m in range(len(alphas)):
            # With two classes, scikit-learn penalizes the difference of their slopes.
            n = _load_design(X[b], y[b], alphas[m] * (2 if K == 2 else 1), K, workspace)
            _minimize_loss(workspace, n, q, K)
            for label in range(len(workspace.class_indices)):
                k = workspace.class_indices[label]
                coef[b, s, 0, m, label] = beta[k * C] if k >= 0 else -np.inf
                for j in range(q - 1 if k >= 0 else 0):
                    coef[b, s, j + 1, m, label] = beta[k * C + j + 1] * scales[j]
                    coef[b, s, 0, m, label] -= coef[b, s, j + 1, m, label] * means[j]


@numba.njit(inline="always")
def _minimize_loss(workspace: MultinomialWorkspace, n: int, q: int, K: int) -> None:
    """Minimize the objective over the first n rows of Z, starting from _BETA."""
    passes_per_factorization = int(1 + q / 6 + q * q / (4 * n)) if len(workspace.factors) else _MAX_CG_STEPS
    with_blocks, pass_count, staleness, step_per_norm = False, 0, np.inf, np.inf
    _pass_over_rows(workspace, n, q, K, _GRADIENT)
    for _ in range(_MAX_NEWTON_STEPS):
        is_affordable = len(workspace.factors) > 0 and pass_count + 8 >= passes_per_factorization
        if staleness > 1 and (is_affordable or not with_blocks):
            with_blocks = is_affordable
            while not _update_preconditioner(workspace, n, q, K, with_blocks):
                with_blocks = False
            if with_blocks:
                pass_count, staleness = 0, 0.0
        max_pass_count = _MAX_CG_STEPS if with_blocks else passes_per_factorization
        norm, relative_residual, slope, new_pass_count = _solve_newton_system(
            workspace, n, q, K, with_blocks, step_per_norm, max_pass_count
        )
        step_size = _search_line(workspace, n, q, K, slope)
        if not step_size * (step_size + relative_residual) > TOLERANCE:
            return
        pass_count += new_pass_count
        staleness, step_per_norm = staleness + step_size, step_size / norm


def fit_multinomial(
    X: np.ndarray,
    y: np.ndarray,
    class_count: int,
    splits: tuple[np.ndarray, np.ndarray],
    alphas: np.ndarray,
    sample_weight: np.ndarray | None = None,
) -> np.ndarray:
    """Fit X (B, n, p) and y (B, n) on the (test, train) row lists `splits`, at descending `alphas` (M,).

    Returns the coefficients (B, S, 1 + p, M, class_count). A class without training rows has the intercept
    -inf. Each fit starts from its own solution at the previous penalty. With `sample_weight` (B, n), each
    training set must have a positive weight.
    """
    B, n, p = X.shape
    coef = np.zeros((B, splits[0].shape[1], 1 + p, len(alphas), class_count))
    weights = np.empty((B, 0)) if sample_weight is None else sample_weight
    _fit_splits(X, y, *splits, alphas, weights, MultinomialWorkspace.allocate(n, p, class_count), coef)
    return coef
