"""Build the sections of a report from a result."""
