"""Statistics over the replicates of a cube."""
