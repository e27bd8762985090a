"""Ridge regression kernels."""
