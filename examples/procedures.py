"""Two ways to validate one model on patients.csv. Both return the accuracy of each fold.

simkit audit examples/patients.csv --target outcome --procedure examples/procedures.py:leaky --metric accuracy
"""

from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline


def leaky(X, y):
    """Select ten markers using all rows, so that the test labels influence the selection."""
    selected = make_pipeline(SimpleImputer(), SelectKBest(k=10)).fit_transform(X, y)
    return cross_val_score(GaussianNB(), selected, y)


def honest(X, y):
    """Select the markers using only the training rows of each fold."""
    return cross_val_score(make_pipeline(SimpleImputer(), SelectKBest(k=10), GaussianNB()), X, y)
