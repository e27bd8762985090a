"""Predict progression from visits.csv. The split leaks: see docs/tutorial-own-data.md."""

import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

visits = pd.read_csv("examples/visits.csv").dropna()
X = StandardScaler().fit_transform(visits[["age", "weight", "glucose"]])
y = visits["progressed"] == "yes"
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
model = KNeighborsClassifier(3).fit(X_train, y_train)
print(roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]))
