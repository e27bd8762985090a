"""Factor the least-squares fit to all rows of each dataset, so that other fits can be downdated from it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simkit.kernels.least_squares import cholesky_qr, pivoted_qr
from simkit.kernels.linalg.batched import allocate_table, allocate_tile, view_datasets
from simkit.kernels.simd.vector import LANES
from simkit.utils.chunking import iter_slices

# LAPACK is faster for systems of a higher order.
MAX_SIMD_ORDER = 256
# One Cholesky pass multiplies rounding errors by about the largest variance inflation factor.
# A second pass corrects that, up to the second limit. Above it, pivoted QR must determine the rank.
_MAX_ONE_PASS_INFLATION, _MAX_TWO_PASS_INFLATION = 1e3, 1e11
_BLOCK_ROWS = 2048
# A batch of datasets with a larger n * p has too few of them to fill the lanes.
_MAX_SMALL_DATASET_ELEMENTS = 2**16


@dataclass(eq=False)
class Basis:
    """An orthonormal basis Q of each dataset, and its fit to all rows, as cholesky_qr.py defines them.

    With no more rows than parameters, the basis is dual: for centered X, Q Q.T is the pseudo-inverse of X
    X.T, and e is Q Q.T y. The intercept acts as a column of very large scale, so its column of Q is nearly
    zero.

    Attributes
    ----------
    X, y : (B, n, p), (B, n)
    d : int
        The number of columns of Q.
    Z : (B * (n + 1), width)
        The table of [Q, e].
    coef, rank : (B, 1 + p), (B,)
        The fit to all rows.
    min_eigenvalues : (B,)
        A downdate is accepted only if the smallest eigenvalue of its system exceeds this.
    has_inaccurate_coef : bool, (B,) or None
        Where a dual basis gives accurate held-out predictions, but not accurate coefficients.
    """

    X: np.ndarray
    y: np.ndarray
    intercept: bool
    is_dual: bool
    d: int
    Z: np.ndarray
    coef: np.ndarray
    rank: np.ndarray
    min_eigenvalues: np.ndarray
    primal_transform: np.ndarray | None = None
    dual_fitted: np.ndarray | None = None
    has_inaccurate_coef: np.ndarray | None = None

    @property
    def dataset_rows(self) -> np.ndarray:
        """Z without its rows of zeros, (B, n, width)."""
        return view_datasets(self.Z, self.y.shape[1])

    @property
    def fitted(self) -> np.ndarray:
        return self.y - self.dataset_rows[:, :, self.d] if self.dual_fitted is None else self.dual_fitted

    @property
    def arrays(self) -> cholesky_qr.BasisArrays:
        return cholesky_qr.BasisArrays(self.Z, self.d, self.is_dual, self.min_eigenvalues, self.y)

    @cached_property
    def table(self) -> np.ndarray:
        """[X, y] as a table, with the same rows as Z."""
        B, n, p = self.X.shape
        table = allocate_table(B * (n + 1), p + 1)
        view_datasets(table, n)[:, :, :p], view_datasets(table, n)[:, :, p] = self.X, self.y
        return table

    @cached_property
    def null_column_mask(self) -> np.ndarray:
        """1 at the zero columns of a rank-deficient Q, (B, d)."""
        columns = np.arange(self.d)
        return ((columns >= self.rank[:, None] - self.intercept) & (columns < self.X.shape[2])) * 1.0

    @cached_property
    def transform(self) -> np.ndarray:
        """The map from an update to a change in `coef`, (B, 1 + p, d)."""
        if self.primal_transform is not None:
            return self.primal_transform
        n, Q = self.y.shape[1], self.dataset_rows[:, :, : self.d]
        means = self.intercept * self.X.mean(1, keepdims=True)
        slopes = (self.X - means).mT @ Q
        slopes[:, :, n] = 0
        intercepts = -means @ slopes
        intercepts[:, 0, n] = 1 / (n * Q[:, 0, n]) if self.intercept else 0
        return np.concatenate([intercepts, slopes], 1)


def compute_basis(X: np.ndarray, y: np.ndarray, intercept: bool) -> Basis:
    """Factor each dataset of X (B, n, p) and y (B, n)."""
    with np.errstate(all="ignore"):  # a failed factorization gives NaN, and is repeated with pivoting
        return (_compute_dual_basis if X.shape[2] + intercept >= X.shape[1] else _compute_primal_basis)(
            X, y, intercept
        )


def refit_with_pivoting(
    X: np.ndarray,
    y: np.ndarray,
    intercept: bool,
    datasets: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    Z: np.ndarray | None = None,
) -> tuple[np.ndarray, ...]:
    """Fit rows `train` (F, m) of `datasets` (F,) by pivoted QR, and write their bases to `Z` if it is given.

    Return the predictions at `test` (F, T), the coefficients, the ranks and the transforms of the bases.
    """
    p, count, m = X.shape[2], len(datasets), train.shape[1]
    max_rank, d = max(1, min(m, p)), 0 if Z is None else p + intercept
    width = max(p, d) + 1
    workspace = pivoted_qr.Workspace(
        allocate_table(m if Z is None else 0, width),
        allocate_table(4, width),
        np.empty((1 if Z is None else max_rank, m)),
        allocate_table(max_rank, width if Z is None else width + max_rank),
        np.empty(max_rank, np.int64),
    )
    held_out, coef, ranks = np.empty(test.shape), np.empty((count, 1 + p)), np.empty(count, np.int64)
    Z, transform = allocate_table(0, width) if Z is None else Z, np.zeros((count, 1 + p, d))
    results = pivoted_qr.Results(held_out, coef, ranks, Z, transform)
    pivoted_qr.fit_pivoted_qr(X, y, intercept, datasets, train, test, workspace, results)
    return held_out, coef, ranks + intercept, transform


def compute_gram(Z: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Compute Z.T @ Z, over `rows` if given, copying one block of rows at a time."""
    if rows is None:
        return Z.T @ Z
    gram = np.zeros((Z.shape[1], Z.shape[1]))
    for block in iter_slices(len(rows), _BLOCK_ROWS):
        gram += compute_gram(Z.take(rows[block], axis=0))
    return gram


