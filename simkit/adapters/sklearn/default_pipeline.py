"""Preprocess text and missing values in a pipeline, which is fitted inside each fold."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

MAX_CATEGORIES = 50


def make_default_pipeline(model: Any, table: pd.DataFrame, scale: bool) -> Pipeline:
    """Precede `model` with median imputation, one-hot encoding and, if `scale`, standardization."""
    is_numeric = np.array([dtype.kind in "biufM" for dtype in table.dtypes])
    numeric_steps = [
        FunctionTransformer(_convert_to_float),
        SimpleImputer(strategy="median", keep_empty_features=True),
    ]
    if scale:
        numeric_steps.append(StandardScaler())
    encoder = OneHotEncoder(handle_unknown="ignore", max_categories=MAX_CATEGORIES, sparse_output=False)
    transformers = [
        ("numbers", make_pipeline(*numeric_steps), is_numeric),
        ("text", make_pipeline(FunctionTransformer(_convert_to_text), encoder), ~is_numeric),
    ]
    return Pipeline([("prepare", ColumnTransformer(transformers)), ("model", model)])


def _convert_to_float(table: Any) -> np.ndarray:
    """Convert to floats, with dates as days since 2000 and infinity as NaN."""
    table = pd.DataFrame(table).infer_objects()
    for j in np.flatnonzero([dtype.kind == "M" for dtype in table.dtypes]):
        dates = table.iloc[:, j]
        table.isetitem(j, (dates - pd.Timestamp("2000-01-01", tz=dates.dt.tz)) / pd.Timedelta(days=1))
    values = table.to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isinf(values), np.nan, values)


def _convert_to_text(table: Any) -> np.ndarray:
    return pd.DataFrame(table).astype(object).fillna("").to_numpy(str)
