"""Orthogonal changes of basis of X, for learners that are invariant to rotations of x."""

from dataclasses import dataclass, replace

import numpy as np

from simkit.core.batch import Batch
from simkit.kernels.linalg.gram import factor_grams
from simkit.kernels.linalg.linear_predictor import predict_points
from simkit.kernels.linalg.row_space import map_to_original_columns
from simkit.kernels.linalg.single_matrix import get_padded_width


@dataclass(frozen=True, eq=False)
class RowSpace:
    """X (B, n, r) in an orthonormal basis that spans its rows.

    Ridge regression and gradient descent give slopes in the row space, so they can be fitted in this basis
    and mapped back. The basis is inv(U') `rows`, for each upper triangular U in `factors`, or the identity if
    `rows` is None.
    """

    X: np.ndarray
    rows: np.ndarray | None = None
    factors: np.ndarray | None = None

    @classmethod
    def from_rows(cls, X: np.ndarray) -> RowSpace:
        """Reduce X (B, n, p) to n columns if p > n, and otherwise keep it.

        The result is the Cholesky factor of X X', or comes from the slower QR where that is inaccurate.
        """
        B, n, p = X.shape
        if p <= n:
            return cls(X)
        grams, factors = np.zeros((2, B, get_padded_width(n + 1), get_padded_width(n + 1)))
        np.matmul(X, X.mT, out=grams[:, :n, :n])
        is_ill_conditioned = np.empty(B, bool)
        factor_grams(grams, n, factors, is_ill_conditioned)
        reduced, rows = factors[:, :n, :n].mT.copy(), X
        if is_ill_conditioned.any():
            basis, triangle = np.linalg.qr(X[is_ill_conditioned].mT)
            rows = X.copy()
            reduced[is_ill_conditioned], rows[is_ill_conditioned], factors[is_ill_conditioned, :n, :n] = (
                triangle.mT,
                basis.mT,
                np.eye(n),
            )
        return cls(reduced, rows, factors)

    @classmethod
    def from_principal_axes(cls, X: np.ndarray) -> RowSpace:
        """Rotate X (B, n, p) to its principal axes, which are orthogonal even for collinear columns."""
        # Sorting the columns by decreasing scale keeps the SVD accurate for the small ones.
        order = np.argsort(-np.ptp(X, axis=1), kind="stable")
        axes = np.linalg.svd(np.take_along_axis(X, order[:, None], axis=2), full_matrices=False).Vh
        axes = np.ascontiguousarray(np.take_along_axis(axes, np.argsort(order)[:, None], axis=2))
        return cls(X @ axes.mT, axes, np.tile(np.eye(axes.shape[1]), (len(X), 1, 1)))

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Return the coordinates (B, N, r) of `points` (B or 1, N, p) in the basis."""
        B, _, r = self.X.shape
        axes = self.inverse_transform_coefficients(np.tile(np.eye(1 + r)[:, 1:], (B, 1, 1, 1)))
        return predict_points(axes, points)[:, 0]

    def inverse_transform_coefficients(self, coef: np.ndarray) -> np.ndarray:
        """Map `coef` (B, S, 1 + r, M) to the original columns, (B, S, 1 + p, M)."""
        if self.rows is None:
            return coef
        p = self.rows.shape[2]
        out = np.empty((*coef.shape[:2], 1 + p, coef.shape[3]))
        map_to_original_columns(coef, self.factors, self.rows, np.empty((2, get_padded_width(p))), out)
        return out


def project_to_row_space(batch: Batch) -> tuple[RowSpace, Batch]:
    """Return the cached row space of `batch`, and the batch in that basis."""

    def project_batch() -> tuple[RowSpace, Batch]:
        row_space = RowSpace.from_rows(batch.X)
        return row_space, replace(batch, X=row_space.X, schema=None)

    return batch.cached("row space", project_batch)
