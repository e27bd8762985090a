"""Run replicates of an experiment, resume them, and collect a cube."""
