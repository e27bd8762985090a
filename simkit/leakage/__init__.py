"""Audit a validation procedure for data leakage."""
