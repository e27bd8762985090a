"""Render sections as HTML, terminal text and table formats."""
