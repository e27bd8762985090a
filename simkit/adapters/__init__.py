"""Learners that refit a third-party model on each split."""
