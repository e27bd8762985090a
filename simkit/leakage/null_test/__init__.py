"""Rerun a procedure on random labels, and test whether its score exceeds the baseline."""
