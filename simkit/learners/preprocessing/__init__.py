"""Learners that transform X inside each training set."""
