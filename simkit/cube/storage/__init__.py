"""Store cubes and checkpoints."""
