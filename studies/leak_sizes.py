"""How much does each kind of leak inflate a score, and do more rows cure it?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import simkit as sk

FOLDS = sk.KFold(5, stratify=True)
LEAKS = ["scaling", "PCA", "selection", "tuning", "duplicates", "oversampling"]


class LeakSizes(sk.Study):
    n: list[int] = sk.setting([80, 200, 500], "rows in each dataset", low=80)
    p: int = sk.setting(20, "predictors, of which 5 have an effect", low=5, high=500)
    trees: int = sk.setting(10, "trees in the forest", low=1)
    reps = 150

    glossary_terms = ("leakage", "AUC", "cross-validation", "tuning", "oversampling")
    explanation = """
        A leak is as large as the information that it carries about the held-out labels. Scaling and PCA never
        see a label. Selection and tuning see the labels, but pass on only a few choices, and with more rows
        those choices depend less on any one fold. A copied row passes on its whole label, to a model that can
        memorize it, however many rows there are.

        The sizes depend on the data and the model. Selection among thousands of predictors leaks far more
        than it does here (see wrong-cv), and a step that never sees a label can still cause a bias (see
        unsupervised-preprocessing).
    """

    def setup(self) -> str:
        return (
            f"{self.p} normal predictors, 5 of them with an effect, and about 30% positive labels. A leak's "
            "size is the 5-fold CV AUC with it minus that without it, on the same datasets. Scaling, PCA to "
            "5 components and selection of 5 predictors are fitted to all rows, before logistic regression. "
            "Tuning reports the best of 10 nearest-neighbor models, against nested CV. Before a forest, "
            "duplicates copies 10% of the rows, and oversampling copies positive rows until the classes are "
            "about equal. The leaks are among those of Roth (2026), but the data and models differ."
        )

    def run(self) -> None:
        distribution = sk.LogisticGaussian(0.5 * (np.arange(self.p) < 5), intercept=-1.07)
        contaminated, forest = sk.Contaminated(FOLDS), RandomForestClassifier(self.trees)
        cases = [
            (make_pipeline(StandardScaler(), LogisticRegression()), contaminated),
            (make_pipeline(PCA(5, svd_solver="full"), LogisticRegression()), contaminated),
            (make_pipeline(SelectKBest(k=5), LogisticRegression()), contaminated),
            (sk.Tuned(sk.NearestNeighbors(range(3, 33, 3)), by=FOLDS), contaminated),
            (forest, CopyThenSplit(0.1, positives_only=False)),
            (forest, CopyThenSplit(0.4, positives_only=True)),
        ]
        for leak, (model, leaky) in zip(LEAKS, cases, strict=True):
            estimators = {"leaky": leaky, "honest": FOLDS}
            self.simulate(
                distribution, model, estimators, n=self.n, loss="auc", test_size=100, name=leak.lower()
            )

    def finding(self, data: sk.Data) -> str:
        sizes = sk.measure(compute_inflation(data).isel(n=0))
        listed = ", ".join(f"{leak} {sizes.sel(leak=leak):+.3f}" for leak in LEAKS)
        return f"With {self.n[0]} rows, the AUC changes by: {listed}."

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        inflation = compute_inflation(data)
        source = "(Roth 2026, on other data, so only the order is comparable)"
        yield sk.Claim(
            "Oversampling before the split inflates the AUC more than any other leak here.",
            sk.measure(inflation.sel(leak="oversampling", drop=True) - inflation.sel(leak=LEAKS[:-1])),
            "its inflation minus the other's",
            above=0,
            published=f"the largest, from 0.247 at n = 50 to 0.069 at n = 2,000 {source}",
            takeaway="Leaks differ in size, and oversampling before the split is the largest of these six.",
        )
        yield sk.Claim(
            "Scaling on all rows changes the AUC by less than 0.005.",
            sk.measure(inflation.sel(leak="scaling")),
            "inflation",
            near=0,
            within=0.005,
            published=f"the smallest, 0.000 {source}",
        )
        yield sk.Claim(
            f"With {self.n[0]} rows, PCA leaks less than each step that uses the labels.",
            sk.measure(inflation.sel(leak=LEAKS[2:]) - inflation.sel(leak="PCA", drop=True)).isel(n=0),
            "the other's inflation minus PCA's",
            above=0,
            published=f"the second smallest, 0.001 {source}. With 500 rows, ours is as large as tuning's",
        )
        yield sk.Claim(
            "Selection, tuning and duplicates each inflate the AUC.",
            sk.measure(inflation.sel(leak=LEAKS[2:5])),
            "inflation",
            above=0,
            published=f"0.018, 0.040 and 0.026 {source}. The order differs here: tuning, over ten similar "
            "models, leaks less than duplicates, and in small datasets less than selection",
        )
        yield sk.Claim(
            "Selection and tuning leak less in the largest dataset than in the smallest.",
            sk.measure(inflation.sel(leak=LEAKS[2:4])).isel(n=sorted({0, len(self.n) - 1})).diff("n"),
            "change in the inflation",
            below=0,
        )
        yield sk.Claim(
            f"With {self.n[-1]:,} rows, no leak matters any more.",
            sk.measure(inflation.isel(n=-1)),
            "inflation",
            below=0.02,
            expect="fails",
            correction="Copies of a row on both sides of the split inflate the score in large datasets too.",
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        sizes = sk.measure(compute_inflation(data))
        yield "The rise in the reported AUC.", {f"n = {n}": sizes.sel(n=n) for n in self.n}

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        ax, sizes = sk.plot.panels(1), sk.measure(compute_inflation(data))
        height = 0.8 / len(self.n)
        for index, n in enumerate(self.n):
            size, positions = sizes.sel(n=n), np.arange(len(LEAKS)) - 0.4 + (index + 0.5) * height
            style = {"color": sk.plot.WRONG, "alpha": 1 - 0.9 * index / len(self.n), "label": f"{n:,} rows"}
            ax.barh(positions, size.value, height, xerr=2 * size.mcse, **style)
        ax.set(yticks=range(len(LEAKS)), yticklabels=LEAKS, xlabel="Rise in the reported AUC")
        ax.invert_yaxis()
        sk.plot.legend(ax)
        yield "How much each leak adds to the AUC. Error bars are two Monte Carlo standard errors.", ax


def compute_inflation(data: sk.Data) -> xr.DataArray:
    """Return the leaky AUC minus the honest AUC. A cube holds 1 - AUC."""
    estimates = xr.concat([data[leak.lower()].estimate for leak in LEAKS], xr.DataArray(LEAKS, dims="leak"))
    return estimates.sel(estimator="honest", drop=True) - estimates.sel(estimator="leaky", drop=True)


@dataclass(frozen=True)
class CopyThenSplit(sk.Estimator):
    """Append `fraction` * n copies of random rows, and then cross-validate."""

    fraction: float
    positives_only: bool

    def estimate(self, problem: sk.Problem) -> sk.Estimate:
        batch, row_lists = problem.batch, []
        for key, y in zip(batch.keys, batch.y, strict=True):
            sources = np.flatnonzero(y == 1) if self.positives_only else np.arange(batch.n)
            copies = np.random.default_rng(key).choice(sources, round(self.fraction * batch.n))
            row_lists.append(np.append(np.arange(batch.n), copies))
        index = np.arange(len(batch))[:, None], np.array(row_lists)
        enlarged = replace(batch, X=batch.X[index], y=batch.y[index])
        return FOLDS.estimate(sk.Problem(enlarged, problem.learner, problem.loss))
