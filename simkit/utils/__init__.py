"""Helpers that know no statistics."""
