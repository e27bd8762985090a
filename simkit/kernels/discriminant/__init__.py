"""Kernels for classifiers that model each class as a normal distribution."""
