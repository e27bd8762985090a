"""Test whether a procedure's splits follow the time order, without relying on what its model can fit.

With forward splits, the earliest fold neither trains nor tests on the last third of the series, so its score
stays the same when those rows are replaced. With K-fold splits, shuffled or not, every fold uses them.
"""

import numpy as np

from simkit.core.input_validation import encode_order
from simkit.leakage.null_test.null_models import NullDraw, NullModel
from simkit.leakage.null_test.procedure_runner import CallOutcome, ProcedureRunner
from simkit.leakage.null_test.trials import make_procedure_seed, make_rng

SPLIT_ORDER_CALLS = 4
_MIN_ROWS_PER_CLASSIFICATION_FOLD = 10  # the accuracy of a smaller fold often stays the same by chance
_RELATIVE_TOLERANCE = 1e-9  # worker processes may round differently


def has_forward_splits(
    runner: ProcedureRunner, independent_model: NullModel, real_outcome: CallOutcome, seed: int
) -> bool:
    """Return whether the score of some fold does not depend on the latest rows.

    `independent_model` draws the labels of the replaced rows. False means that the order is not proven.
    """
    data, fold_count = independent_model.data, real_outcome.fold_count
    if fold_count == 1 or (data.classes and fold_count * _MIN_ROWS_PER_CLASSIFICATION_FOLD > data.n):
        return False
    rows_by_time = encode_order("time", data.time, data.n).argsort(kind="stable")
    early_rows, late_rows = np.split(rows_by_time, [data.n - data.n // 3])
    rng, tasks = make_rng(seed, 2), []
    for _ in range(SPLIT_ORDER_CALLS):
        label_rows, feature_rows = np.arange(data.n), np.arange(data.n)
        label_rows[late_rows] = independent_model.draw_dataset(rng).label_rows[late_rows]
        feature_rows[late_rows] = rng.choice(early_rows, len(late_rows))  # so that local models use them too
        tasks.append((NullDraw(label_rows, feature_rows), make_procedure_seed(seed)))
    outcomes = runner.run_on_draws(tasks)
    if any(outcome.fold_count != fold_count for outcome in outcomes):  # a failed call has no folds
        return False
    fold_scores = [outcome.fold_scores for outcome in outcomes]
    return bool(np.isclose(fold_scores, real_outcome.fold_scores, _RELATIVE_TOLERANCE, atol=0).all(0).any())
