"""Polynomial regression, with and without a penalty."""
