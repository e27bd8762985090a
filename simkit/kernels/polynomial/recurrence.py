"""Polynomial least squares of all degrees, in polynomials that are orthogonal on each fit's training rows.

The three-term recurrence (Forsythe, 1957) takes one pass over the rows for each degree, so a refit costs less
than a downdate. Rows outside the training set have weight 0.

Workspace arrays have one slot for each row, and then one for each new point. Either each fit has one lane or,
with `rows_in_lanes`, one fit fills all lanes. Slot i of the fit in lane k has flat index i * stride + k.
"""

from typing import Any, NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.simd.vector import (
    LANES,
    allocate_vectors,
    any_lane,
    broadcast,
    extract_lane,
    sqrt,
    sum_lanes,
    view_vectors,
    where,
)

# Inputs closer than about the square root of this, relative to their mean absolute deviation, are one point.
_MIN_SQUARED_NORM = 1e-26
# Leave-one-out from the leverage h multiplies rounding errors by 1 / (1 - h).
_MIN_LEVERAGE_COMPLEMENT = 0.05
# The output for each row and degree: a prediction, a leave-one-out prediction, or an orthonormal polynomial.
FITTED, LEFT_OUT, BASIS = range(3)


class Problem(NamedTuple):
    X: np.ndarray  # (B, n)
    y: np.ndarray  # (B, n)
    new: np.ndarray  # (B or 1, N)
    test: np.ndarray  # (B * S, T)
    train: np.ndarray  # (B * S, m), where m = 0 means the complement of `test`
    degrees: np.ndarray  # (M,)
    output_kind: int


