"""One module of rules for each family of scikit-learn models. The registry imports them all."""
