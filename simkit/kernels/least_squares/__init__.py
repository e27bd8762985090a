"""Least-squares kernels."""
