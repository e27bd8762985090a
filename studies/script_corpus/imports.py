"""The import statements that the scripts of the corpus omit."""

import re

_NAMES_BY_MODULE = {
    "imblearn.over_sampling": "RandomOverSampler SMOTE",
    "imblearn.under_sampling": "RandomUnderSampler",
    "sklearn.base": "BaseEstimator TransformerMixin",
    "sklearn.compose": "ColumnTransformer",
    "sklearn.datasets": "load_breast_cancer load_diabetes load_digits load_iris load_wine "
    "make_classification",
    "sklearn.decomposition": "PCA",
    "sklearn.discriminant_analysis": "LinearDiscriminantAnalysis",
    "sklearn.ensemble": "RandomForestClassifier",
    "sklearn.feature_extraction.text": "TfidfVectorizer",
    "sklearn.feature_selection": "RFE SelectKBest chi2",
    "sklearn.impute": "SimpleImputer",
    "sklearn.linear_model": "LinearRegression LogisticRegression Ridge",
    "sklearn.metrics": "accuracy_score classification_report f1_score mean_absolute_error mean_squared_error "
    "r2_score roc_auc_score roc_curve",
    "sklearn.model_selection": "GridSearchCV GroupKFold GroupShuffleSplit KFold LeaveOneOut StratifiedKFold "
    "TimeSeriesSplit cross_val_predict cross_val_score cross_validate train_test_split",
    "sklearn.naive_bayes": "GaussianNB MultinomialNB",
    "sklearn.neighbors": "KNeighborsClassifier KNeighborsRegressor",
    "sklearn.pipeline": "make_pipeline",
    "sklearn.preprocessing": "LabelEncoder MinMaxScaler OneHotEncoder StandardScaler TargetEncoder",
    "sklearn.svm": "SVC",
    "sklearn.tree": "DecisionTreeClassifier",
    "sklearn.utils": "resample shuffle",
}


def format_imports(code: str) -> str:
    words = set(re.findall(r"(?<![.\w])\w+", code))
    lines = ["import numpy as np", "import pandas as pd"]
    for module, names in _NAMES_BY_MODULE.items():
        if used := sorted(words.intersection(names.split())):
            lines.append(f"from {module} import {', '.join(used)}")
    return "\n".join(lines) + "\n\n"