def _compute_primal_basis(X: np.ndarray, y: np.ndarray, intercept: bool) -> Basis:
    B, n, p = X.shape
    d = p + intercept
    Z, means = allocate_table(B * (n + 1), d + 1, np.empty), allocate_table(B, d + 1)
    transform, coef, inflation = np.zeros((B, 1 + p, d)), np.zeros((B, 1 + p)), np.full(B, np.nan)
    if d <= MAX_SIMD_ORDER:
        # With many rows per column, the Gram matrix costs more than the solves that the lanes would share.
        rows_in_lanes = n > 16 * (d + 8) or n * p > _MAX_SMALL_DATASET_ELEMENTS
        out = cholesky_qr.Factorization(Z, means, transform, coef, inflation)
        cholesky_qr.factor_datasets(X, y, rows_in_lanes, cholesky_qr.FactorWorkspace.allocate(d), out)
        Z[:: n + 1] = 0
    ill_conditioned = np.flatnonzero(~(inflation <= _MAX_ONE_PASS_INFLATION))
    if d > MAX_SIMD_ORDER or n * p > _MAX_SMALL_DATASET_ELEMENTS:
        for b in ill_conditioned:
            cholesky_qr.center_dataset(X, y, b, d, Z, means)
            inflation[b] = np.nan
            with suppress(np.linalg.LinAlgError):
                inflation[b], transform[b], coef[b] = _factor_with_lapack(
                    view_datasets(Z, n)[b], means[b], p, d
                )
        ill_conditioned = np.flatnonzero(np.isnan(inflation))
    # A downdate multiplies the errors of the basis by 1 / (smallest eigenvalue), a refit by its square root.
    min_eigenvalues = np.clip(np.nan_to_num(inflation, nan=np.inf) * 1e-5, 1e-4, 0.02)
    basis = Basis(X, y, intercept, False, d, Z, coef, np.full(B, d), min_eigenvalues, transform)
    if len(ill_conditioned):
        train, test = (
            np.tile(np.arange(n, dtype=np.int32), (len(ill_conditioned), 1)),
            np.empty((len(ill_conditioned), 0), np.int32),
        )
        _, coef[ill_conditioned], basis.rank[ill_conditioned], transform[ill_conditioned] = (
            refit_with_pivoting(X, y, intercept, ill_conditioned, train, test, Z)
        )
        if intercept:
            basis.dataset_rows[ill_conditioned, :, p] = transform[ill_conditioned, 0, p] = n**-0.5
    return basis


