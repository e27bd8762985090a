"""Feature-screening kernels."""
