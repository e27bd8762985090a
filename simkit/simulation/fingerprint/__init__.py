"""Fingerprint the parameters, code and captured data of components, to detect edits on resume."""
