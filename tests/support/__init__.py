"""Reference implementations, cases and assertions that several test modules share."""
