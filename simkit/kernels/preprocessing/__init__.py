"""Kernels that fit and apply transformations of single columns."""
