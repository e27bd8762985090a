"""Polynomial regression kernels."""
