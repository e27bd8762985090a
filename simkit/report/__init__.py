"""Build tables, figures and HTML pages from results."""
