import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

import simkit as sk
from simkit.core.input_validation import find_classes


@pytest.mark.parametrize(
    ("values", "task", "expected"),
    [
        ([2, 1, 2], None, [1, 2]),
        ([-1.0, 1.0, 1.0], None, [-1, 1]),
        ([0.5, 1.5, 0.5], None, [0.5, 1.5]),
        ([1, 1, 1], None, [0, 1]),
        ([2, 2, 2], None, None),
        ([1, 2, 3], None, None),
        ([1, np.inf, 1], None, None),
        ([1, 2, 3], "classification", [1, 2, 3]),
        ([1, 2, 1], "regression", None),
        ([0, 1, 1], "regression", None),
        ([1, 2, 1], "numeric", None),
        ([0, 1, 1], "numeric", [0, 1]),
        (["b", "a", "c"], "regression", ["a", "b", "c"]),
    ],
)
def test_find_classes(values, task, expected):
    classes = find_classes(np.array(values), task)
    assert (None if classes is None else classes.tolist()) == expected


def test_two_valued_target_is_labels_unless_learner_or_loss_is_for_regression():
    rng = np.random.default_rng(0)
    X, codes, learner = rng.normal(size=(40, 2)), rng.integers(2, size=40), sk.NearestNeighbors(3)

    def estimate_error(y, learner, **options):
        result = sk.estimate(X, y, learner, sk.KFold(4), **options)
        return result.attrs["loss"], result.estimate.item()

    assert estimate_error(10 * codes + 10, learner) == estimate_error(codes, learner)
    assert estimate_error(codes + 1, LinearRegression())[0] == "squared"
    _, squared_error = estimate_error(10 * codes + 10, learner, loss="squared")
    assert squared_error == pytest.approx(100 * estimate_error(codes, learner, loss="squared")[1])


@pytest.mark.parametrize("reordered", ["X", "y", "groups"])
def test_reordered_index_is_refused(reordered):
    table = pd.DataFrame({"X": [3.0, 1, 2, 0], "y": [1.0, 4, 2, 3], "groups": [0, 0, 1, 1]})
    columns = {name: (table.sort_values("X") if name == reordered else table)[[name]] for name in table}
    with pytest.raises(sk.SettingError, match="in another order"):
        sk.fit(learner=sk.Ridge(1), **columns)


def test_other_indexes_pair_by_position():
    x = pd.Series([1.0, 2, 4, 8, 16])
    assert sk.fit(x[:-1], x[1:], sk.LeastSquares()).coef == pytest.approx([0, 2])
    assert sk.fit(x.set_axis([0, 1, 0, 1, 2]), 2 * x, sk.LeastSquares()).coef == pytest.approx([0, 2])


def test_model_receives_polars_frame_with_original_schema():
    frame = pl.DataFrame(
        {
            "text": ["a", None, "b", "a"],
            "level": pl.Series(["low", "high", "low", None], dtype=pl.Enum(["low", "high"])),
            "category": pl.Series(["x", "y", "x", "y"], dtype=pl.Categorical),
            "day": [datetime.date(2024, 1, day) for day in (1, 2, 3, 4)],
            "flag": [True, None, False, True],
            "count": pl.Series([1, 2, 3, 4], dtype=pl.Int16),
            "value": [0.5, None, 1.5, 2.5],
        }
    )
    received = []

    class RecordingModel:
        def fit(self, X, y):
            received.append(X)

        def predict(self, X):
            return X["count"].to_numpy()

    model = sk.fit(frame, pl.Series([1.0, 2, 3, 4]), RecordingModel(), groups=frame["category"])
    assert received[0].equals(frame)
    assert received[0].schema == frame.schema
    assert model.predict(frame[::-1, ::-1]).tolist() == [4, 3, 2, 1]


def test_polars_names_select_columns_of_built_in_learner():
    frame = pl.DataFrame({"a": [1.0, 0, 5], "b": pl.Series([1, 2, 3]).cast(pl.Decimal(5, 2))})
    assert sk.fit(frame, pl.Series([2, 4, 6]), sk.LeastSquares(["b"])).coef == pytest.approx([0, 0, 2])
    with pytest.raises(sk.SettingError, match="Collect it first"):
        sk.fit(frame.lazy(), [2, 4, 6], sk.LeastSquares())
