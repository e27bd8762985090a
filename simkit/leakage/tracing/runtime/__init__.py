"""The code that shares a process with the traced program."""
