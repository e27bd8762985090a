"""Use a metric as `loss=`: an error as it is, and any other metric as 1 minus its value."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simkit.core.batch import Batch
from simkit.core.losses import LOSSES, Loss, gather_weights
from simkit.core.metric_formulas import MeanLoss
from simkit.core.metrics import METRICS, Metric, expand_class_axis
from simkit.exceptions import SettingError
from simkit.utils.validation import validate_choice


@dataclass(frozen=True)
class MetricLoss(Loss):
    """A metric that is not a mean over rows. Each held-out set is scored on its own, as in scikit-learn.

    The positive class is the second. A set on which the metric is undefined is skipped.
    """

    metric: Metric = field(kw_only=True, repr=False)

    @property
    def per_row(self) -> bool:
        return False

    def check(self, batch: Batch) -> None:
        self.metric.check_classes(batch.n_classes, "loss")

    def compute_set_losses(self, y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the loss (B, S, M) of predictions (B, S, T, M), given y and `weights` (B, S, T)."""
        assert self.metric.formula is not None
        is_binary = self.metric.is_classification and predicted.ndim == 4
        predictions = expand_class_axis(predicted.swapaxes(2, 3), 2 * is_binary)
        values = self.metric.formula.compute(y[:, :, None], predictions, weights[:, :, None], 1)
        return values if self.metric.is_error else 1 - values

    def sum_by_split(
        self, y: np.ndarray, test: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        actual, is_test_row = y[np.arange(len(y))[:, None, None], test], test >= 0
        predicted = np.where(np.expand_dims(is_test_row, tuple(range(3, predicted.ndim))), predicted, 0)
        test_weights = gather_weights(weights, test) * 1.0
        losses = self.compute_set_losses(actual, predicted, test_weights)
        has_failed = np.isnan(predicted).reshape(*test.shape[:2], -1).any(2)
        counts = test_weights.sum(2) * (has_failed | ~np.isnan(losses).any(2))
        return np.where(counts[..., None] > 0, losses * counts[..., None], 0), counts


def _raise_no_row_loss(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    raise SettingError("This loss scores a set of rows, so it has no value for one row.")


def convert_metric_name(loss: Any) -> Any:
    """Convert a metric's name to a loss, or to the name of the equal built-in. Return others as given."""
    if not isinstance(loss, str) or loss in LOSSES:
        return loss
    metric = METRICS[validate_choice("loss", loss, METRICS)]
    if isinstance(metric.formula, MeanLoss) and metric.formula.transform is not np.sqrt:
        return metric.formula.loss.name
    name = metric.scoring_name.removeprefix("neg_") if metric.is_error else f"1 - {metric.scoring_name}"
    return MetricLoss(name, _raise_no_row_loss, metric.needs, metric=metric)
