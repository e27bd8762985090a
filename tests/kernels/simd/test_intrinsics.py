"""Each SIMD intrinsic against NumPy. These tests fail first if numba or llvmlite changes a private API."""

import llvmlite
import numba
import numpy as np
import pytest

from simkit.kernels.compiler import kernel
from simkit.kernels.simd import blocks
from simkit.kernels.simd.gather import gather_lanes
from simkit.kernels.simd.transpose import load_transposed_block
from simkit.kernels.simd.vector import (
    LANES,
    load_masked,
    load_vector,
    sqrt,
    store_masked,
    store_vector,
    sum_lanes,
    view_vectors,
    where,
)

A = np.random.default_rng(0).normal(size=(LANES, LANES))
ROWS = np.array([[3, 0, 7, 7, 1, 2, 6, 5]])


def apply_operators(A, out):
    a, b = load_vector(A, (0, 0)), load_vector(A, (1, 0))
    store_vector(out, (0,), where((a > b) & ~(a < 0), sqrt(abs(a)), -a * b + 2 / b) + sum_lanes(a))


def copy_masked(A, out):
    store_masked(out, (1,), 5, load_masked(A, (2, 1), 3) + 1)


def store_prefixes(A, out):
    for i in range(len(out)):
        store_masked(out, (i, 0), i - 1, load_vector(A, (0, 0)))


def load_column(A, out):
    store_vector(out, (0,), load_transposed_block(A, 0, 0)[5])


def gather_column(A, offsets, rows, out):
    store_vector(out, (0,), gather_lanes(A, offsets, 0, rows, 0, LANES))


def copy_block(A, rows, tile, out):
    blocks.read_rows(A, rows, 0, LANES, view_vectors(tile), 0, 1)
    blocks.write_rows(out, rows, 0, LANES, view_vectors(tile), 0, 1)


def multiply_block(tile, out):
    blocks.add_product_4x4(view_vectors(out), 0, 0, view_vectors(tile), view_vectors(tile), 0, 2)


def multiply_lower_block(tile, out):
    blocks.add_product_lower_4x4(view_vectors(out), 0, 0, view_vectors(tile), view_vectors(tile), 0, 2)


TILE = A.reshape(4, 2, LANES)
CASES = [
    (
        apply_operators,
        [A],
        np.where(A[0] > A[1].clip(0), abs(A[0]) ** 0.5, 2 / A[1] - A[0] * A[1]) + A[0].sum(),
    ),
    (copy_masked, [A], np.r_[0, A[2, 1:4] + 1, 1, 1, 0, 0]),
    (store_prefixes, [A], np.tri(LANES + 3, LANES + 1, -2) * np.r_[A[0], 0]),
    (load_column, [A], A[:, 5]),
    (gather_column, [A, np.full((1, LANES), 2), ROWS.reshape(-1, 1).astype(np.int32)], A[ROWS[0], 2]),
    (copy_block, [A, ROWS, np.zeros((1, LANES, LANES))], np.where(np.arange(LANES)[:, None] == 4, 0, A)),
    (multiply_block, [TILE], np.einsum("ikl,jkl->ijl", TILE, TILE)),
    (multiply_lower_block, [TILE], np.einsum("ikl,jkl,ij->ijl", TILE, TILE, np.tri(4))),
]


@pytest.mark.parametrize(
    ("function", "arguments", "expected"), CASES, ids=[case[0].__name__ for case in CASES]
)
def test_intrinsic_works_with_installed_numba(function, arguments, expected):
    actual = np.zeros(expected.shape)
    try:
        kernel(function)(*arguments, actual)
        np.testing.assert_allclose(actual, expected, atol=1e-14)
    except Exception as error:
        error.add_note(
            f"numba {numba.__version__} or llvmlite {llvmlite.__version__} may have changed a private API "
            "that simkit/kernels/simd/ uses."
        )
        raise
