"""The out-of-bag error of a bagged model."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Learner
from simkit.core.splits import Splits
from simkit.core.time_order import must_preserve_time_order
from simkit.estimators.base import Estimate, Estimator, Problem
from simkit.exceptions import SettingError


@component
class OutOfBag(Estimator):
    """The mean loss of each row under the members of a bagged model that did not train on it (Breiman 1996).

    It needs one fit, to all rows. The learner is a scikit-learn model with `bootstrap=True`: a random forest,
    extra trees or a bagging model. A row is predicted by about 37% of the members, so the estimate is too
    high for a small ensemble. A row that every member trained on is not scored. Pipelines, groups, time and
    sample weights are refused.

    Examples
    --------
    >>> import simkit as sk
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> sk.Tuned(sk.Path(RandomForestRegressor(), max_features=[1, 3]), by=OutOfBag())
    Tuned(Path(RandomForestRegressor(), max_features=[1, 3]), by=OutOfBag())
    """

    def check(self, problem: Problem) -> None:
        from simkit.adapters.sklearn.out_of_bag import list_bagged_models  # slow to import

        batch = problem.batch
        for learner in problem.learner.members:
            list_bagged_models(getattr(learner, "general", learner))
        self._require_independent_rows(batch)
        if must_preserve_time_order(batch):
            raise SettingError(
                f"{self} ignores time: its members train on rows that are later than those they predict. "
                "Use ForwardChaining(5), or omit time if the rows are independent."
            )

    def _require_independent_rows(self, batch: Batch) -> None:
        if batch.units is not None:
            cause = "copies of a resampled row" if batch.groups is None else "groups"
            raise SettingError(
                f"{self} would leak: the model's bootstrap samples divide {cause}. Use KFold, which does not."
            )

    def estimate(self, problem: Problem) -> Estimate:
        batch, values = problem.batch, []
        self._require_independent_rows(batch)  # inside `Tuned`, an outer bootstrap repeats rows after `check`
        for learner in problem.learner.members:
            for predictions in _predict_candidates(learner, batch):
                is_missing = np.isnan(predictions).reshape(len(batch), batch.n, -1).any(2)
                test = Splits.from_folds(-is_missing.astype(np.int32), 1).test
                held_out = predictions[np.arange(len(batch))[:, None, None], test]
                sums, counts = problem.loss.sum_by_split(batch.y, test, held_out)
                values.append(sums[:, 0] / counts)
        return problem.make_full_fit_estimate(np.concatenate(values, 1))


def _predict_candidates(learner: Learner, batch: Batch) -> list[np.ndarray]:
    """Return the predictions (B, n, 1) of each candidate, with a class axis for more than two classes."""
    from simkit.adapters.sklearn.out_of_bag import list_bagged_models, predict_out_of_bag

    # A translated learner has the user's model as `general`, and a compiled forest for each candidate.
    models = list_bagged_models(getattr(learner, "general", learner))
    forests = learner.fast.members if hasattr(learner, "fast") else [None] * len(models)
    shape = len(batch), batch.n, 1, *([batch.n_classes] if batch.n_classes > 2 else [])
    results = []
    for model, forest in zip(models, forests, strict=True):
        predictions = np.full(shape, np.nan) if forest is None else forest.predict_out_of_bag(batch)
        for b in np.flatnonzero(np.isnan(predictions).reshape(len(batch), -1).all(1)).tolist():
            predictions[b, :, 0] = predict_out_of_bag(model, batch, b)
        results.append(predictions)
    return results
