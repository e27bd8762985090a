"""Estimators of a learner's risk from one dataset."""
