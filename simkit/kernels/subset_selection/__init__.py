"""Lasso and best-subset kernels."""
