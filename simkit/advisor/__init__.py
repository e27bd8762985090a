"""Evaluate learners on a table: the logic of `evaluate_learners` and `simkit estimate`."""
