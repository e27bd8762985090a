"""Compute the true risk of a fitted model."""
