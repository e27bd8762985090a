"""Ridge regression along a path of penalties."""
