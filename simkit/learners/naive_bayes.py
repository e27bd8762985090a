"""The equivalent of scikit-learn's `GaussianNB`."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Fits, Learner, Request, Traits
from simkit.core.splits import Splits
from simkit.solvers.class_predictions import convert_to_labels, convert_to_probabilities
from simkit.solvers.discriminant import predict_naive_bayes

_TIE_TOLERANCE = 1e-8  # above the rounding error of any log-likelihood that the kernel returns near a tie


@component
class NaiveBayes(Learner):
    """Independent normal columns in each class. A prediction that rounding error could change is NaN."""

    var_smoothing: float

    @property
    def traits(self) -> Traits:
        return Traits("classification", probabilities=True, multiclass=True)

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        def predict_classes(new: np.ndarray | None) -> np.ndarray:
            logits = predict_naive_bayes(batch, splits, self.var_smoothing, new)[:, :, :, None]
            is_label = request.needs == "label"
            result = (
                convert_to_labels(logits, _TIE_TOLERANCE) if is_label else convert_to_probabilities(logits)
            )
            return result if batch.n_classes > 2 else np.ascontiguousarray(result[..., 1])

        return Fits(predict_classes(None), None if request.new is None else predict_classes(request.new))
