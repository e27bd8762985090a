"""Replace scikit-learn models by built-in learners that give the same predictions."""
