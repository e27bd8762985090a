"""Least squares: factorizations and their downdates."""