class Workspace(NamedTuple):
    rows_in_lanes: bool
    slots: np.ndarray  # (4, slot_count, LANES): x, weights, y and residuals
    per_degree: np.ndarray  # (2, d, LANES): scales and coefficients
    polynomials: np.ndarray  # (d, slot_count, LANES)
    flat_slots: np.ndarray  # a view of `slots`, (4, slot_count * LANES)
    flat_polynomials: np.ndarray  # a view of `polynomials`, (d, slot_count * LANES)

    @classmethod
    def allocate(cls, point_count: int, d: int, rows_in_lanes: bool) -> Workspace:
        slot_count = -(-point_count // LANES) if rows_in_lanes else point_count
        slots, polynomials = allocate_vectors(4, slot_count), allocate_vectors(d, slot_count)
        flat_views = slots.reshape(4, -1), polynomials.reshape(d, -1)
        return cls(rows_in_lanes, slots, allocate_vectors(2, d), polynomials, *flat_views)


class Results(NamedTuple):
    predictions: np.ndarray  # (B * S, T, M), the output at the test rows
    at_new: np.ndarray  # (B * S, N, M)
    ranks: np.ndarray  # (B * S,), the number of distinct training inputs, at most d
    is_accurate: np.ndarray  # (B, n), written for LEFT_OUT only


@inline_kernel
def _sum_over_rows(partial_sums: Any, rows_in_lanes: bool) -> Any:
    return broadcast(sum_lanes(partial_sums)) if rows_in_lanes else partial_sums


@inline_kernel
def _reorthogonalize_polynomial(
    P: Any, k: int, x: Any, w: Any, r: Any, scales: Any, is_active: Any, rows_in_lanes: bool
) -> tuple[Any, Any, Any]:
    """Project P[:k] out of P[k] in the active lanes.

    Return the weighted sums of P[k]^2, x P[k]^2 and r P[k].
    """
    for j in range(k):
        projection = broadcast(0.0)
        for i in range(len(x)):
            projection += where(w[i] > 0.0, w[i] * P[j, i] * P[k, i], 0.0)
        projection = _sum_over_rows(projection, rows_in_lanes) * scales[j] * scales[j]
        for i in range(len(x)):
            P[k, i] = where(is_active, P[k, i] - projection * P[j, i], P[k, i])
    norm = moment = product = broadcast(0.0)
    for i in range(len(x)):
        value = where(w[i] > 0.0, P[k, i], 0.0)
        norm += w[i] * value * value
        moment += w[i] * value * value * x[i]
        product += w[i] * value * r[i]
    return (
        _sum_over_rows(norm, rows_in_lanes),
        _sum_over_rows(moment, rows_in_lanes),
        _sum_over_rows(product, rows_in_lanes),
    )


@inline_kernel
def _compute_polynomials(
    x: Any, w: Any, y: Any, r: Any, P: Any, scales: Any, coef: Any, rows_in_lanes: bool
) -> Any:
    """Fill P[k] with polynomial k, whose norm is 1 / scales[k], and coef[k] with the coefficient of y on it.

    P[k] = (x - shift) scales[k - 1] P[k - 1] - coupling P[k - 2]. `w` holds the row weights, and `r` receives
    the residuals. Return the number of independent polynomials on the training rows; the others get scale 0.
    """
    count = x_mean = y_sum = absolute_deviation = broadcast(0.0)
    for i in range(len(x)):
        r[i] = where(w[i] > 0.0, y[i], 0.0)
        count += w[i]
        x_mean += w[i] * x[i]
        y_sum += w[i] * r[i]
        P[0, i] = broadcast(1.0)
    count = _sum_over_rows(count, rows_in_lanes)
    x_mean = _sum_over_rows(x_mean, rows_in_lanes) / count
    shift = broadcast(0.0)
    for i in range(len(x)):
        x[i] -= x_mean
        absolute_deviation += w[i] * abs(x[i])
        shift += w[i] * x[i]
    absolute_deviation = _sum_over_rows(absolute_deviation, rows_in_lanes)
    x_scale = where(absolute_deviation > 1e-300, count / absolute_deviation, 1.0)
    for i in range(len(x)):
        x[i] *= x_scale
    shift = _sum_over_rows(shift, rows_in_lanes) * x_scale / count
    scales[0], coef[0] = 1.0 / sqrt(count), _sum_over_rows(y_sum, rows_in_lanes) / count
    tolerance = (2e-14 + 1e-15 * sqrt(count)) * sqrt(count)
    rank, coupling, needs_reorthogonalization = broadcast(1.0), broadcast(0.0), count < 0.0
    for k in range(1, len(P)):
        scale, previous_coef, second_previous = scales[k - 1], coef[k - 1], max(k - 2, 0)
        for i in range(len(x)):
            previous = P[k - 1, i]
            P[k, i] = (x[i] - shift) * scale * previous - coupling * P[second_previous, i]
            r[i] = where(w[i] > 0.0, r[i] - previous_coef * previous, 0.0)
        norm = moment = product = drift = broadcast(0.0)
        for i in range(len(x)):  # one loop for both would need more registers than AVX2 has
            value = where(w[i] > 0.0, P[k, i], 0.0)
            weighted = w[i] * value
            drift += weighted
            norm += weighted * value
            moment += weighted * (value * x[i])
            product += weighted * r[i]
        norm, moment, product = (
            _sum_over_rows(norm, rows_in_lanes),
            _sum_over_rows(moment, rows_in_lanes),
            _sum_over_rows(product, rows_in_lanes),
        )
        # The recurrence loses orthogonality once it resolves single rows. The product with P[0] detects that.
        needs_reorthogonalization |= (abs(_sum_over_rows(drift, rows_in_lanes)) > tolerance * sqrt(norm)) | (
            norm < 1e-4
        )
        needs_reorthogonalization &= scale > 0.0
        if any_lane(needs_reorthogonalization):
            corrected = _reorthogonalize_polynomial(
                P, k, x, w, r, scales, needs_reorthogonalization, rows_in_lanes
            )
            norm = where(needs_reorthogonalization, corrected[0], norm)
            moment, product = (
                where(needs_reorthogonalization, corrected[1], moment),
                where(needs_reorthogonalization, corrected[2], product),
            )
        is_independent = (norm > _MIN_SQUARED_NORM) & (scale > 0.0)
        inverse = where(is_independent, 1.0 / norm, 0.0)
        scales[k], coef[k], shift = sqrt(inverse), product * inverse, moment * inverse
        coupling = norm * scales[k] * scale
        rank += where(is_independent, 1.0, 0.0)
    return rank


@inline_kernel
def _compute_outputs(
    P: Any, scales: Any, coef: Any, y: Any, output_kind: int, leverage_complements: Any
) -> None:
    """Replace P[k] by the output for degree k.

    A leave-one-out prediction is y - residual / (1 - leverage).
    """
    for i in range(len(y)):
        fitted, leverage_complement = broadcast(0.0), broadcast(1.0)
        for k in range(len(P)):
            fitted += coef[k] * P[k, i]
            if output_kind == BASIS:
                P[k, i] *= scales[k]
            elif output_kind == LEFT_OUT:
                leverage_complement -= (scales[k] * P[k, i]) * (scales[k] * P[k, i])
                P[k, i] = y[i] - (y[i] - fitted) / leverage_complement
            else:
                P[k, i] = fitted
        leverage_complements[i] = leverage_complement


@kernel
def fit_degrees(problem: Problem, fits: np.ndarray, workspace: Workspace, results: Results) -> None:
    """Compute `fits`, which are flat indices b * S + s. LEFT_OUT and BASIS require fits to all rows."""
    X, y, new, test, train, degrees, output_kind = problem
    rows_in_lanes, slots, per_degree, polynomials, flat_slots, flat_polynomials = workspace
    predictions, at_new, ranks, is_accurate = results
    n, S, P = X.shape[1], len(test) // len(X), view_vectors(polynomials)
    x, w, targets, r = (
        view_vectors(slots[0]),
        view_vectors(slots[1]),
        view_vectors(slots[2]),
        view_vectors(slots[3]),
    )
    flat_x, flat_w, flat_y, flat_r = flat_slots[0], flat_slots[1], flat_slots[2], flat_slots[3]
    scales, coef = view_vectors(per_degree[0]), view_vectors(per_degree[1])
    stride = np.uint64(1 if rows_in_lanes else LANES)
    is_complement = train.shape[1] == 0
    row_lists, weight_change = (test, -1.0) if is_complement else (train, 1.0)
    for first in range(0, len(fits), int(stride)):
        lane_count = min(int(stride), len(fits) - first)
        for i in range(len(x)):
            x[i] = w[i] = broadcast(0.0)
        for k in range(lane_count):
            f, index = fits[first + k], np.uint64(k)
            b = f // S
            for i in range(n):
                flat_x[index], flat_w[index], flat_y[index] = X[b, i], is_complement, y[b, i]
                index += stride
            for i in range(new.shape[1]):
                flat_x[index] = new[min(b, len(new) - 1), i]
                index += stride
            for t in range(row_lists.shape[1]):
                if row_lists[f, t] >= 0:
                    flat_w[np.uint64(row_lists[f, t]) * stride + np.uint64(k)] += weight_change
        rank = _compute_polynomials(x, w, targets, r, P, scales, coef, rows_in_lanes)
        _compute_outputs(P, scales, coef, targets, output_kind, r)
        for k in range(lane_count):
            f = fits[first + k]
            ranks[f] = extract_lane(rank, k)
            for t in range(test.shape[1]):
                index = np.uint64(max(test[f, t], 0)) * stride + np.uint64(k)
                for m in range(len(degrees)):
                    predictions[f, t, m] = flat_polynomials[degrees[m], index]
                if output_kind == LEFT_OUT:
                    is_accurate[f, t] = flat_r[index] > _MIN_LEVERAGE_COMPLEMENT
            for t in range(new.shape[1]):
                index = np.uint64(n + t) * stride + np.uint64(k)
                for m in range(len(degrees)):
                    at_new[f, t, m] = flat_polynomials[degrees[m], index]


@kernel
def copy_leave_one_out_predictions(
    table: np.ndarray,
    is_accurate: np.ndarray,
    test: np.ndarray,
    predictions: np.ndarray,
    is_solved: np.ndarray,
) -> None:
    """Fill `predictions` (B, S, T, M) from `table` (B, n, M) where a fit's only test row is accurate."""
    for b in range(test.shape[0]):
        for s in range(test.shape[1]):
            i = test[b, s, 0]
            if i >= 0 and (test.shape[2] == 1 or test[b, s, 1] < 0) and is_accurate[b, i]:
                is_solved[b, s] = True
                for m in range(table.shape[2]):
                    predictions[b, s, 0, m] = table[b, np.uint32(i), m]
