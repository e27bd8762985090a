"""Learners with a linear predictor."""
