"""Nearest-neighbor kernels."""