def _factor_with_lapack(
    A: np.ndarray, means: np.ndarray, p: int, d: int
) -> tuple[float, np.ndarray, np.ndarray]:
    """Compute the Cholesky QR of one centered dataset A in place, in two passes if one is inaccurate.

    Return its inflation, transform and coefficients, as `cholesky_qr.factor_datasets` defines them.
    """
    from scipy.linalg import blas, lapack

    inverse, max_inflation = np.eye(d + 1), 1.0
    for is_first in True, False:
        gram = compute_gram(A)
        factor = np.eye(A.shape[1])
        factor[:d, :d] = np.linalg.cholesky(gram[:d, :d])
        inverse_factor = lapack.dtrtri(factor[:d, :d], lower=True)[0].T
        squares = gram.diagonal()[:d] + is_first * 1e-20 * len(A) * means[:d] ** 2 + 1e-280
        inflation = np.max((inverse_factor * inverse_factor).sum(1) * squares, initial=1)
        if not inflation < (_MAX_TWO_PASS_INFLATION if is_first else _MAX_ONE_PASS_INFLATION):
            raise np.linalg.LinAlgError
        factor[d, :d] = gram[d, :d] @ inverse_factor
        if inflation <= _MAX_ONE_PASS_INFLATION:  # a product is faster than a solve, and as accurate here
            padded_inverse = lapack.dtrtri(factor, lower=True)[0].T
            for block in iter_slices(len(A), _BLOCK_ROWS):
                A[block] = A[block] @ padded_inverse
        else:
            blas.dtrsm(1.0, factor, A.T, lower=True, overwrite_b=True)
        inverse = blas.dtrsm(1.0, factor[: d + 1, : d + 1], inverse.T, lower=True).T
        max_inflation = max(max_inflation, inflation)
        if inflation <= _MAX_ONE_PASS_INFLATION:
            break
    intercepts = (inverse[p] if d > p else 0) - means[:p] @ inverse[:p]
    intercepts[d] -= means[d]
    solution = np.vstack([intercepts, inverse[:p]])
    return max_inflation, solution[:, :d], -solution[:, d]


def _invert_gram_factors(grams: np.ndarray) -> np.ndarray:
    """Return inv(L).T for each L L.T in `grams` (B, n, n), or NaN where the factorization fails."""
    B, n = grams.shape[:2]
    if n <= MAX_SIMD_ORDER // 2:  # batches of wide datasets are too small to fill the lanes
        table = allocate_table(B * (n + 1), n)
        view_datasets(table, n)[:, :, :n] = grams
        tiles = allocate_tile(n, n), allocate_tile(n, n)
        workspace = cholesky_qr.DowndateWorkspace(np.empty((n, LANES), np.int64), *tiles)
        cholesky_qr.invert_gram_factors(table, B, workspace, table)
        return view_datasets(table, n)[:, :, :n]
    from scipy.linalg import lapack

    factors = np.full(grams.shape, np.nan)
    for b in range(B):
        with suppress(np.linalg.LinAlgError):
            factors[b] = lapack.dtrtri(np.linalg.cholesky(grams[b]), lower=True)[0].T
    return factors


