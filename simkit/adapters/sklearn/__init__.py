"""Run scikit-learn estimators and splitters."""
