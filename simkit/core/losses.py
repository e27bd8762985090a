"""Loss functions. Lower is always better."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from simkit.core.batch import Batch
from simkit.exceptions import SettingError, UserCodeError
from simkit.kernels.scoring import loss_sums
from simkit.utils.representation import format_value
from simkit.utils.validation import require_arguments, validate_choice

PredictionType = Literal["value", "label", "probability", "score", "density"]
_MIN_PROBABILITY = np.finfo(float).eps  # scikit-learn's log_loss clips here too


@dataclass(frozen=True)
class Loss:
    """A loss function, with the prediction type that it scores.

    Parameters
    ----------
    name : str
        Its label in results.
    function : (y, prediction) -> losses
        On arrays that broadcast. With more than two classes, `prediction` has one more axis than `y`.
    needs : "value", "label", "probability", "score" or "density"
        The prediction type. A label is encoded as a probability of 0 or 1, and a density as a last axis that
        holds its mean, its scale and a code for its family.
    kernel : int, optional
        The code of a compiled implementation. Only built-in losses have one.
    classes : array, optional
        The sorted class labels of the data, which simkit sets.
    """

    name: str
    function: Callable[[np.ndarray, np.ndarray], np.ndarray]
    needs: PredictionType = "value"
    kernel: int | None = field(default=None, repr=False)
    classes: np.ndarray | None = field(default=None, repr=False, compare=False)

    @property
    def per_row(self) -> bool:
        """Whether the loss is a mean over rows. It is false for the AUC, and for metrics such as F1."""
        return True

    @property
    def per_pair(self) -> bool:
        """Whether the loss is a mean over positive-negative pairs, as the AUC is."""
        return False

    @property
    def is_squared_error(self) -> bool:
        """Whether this is the built-in squared loss."""
        return self.name == "squared"

    @property
    def has_gaussian_closed_form(self) -> bool:
        """Whether its expectation under a normal error has a closed form: squared and absolute loss."""
        return self.name in ("squared", "absolute")

    def __call__(self, y: Any, prediction: Any) -> np.ndarray:
        """Compute the loss of each row.

        Parameters
        ----------
        y : array-like
            The targets, or the user's class labels.
        prediction : array-like
            The result of a model's `predict` or `predict_proba`.

        Returns
        -------
        ndarray
        """
        y, prediction = np.asarray(y), np.asarray(prediction)
        y = y if y.ndim else np.broadcast_to(y, prediction.shape)
        if isinstance(self.function, _UserLossFunction):
            return np.asarray(self.function.function(y, prediction), np.float64)
        if self.classes is None:
            return self.function(y, prediction)
        if prediction.ndim == y.ndim and np.isin(prediction, self.classes).all():
            prediction = np.eye(len(self.classes))[np.searchsorted(self.classes, prediction)]
        has_two_columns = prediction.shape == (*y.shape, 2)
        return self.function(
            np.searchsorted(self.classes, y) * 1.0, prediction[..., 1] if has_two_columns else prediction
        )

    def check(self, batch: Batch) -> None:
        """Raise SettingError if the loss is undefined for the target of `batch`."""
        if self.needs not in ("value", "density") and not batch.n_classes:
            raise SettingError(
                f"The {self.name} loss needs class labels, but this is regression. "
                "Use loss='squared' or 'absolute'."
            )
        if batch.n_classes > 2 and self.needs in ("value", "score"):
            raise SettingError(
                f"The {self.name} loss handles two classes, but y has {batch.n_classes}. "
                "Use loss='zero_one', 'log' or 'brier'."
            )

    def compute_row_losses(self, y: np.ndarray, test: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Compute the loss of predictions (B, S, T, M) at the rows `test` of y (B, n); 0 at the padding."""
        actual, is_test_row = y[np.arange(len(y))[:, None, None], test], test >= 0
        if is_test_row.all():
            return np.ascontiguousarray(self.function(actual[..., None], predicted), np.float64)
        losses = np.zeros(predicted.shape[:4])
        losses[is_test_row] = self.function(actual[is_test_row][:, None], predicted[is_test_row])
        return losses

    def sum_by_split(
        self, y: np.ndarray, test: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each fit's total loss (B, S, M), and the number of terms in that total (B, S).

        With the rows' `weights` (B, n), those are the weighted total and the sum of the weights.
        """
        if weights is not None:
            test_weights = gather_weights(weights, test)
            losses = self.compute_row_losses(y, test, predicted)
            return (test_weights[:, :, None] @ losses)[:, :, 0], test_weights.sum(2)
        sums, counts = np.zeros((*test.shape[:2], predicted.shape[3])), np.zeros(test.shape[:2])
        loss_code = self.kernel
        if loss_code is None or predicted.ndim > 4:
            loss_code, predicted = loss_sums.PRECOMPUTED, self.compute_row_losses(y, test, predicted)
        loss_sums.sum_losses(loss_code, y, test, np.ascontiguousarray(predicted), sums, counts)
        return sums, counts


class _RankLoss(Loss):
    """1 - AUC: the fraction of positive-negative pairs that one fit misorders. A tie counts as 1/2."""

    @property
    def per_row(self) -> bool:
        return False

    @property
    def per_pair(self) -> bool:
        return True

    def sum_by_split(
        self, y: np.ndarray, test: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        actual, is_test_row = y[np.arange(len(y))[:, None, None], test], test >= 0
        test_weights = gather_weights(weights, test)
        positive, negative = actual * test_weights, (1 - actual) * test_weights
        scores = np.where(is_test_row[..., None], predicted, 0)
        return count_misordered_pairs(scores, positive, negative), positive.sum(2) * negative.sum(2)


def gather_weights(weights: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    """Return the `weights` (B, n) at `rows` (B, S, T), with 0 at the padding. None means weights of 1."""
    if weights is None:
        return rows >= 0
    return weights[np.arange(len(weights))[:, None, None], rows] * (rows >= 0)


def count_misordered_pairs(scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """Sum the weights of the pairs in which a negative row outscores a positive row. A tie counts as 1/2.

    `scores` is (B, S, T, M), the row weights `positive` and `negative` broadcast to (B, S, T), and the
    result is (B, S, M).
    """
    scores = np.ascontiguousarray(np.moveaxis(scores, 3, 2))
    order = scores.argsort(axis=3)
    sorted_scores = np.take_along_axis(scores, order, 3)
    positive, negative = (np.take_along_axis(weight[:, :, None], order, 3) for weight in (positive, negative))
    below, tied_or_below = sum_weights_below(sorted_scores, positive)
    return np.where(np.isnan(sorted_scores[..., -1]), np.nan, (negative * (below + tied_or_below)).sum(3) / 2)


def sum_weights_below(sorted_scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row on the last axis, sum the `weights` with a lower score, and with a lower or equal one."""
    cumulative = weights.cumsum(-1)
    starts_tie = np.diff(sorted_scores, axis=-1, prepend=np.nan) != 0
    below = np.maximum.accumulate(np.where(starts_tie, cumulative - weights, 0), axis=-1)
    at_tie_ends = np.where(np.roll(starts_tie, -1, axis=-1), cumulative, np.inf)
    return below, np.minimum.accumulate(at_tie_ends[..., ::-1], axis=-1)[..., ::-1]


def predict_class(prediction: np.ndarray, multiclass: bool) -> np.ndarray:
    """Return the most probable class index as a float: the first on a tie, and NaN for NaN."""
    # Adding 0 * prediction propagates NaN.
    if multiclass:
        return prediction.argmax(-1) + 0 * prediction.sum(-1)
    return (prediction > 0.5) + 0 * prediction


def _get_label_probability(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    if prediction.ndim == y.ndim:
        return np.where(y == 1, prediction, 1 - prediction)
    return np.take_along_axis(prediction, y[..., None].astype(np.intp), -1)[..., 0]


def _compute_squared_loss(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    return (y - prediction) ** 2


def _compute_absolute_loss(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    return np.abs(y - prediction)


def _compute_zero_one_loss(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    return np.minimum(np.abs(y - predict_class(prediction, prediction.ndim > y.ndim)), 1)


def _compute_log_loss(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(_get_label_probability(y, prediction), _MIN_PROBABILITY))


def _compute_brier_loss(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    if prediction.ndim == y.ndim:
        return _compute_squared_loss(y, prediction)
    return (prediction**2).sum(-1) - 2 * _get_label_probability(y, prediction) + 1


def _raise_no_row_loss(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    raise SettingError("The auc loss scores pairs of rows, so it has no value for one row.")


LOSSES = {
    loss.name: loss
    for loss in (
        Loss("squared", _compute_squared_loss, "value", loss_sums.SQUARED),
        Loss("absolute", _compute_absolute_loss, "value", loss_sums.ABSOLUTE),
        Loss("zero_one", _compute_zero_one_loss, "label", loss_sums.ZERO_ONE),
        Loss("log", _compute_log_loss, "probability"),
        Loss("brier", _compute_brier_loss, "probability", loss_sums.SQUARED),
        _RankLoss("auc", _raise_no_row_loss, "score"),
    )
}


@dataclass(frozen=True, eq=False)
class _UserLossFunction:
    """Calls a user's loss on two flat arrays, with class indices replaced by the user's labels."""

    function: Callable[..., Any]
    classes: np.ndarray | None

    def __call__(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        if self.classes is not None:
            prediction = predict_class(prediction, prediction.ndim > y.ndim)
        y, prediction = np.broadcast_arrays(y, prediction)
        is_predicted = ~np.isnan(prediction)
        arguments = [y[is_predicted], prediction[is_predicted]]
        if self.classes is not None:
            arguments = [self.classes[codes.astype(np.intp)] for codes in arguments]
        values = np.asarray(self.function(*arguments), np.float64)
        if values.shape != arguments[0].shape:
            raise UserCodeError(
                f"The loss {format_value(self.function)} must return one loss for each row: "
                f"it was given {arguments[0].size} rows and returned shape {values.shape}."
            )
        losses = np.full(y.shape, np.nan)
        losses[is_predicted] = values
        return losses


def as_loss(loss: Any, classes: np.ndarray | None, likelihood: Loss | None = None) -> Loss:
    """Convert a `loss=` argument to a Loss, given the data's `classes` and the learner's `likelihood`."""
    if likelihood is not None and classes is None and loss == "log":
        return likelihood
    if loss is None:
        loss = "squared" if classes is None else "zero_one"
    if not callable(loss):
        loss = LOSSES[validate_choice("loss", loss, LOSSES)]
    elif not isinstance(loss, Loss):
        require_arguments(f"The loss {format_value(loss)} must take (y, prediction)", loss, "y", "prediction")
        loss = Loss(
            format_value(loss), _UserLossFunction(loss, classes), "value" if classes is None else "label"
        )
    # Closed forms and criteria dispatch on the name, so a custom loss must not keep a built-in name.
    has_built_in_name = loss.name in LOSSES and loss != LOSSES[loss.name] and loss.needs != "density"
    return replace(loss, name=f"{loss.name} (custom)" if has_built_in_name else loss.name, classes=classes)
