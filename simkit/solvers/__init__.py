"""Choose an algorithm for a fit, allocate its workspace, and fall back to a stable one."""
