"""Estimate, compare and fit on the user's data."""
