"""Logistic regression kernels."""
