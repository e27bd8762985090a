"""What does a holdout report if the rare class was oversampled before the split?"""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import Pipeline

import simkit as sk

BEFORE, AFTER, NEVER = "before the split", "after the split", "no oversampling"
SOURCE = "in one run with 10,000 rows and 100 trees (Vandewiele et al. 2021)"


class Oversampling(sk.Study):
    n: int = sk.setting(500, "rows in each dataset (Vandewiele et al. have 10,000)", low=200)
    trees: int = sk.setting(20, "trees in the forest (they have 100)", low=1)
    prevalence: float = sk.setting(0.1, "the probability of a positive label", low=0.05, high=0.5)
    reps = 80

    wrong_way, right_way = (BEFORE,), (AFTER,)
    glossary_terms = (
        "oversampling",
        ("SMOTE", "Oversampling that adds points on the lines between neighboring rows of the rare class."),
        "holdout",
        "AUC",
        "leakage",
    )
    explanation = """
        Each synthetic row lies between two real positive rows. If all rows are oversampled and then split,
        most positives in the test set are synthetic, and have close relatives in the training set. The forest
        recognizes them by their location. A new positive row has no such relatives, so the score says nothing
        about new data.

        The remedy is to split first, oversample only the training rows, and test only on real rows. An
        imbalanced-learn pipeline does that inside each fold.
    """

    def setup(self) -> str:
        return (
            f"{self.n:,} rows of 5 uniform predictors. Each label is positive with probability "
            f"{self.prevalence:g}, whatever the predictors. SMOTE balances the classes, a forest of "
            f"{self.trees} trees is fitted, and a quarter of the rows are held out. This follows Vandewiele "
            "et al. (2021)."
        )

    def run(self) -> None:
        prevalence, holdout = self.prevalence, sk.Holdout(0.25)
        noise = sk.Classification(stats.uniform(), 5, lambda X: np.full(len(X), prevalence))
        forest = RandomForestClassifier(self.trees)
        pipeline = SamplingPipeline([("smote", Smote()), ("forest", forest)])
        self.simulate(
            noise, pipeline, {BEFORE: sk.Contaminated(holdout), AFTER: holdout}, n=self.n, loss="auc"
        )
        self.simulate(noise, forest, {NEVER: holdout}, n=self.n, loss="auc", name="baseline")

    def finding(self, data: sk.Data) -> str:
        auc = measure_aucs(data)
        return (
            f"The true AUC is 0.5. Oversampling before the split reports {auc[BEFORE]}, and after it "
            f"{auc[AFTER]}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        auc = measure_aucs(data)
        yield sk.Claim(
            "Oversampling before the split reports a high AUC on pure noise.",
            auc[BEFORE],
            "reported AUC",
            above=0.85,
            published=f"0.955 {SOURCE}. At that size ours is slightly lower, 0.947",
            takeaway="Oversampling before the split makes a useless classifier look excellent.",
        )
        for label, sentence, published in [
            (AFTER, "Oversampling only the training rows reports an AUC near 0.5.", 0.485),
            (NEVER, "Without oversampling, the reported AUC is near 0.5 too.", 0.492),
        ]:
            yield sk.Claim(
                sentence, auc[label], "reported AUC", near=0.5, within=0.08, published=f"{published} {SOURCE}"
            )
        yield sk.Claim(
            "The score rises because balanced classes give a better model.",
            sk.measure((data["baseline"].true_risk - data["cube"].true_risk).round(12)),
            "rise in the AUC on new rows",
            above=0.05,
            expect="fails",
            correction="On new rows the model is no better. Only the test became easier.",
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        yield "The reported AUC, by when the rows were oversampled.", measure_aucs(data)

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        scores, rows = sk.plot.panels(2)
        for label in BEFORE, AFTER:
            auc = 1 - data["cube"].estimate.sel(estimator=label).values.ravel()
            scores.hist(auc, np.linspace(0, 1, 41), color=sk.plot.color(label), label=f"SMOTE {label}")
        scores.axvline(0.5, color=sk.plot.TRUTH, linestyle="--", label="Truth")
        scores.set(title="What the holdout reports", xlabel="AUC", ylabel="Datasets")
        sk.plot.legend(scores)
        X, y = np.random.default_rng(self.seed).random((200, 2)), np.arange(200) < 20
        synthetic = Smote(self.seed).fit_resample(X, y)[0][len(X) :]
        rows.scatter(*X[~y].T, s=6, color=sk.plot.GUIDE)
        rows.scatter(*synthetic.T, s=10, marker="x", linewidths=0.8, color=sk.plot.WRONG)
        rows.scatter(*X[y].T, s=30, color=sk.plot.TRUTH)
        rows.set(title="What SMOTE adds", xlabel="Predictor 1", ylabel="Predictor 2")
        yield (
            "Left: the reported AUC. Right: an example with two predictors. Synthetic positives (crosses) "
            "lie between the real ones (large dots), and form a pattern among the negatives (small dots).",
            rows,
        )


def measure_aucs(data: sk.Data) -> dict[str, sk.Measure]:
    names = {BEFORE: "cube", AFTER: "cube", NEVER: "baseline"}
    return {label: 1 - sk.measure(data[name], "estimate", estimator=label) for label, name in names.items()}


class Smote(BaseEstimator):
    """Balance 0/1 labels with points between a positive row and one of its 5 nearest positive rows."""

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def fit_resample(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rng, positives = np.random.default_rng(self.random_state), X[y == 1]
        neighbors = NearestNeighbors().fit(positives).kneighbors(None, min(5, len(positives) - 1))[1]
        count = max(0, len(y) - 2 * len(positives))
        starts = rng.integers(len(positives), size=count)
        ends = neighbors[starts, rng.integers(neighbors.shape[1], size=count)]
        synthetic = positives[starts] + rng.random((count, 1)) * (positives[ends] - positives[starts])
        return np.vstack([X, synthetic]), np.append(y, np.ones(count, y.dtype))

    def transform(self, X: np.ndarray) -> np.ndarray:
        return X  # a pipeline calls this to predict, when no rows are added


class SamplingPipeline(Pipeline):
    """A sampler and a model. Like imbalanced-learn's pipeline, it resamples only in `fit`."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self[1].fit(*self[0].fit_resample(X, y))
        return self