def _compute_dual_factors(X: np.ndarray, means: np.ndarray, intercept: bool) -> tuple[np.ndarray, ...]:
    """Return Q (B, n, n), an approximately centered X, the mean squared row norms and the inflation."""
    n = X.shape[1]
    grams, squared_mean_norm = X @ X.mT, np.vecdot(means, means)[:, 0]
    if (is_off_center := 2 * n * squared_mean_norm > np.trace(grams, axis1=1, axis2=2)).any():
        X = X - is_off_center[:, None, None] * means
        grams[is_off_center] = (X @ X.mT)[is_off_center]
    mean_squared_norm = np.trace(grams, axis1=1, axis2=2) / n
    # A constant column on the scale of X keeps the rank full.
    constant = np.sqrt(intercept * mean_squared_norm / n)[:, None, None]
    factors = _invert_gram_factors(grams + constant**2)
    inflation = np.vecdot(factors, factors).max(1) * (mean_squared_norm + 1e-20 * squared_mean_norm + 1e-280)
    if (
        needs_second_pass := (inflation > _MAX_ONE_PASS_INFLATION) & (inflation < _MAX_TWO_PASS_INFLATION)
    ).any():
        rows = factors[needs_second_pass].mT @ np.concatenate(
            [X[needs_second_pass], constant[needs_second_pass].repeat(n, axis=1)], axis=2
        )
        factors[needs_second_pass] = factors[needs_second_pass] @ _invert_gram_factors(rows @ rows.mT)
    if intercept:  # project out the direction of the unpenalized intercept
        ones = np.ones((1, n)) @ factors
        factors = factors - (factors @ ones.mT) * (ones / (ones @ ones.mT))
    return factors, X, mean_squared_norm, inflation


def _compute_dual_basis(X: np.ndarray, y: np.ndarray, intercept: bool) -> Basis:
    B, n = y.shape
    average = np.full((1, n), intercept / n)
    means, y_mean = average @ X, average @ y[:, :, None]
    Q, centered, mean_squared_norm, inflation = _compute_dual_factors(X, means, intercept)
    weights = (y[:, None] - y_mean) @ Q @ Q.mT
    slopes = weights @ centered
    if (has_inaccurate_coef := inflation > _MAX_ONE_PASS_INFLATION).any():
        rows, factors = centered[has_inaccurate_coef], Q[has_inaccurate_coef]
        for _ in range(2):  # iterative refinement
            residuals = (
                y[has_inaccurate_coef, None]
                - y_mean[has_inaccurate_coef]
                - slopes[has_inaccurate_coef] @ rows.mT
            )
            slopes[has_inaccurate_coef] += residuals @ factors @ factors.mT @ rows
    coef = np.concatenate([y_mean - means @ slopes.mT, slopes], axis=2)[:, 0]
    table, rank, min_eigenvalues = allocate_table(B * (n + 1), n + 2), np.full(B, n), np.full(B, 1e-4)
    Z = view_datasets(table, n)
    Z[:, :, :n], Z[:, :, n + 1] = Q, weights[:, 0]
    Z[:, :, n] = (intercept * 1e-30 / np.sqrt(mean_squared_norm))[:, None]
    fitted = y.copy()
    if len(ill_conditioned := np.flatnonzero(~(inflation < _MAX_TWO_PASS_INFLATION))):
        rows = np.tile(np.arange(n, dtype=np.int32), (len(ill_conditioned), 1))
        fitted[ill_conditioned], coef[ill_conditioned], rank[ill_conditioned], *_ = refit_with_pivoting(
            X, y, intercept, ill_conditioned, rows, rows
        )
        min_eigenvalues[ill_conditioned], Z[ill_conditioned] = np.inf, 1.0  # reject every downdate
    return Basis(
        X,
        y,
        intercept,
        True,
        n + 1,
        table,
        coef,
        rank,
        min_eigenvalues,
        dual_fitted=fitted,
        has_inaccurate_coef=has_inaccurate_coef,
    )
