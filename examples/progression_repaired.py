"""progression.py without its leaks: each patient stays in one fold, and each fold fits its own scaler."""

import pandas as pd
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

visits = pd.read_csv("examples/visits.csv").dropna()
X = visits[["age", "weight", "glucose"]]
y = visits["progressed"] == "yes"
model = make_pipeline(StandardScaler(), KNeighborsClassifier(3))
scores = cross_val_score(model, X, y, groups=visits["patient_id"], cv=GroupKFold(5), scoring="roc_auc")
print(scores.mean())
