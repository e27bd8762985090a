"""The SIMD vector type and its operations.

Only this package emits LLVM IR and uses numba's private array API. tests/kernels/simd checks that API.
"""
