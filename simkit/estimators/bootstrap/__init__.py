"""Bootstrap estimators."""
