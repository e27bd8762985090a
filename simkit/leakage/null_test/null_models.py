"""Null models: random labels that keep the class, duplicate, group or time structure that a leak needs."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from simkit.data_checks.dataset import AuditDataset
from simkit.leakage.null_test.metric_baselines import Metric, NullLabels

type NullKind = Literal["rows", "imbalance", "duplicates", "groups", "time"]

_EFFECT_SIZE = 0.05  # the smallest gain of interest; for an error, relative to that of the best constant
_MIN_ASSUMED_FOLD_COUNT = 10  # small-fold corrections assume at least this many folds
_MIN_EXPECTED_CLASS_SIZE = 10  # so that few draws leave a fold without the class
_MIN_DUPLICATE_FRACTION = 0.02  # fewer duplicates cannot change a score by the effect size
# Ratios of the largest class to the smallest.
_MIN_IMBALANCE_RATIO = 1.2  # above it, the user's class proportions get a null model
_MODERATE_IMBALANCE_RATIO = 3
_SEVERE_IMBALANCE_RATIO = 4.5  # above it, the majority-class baseline can mask a leak


class NullDraw(NamedTuple):
    """One null dataset, as indices into the user's data.

    Attributes
    ----------
    label_rows : ndarray of shape (n,)
        Row i gets the label y[label_rows[i]].
    feature_rows : ndarray of shape (n,) or None
        Row i gets the features X[feature_rows[i]]. With None, X is unchanged.
    jitter : bool
        Whether to perturb the features, so that no two rows are equal.
    """

    label_rows: np.ndarray
    feature_rows: np.ndarray | None = None
    jitter: bool = False


@dataclass(frozen=True)
class NullModel:
    """Labels that are drawn independently of X, one for each sampling unit.

    Attributes
    ----------
    kind : str
        The structure that the model keeps.
    description : str
        Its name in the report.
    label_source_rows, probabilities : ndarray
        The rows of y that labels are copied from, and the probability of each. Copying keeps the user's
        dtype and label values.
    unit_codes : ndarray of shape (n,)
        Rows with equal codes get the same label.
    class_counts : "random", "fixed" or "control"
        See `make_control`.
    is_mirrored : bool
        Whether this is a control whose two class proportions are swapped. See `make_control`.
    is_decisive : bool
        Whether a gain implies a leak. It does not for groups or duplicates in a time series, where a
        forecast may use their earlier rows.
    """

    kind: NullKind
    description: str
    data: AuditDataset
    metric: Metric
    label_source_rows: np.ndarray
    probabilities: np.ndarray
    unit_codes: np.ndarray
    class_counts: Literal["random", "fixed", "control"] = "random"
    is_mirrored: bool = False
    is_decisive: bool = True

    @property
    def _assumes_rare_positive_class(self) -> bool:
        return self.kind == "imbalance" and self.metric.has_positive_class and len(self.probabilities) == 2

    def make_control(self) -> NullModel | None:
        """Return the null model that must also show a gain, if a gain under this one is not sufficient.

        With random counts, the majority-class baseline is about 0.04 above 1/k at n = 100, which can mask a
        leak. With fixed counts, a model can infer the test labels from the training counts. The control has
        random counts and the baseline 1/k. No procedure without a leak exceeds 1/k under both models.

        With two imbalanced classes, the baseline of a metric such as F1 assumes that the rare class is the
        positive one. The control swaps the proportions, so the assumption holds under one of the two models.
        """
        if self._assumes_rare_positive_class:
            return replace(
                self,
                description=f"{self.description} (classes swapped)",
                probabilities=self.probabilities[::-1],
                is_mirrored=True,
            )
        if self.class_counts != "fixed":
            return None
        return replace(self, description=f"{self.description} (random class counts)", class_counts="control")

    def draw_dataset(self, rng: np.random.Generator) -> NullDraw:
        return NullDraw(self._draw_label_rows(self.unit_codes, rng))

    def compute_chance_score(self, draw: NullDraw | None, fold_count: int) -> float:
        """Return the score of the best constant on `draw` or, for None, on the label distribution."""
        target, classes = self.data.target, self.data.classes
        population = self.probabilities if classes else target[self.label_source_rows]
        sample = population
        if draw is not None and self.class_counts != "control":
            sample = target[draw.label_rows]
            if classes:
                sample = np.bincount(sample, minlength=len(population)) / len(sample)
        fold_size = max(1, (self.unit_codes.max() + 1) / max(_MIN_ASSUMED_FOLD_COUNT, fold_count))
        # Without a control, assume the most probable class, which has the highest expected bound.
        select_class = np.argmin if self._assumes_rare_positive_class else np.argmax
        labels = NullLabels(sample, population, fold_size, int(select_class(self.probabilities)))
        return float(self.metric.compute_chance_score(labels))

    def compute_baseline(self, draw: NullDraw | None, fold_count: int) -> float:
        """Return the highest expected score of a procedure without a leak."""
        return self.compute_chance_score(draw, fold_count)

    def compute_effect_size(self) -> float:
        """Return the gain that the test must detect: at most half the distance to the best score."""
        best = self.metric.best
        scale = 1 if best else -self.compute_chance_score(None, 1)
        return min(_EFFECT_SIZE * scale, (best - self.compute_baseline(None, 1)) / 2)

    def _draw_label_rows(self, unit_codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        unit_count, source_count = unit_codes.max() + 1, len(self.label_source_rows)
        if self.class_counts == "fixed":
            choices = rng.permutation(np.resize(rng.permutation(source_count), unit_count))
        else:
            choices = rng.choice(source_count, unit_count, p=self.probabilities)
        return self.label_source_rows[choices[unit_codes]]


class _PiecewiseConstantNull(NullModel):
    """Divide each group's series, at a random phase, into blocks that repeat their first row and one label.

    A forecast can know every label except the first of each block. Only a model that trained on later rows
    knows that one. Smoothly drifting labels would not distinguish the two, because the next row would be no
    more informative than the previous one.
    """

    BLOCK_LENGTH = 8  # enough rows for a row's nearest neighbors to lie in its block

    def draw_dataset(self, rng: np.random.Generator) -> NullDraw:
        rows, n = self.data.rows_by_time, self.data.n
        assert rows is not None
        groups = np.zeros(n, int) if self.data.group_codes is None else self.data.group_codes[rows]
        phases = rng.integers(self.BLOCK_LENGTH, size=groups[-1] + 1)[groups]
        is_block_start = ((np.arange(n) + phases) % self.BLOCK_LENGTH == 0) | (
            np.diff(groups, prepend=-1) != 0
        )
        block_codes = np.empty(n, int)
        block_codes[rows] = is_block_start.cumsum() - 1
        return NullDraw(self._draw_label_rows(block_codes, rng), rows[is_block_start][block_codes])

    def compute_baseline(self, draw: NullDraw | None, fold_count: int) -> float:
        best, regret = self.metric.best, self.metric.compute_forecast_regret(1 / self.BLOCK_LENGTH)
        return best - regret * (best - self.compute_chance_score(draw, fold_count))


class _TwoClusterNull(NullModel):
    """Replace X by two clusters. One has only majority-class labels, and the other has random labels.

    On independent labels, a smooth model that is oversampled before the split stays below the baseline
    accuracy at every class ratio. Here it classifies all added rows correctly, which dilutes the
    unavoidable errors. `label_source_rows` holds the majority class first.
    """

    MIXED_FRACTION = 0.4  # of all rows
    MINORITY_PROBABILITY = 0.55  # within the mixed cluster

    @cached_property
    def _center_rows(self) -> np.ndarray:
        """The rows with the lowest and the highest sum of ranks."""
        assert self.data.columns is not None
        return self.data.columns.ranks.sum(0).argsort()[[0, -1]]

    def draw_dataset(self, rng: np.random.Generator) -> NullDraw:
        is_mixed = rng.permutation(self.data.n) < self.MIXED_FRACTION * self.data.n
        is_minority = is_mixed & (rng.random(self.data.n) < self.MINORITY_PROBABILITY)
        return NullDraw(
            self.label_source_rows[is_minority.astype(int)],
            self._center_rows[is_mixed.astype(int)],
            jitter=True,
        )

    def compute_chance_score(self, draw: NullDraw | None, fold_count: int) -> float:
        """Return the accuracy of the best constant in each cluster."""
        minority_fraction = self.MIXED_FRACTION * self.MINORITY_PROBABILITY
        if draw is not None:
            minority_fraction = (draw.label_rows == self.label_source_rows[1]).mean()
        mixed_fraction = math.ceil(self.MIXED_FRACTION * self.data.n) / self.data.n
        return float(1 - min(minority_fraction, mixed_fraction - minority_fraction))


def build_null_models(
    data: AuditDataset, metric: Metric, duplicate_codes: np.ndarray | None, has_serial_dependence: bool
) -> list[NullModel]:
    """Return the null models that can reveal a leak in `data`. The first has independent rows."""
    if data.classes:
        source_rows, description = np.unique(data.target, return_index=True)[1], "balanced random labels"
    else:
        source_rows, description = _select_light_tailed_rows(data.target, metric), "random targets"
    uniform, rows = np.full(len(source_rows), 1 / len(source_rows)), np.arange(data.n)
    independent = NullModel(
        "rows",
        description,
        data,
        metric,
        source_rows,
        uniform,
        rows,
        "fixed" if metric.has_majority_baseline else "random",
    )
    models = [independent]
    if data.classes:
        models += _build_imbalanced_null_models(independent)

    has_time = data.rows_by_time is not None
    clustered = replace(independent, is_decisive=not has_time)
    if duplicate_codes is not None and duplicate_codes.max() < (1 - _MIN_DUPLICATE_FRACTION) * data.n:
        description = "one random label for a row and its duplicates"
        models.append(
            replace(clustered, kind="duplicates", description=description, unit_codes=duplicate_codes)
        )
    if data.group_codes is not None and data.group_codes.max() + 1 < data.n:
        description = "one random label for each group"
        models.append(replace(clustered, kind="groups", description=description, unit_codes=data.group_codes))
    if has_time and metric.detects_look_ahead and (has_serial_dependence or not models[-1].is_decisive):
        length = _PiecewiseConstantNull.BLOCK_LENGTH
        description = f"a piecewise-constant series in blocks of {length} rows"
        models.append(
            _PiecewiseConstantNull("time", description, data, metric, source_rows, uniform, rows // length)
        )
    return models


def _build_imbalanced_null_models(independent: NullModel) -> list[NullModel]:
    """Return the null models that reveal resampling before the split, if the classes are imbalanced."""
    data, metric = independent.data, independent.metric
    class_sizes = np.bincount(data.target)
    models = [
        replace(
            independent,
            kind="imbalance",
            description=f"random labels, {proportions.min():.0%} in the rarest class",
            probabilities=proportions,
            class_counts="random",
        )
        for proportions in _list_imbalanced_proportions(class_sizes)
    ]
    is_imbalanced = class_sizes.max() > _MODERATE_IMBALANCE_RATIO * class_sizes.min()
    if metric.is_accuracy and len(class_sizes) == 2 and is_imbalanced and data.columns:
        models.append(
            _TwoClusterNull(
                "imbalance",
                "two clusters, one with random labels",
                data,
                metric,
                independent.label_source_rows[np.argsort(-class_sizes)],
                independent.probabilities,
                independent.unit_codes,
            )
        )
    return models


def _list_imbalanced_proportions(class_sizes: np.ndarray) -> list[np.ndarray]:
    """Return the user's class proportions, preceded by moderately imbalanced ones if those are severe."""
    sizes = np.maximum(class_sizes, _MIN_EXPECTED_CLASS_SIZE).astype(float)
    ratio = sizes.max() / sizes.min()
    weights = []
    if ratio > _SEVERE_IMBALANCE_RATIO:
        weights.append(sizes ** (np.log(_MODERATE_IMBALANCE_RATIO) / np.log(ratio)))
    if ratio > _MIN_IMBALANCE_RATIO:
        weights.append(sizes)
    return [class_weights / class_weights.sum() for class_weights in weights]


def _select_light_tailed_rows(y: np.ndarray, metric: Metric) -> np.ndarray:
    """Return one row for each distinct value of `y`, except for outliers, which most test sets would lack."""
    values, rows = np.unique(y, return_index=True)
    if "percentage" in metric.name and len(values) > 2:
        values, rows = values[values != 0], rows[values != 0]
    if metric.needs_bimodal_targets:  # the second and the ninth decile
        band = np.arange(len(rows) // 10, len(rows) // 5 + 1)
        return np.concatenate([rows[band], rows[::-1][band]])
    q1, q3 = np.quantile(values, [0.25, 0.75])
    return rows[(values >= 2.5 * q1 - 1.5 * q3) & (values <= 2.5 * q3 - 1.5 * q1)]  # Tukey's fences
