"""Kernels that compute, sum and integrate losses."""
