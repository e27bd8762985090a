"""Random keys, variates and row indices."""
