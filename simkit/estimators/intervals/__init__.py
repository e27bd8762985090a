"""Estimators that give a confidence interval."""
