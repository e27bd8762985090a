"""Which kind of bootstrap estimates the risk, and is any better than cross-validation?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

import simkit as sk

CASES = {"noise": "1-NN on noise", "logistic": "Logistic regression", "linear": "Least squares"}


class BootstrapKinds(sk.Study):
    n: int = sk.setting(60, "rows in each dataset", low=20)
    p: int = sk.setting(5, "predictors", low=1, high=10**6)
    resamples: int = sk.setting(100, "bootstrap resamples", low=1)
    reps = 3000

    wrong_way = ("naive",)
    right_way = ("10-fold CV",)
    glossary_terms = (
        "true risk",
        "training error",
        "bootstrap",
        ".632 bootstrap",
        "cross-validation",
        "bias",
        "RMSE",
    )
    explanation = """
        A resample draws n rows with replacement, so it contains about 63.2% of the distinct rows. The naive
        bootstrap scores each refitted model on the whole dataset, most of which the model has seen. A learner
        that memorizes gets all of those rows right, and the estimate is far too low. The optimism bootstrap
        adds an estimated correction to the training error, and has the same overlap.

        The out-of-bag error, or leave-one-out bootstrap, scores only the omitted rows. It has no overlap, but
        its models train on fewer distinct rows, so it tends to be too high. The .632 estimate offsets that by
        mixing in the training error, which fails when the training error is 0. The .632+ estimate detects
        such overfitting and gives the training error less weight.
    """

    def setup(self) -> str:
        return (
            f"{self.n} rows of {self.p} normal predictors, in three cases: the nearest neighbor on labels "
            "that are coin flips, and logistic regression and least squares where the first predictor "
            f"matters. The five kinds of bootstrap use the same {self.resamples} resamples."
        )

    def run(self) -> None:
        kinds: list[Any] = ["naive", "optimism", ".632", ".632+"]
        estimators: dict[str, sk.Estimator] = {kind: sk.Bootstrap(kind, self.resamples) for kind in kinds}
        estimators |= {"out-of-bag": sk.Bootstrap("oob", self.resamples), "10-fold CV": sk.KFold(10)}
        beta = np.eye(self.p)[0]
        self.simulate(sk.PureNoise(self.p), sk.NearestNeighbors(1), estimators, n=self.n, name="noise")
        self.simulate(sk.LogisticGaussian(beta), sk.Logistic(), estimators, n=self.n, name="logistic")
        self.simulate(sk.LinearGaussian(beta), sk.LeastSquares(), estimators, n=self.n, name="linear")

    def finding(self, data: sk.Data) -> str:
        estimates = sk.measure(data["noise"], "estimate")
        naive, corrected, cv = (estimates.sel(estimator=name) for name in ("naive", ".632+", "10-fold CV"))
        return (
            f"On noise, where the true error rate is 50%, the naive bootstrap reports {naive:%}, .632+ "
            f"reports {corrected:%}, and 10-fold CV {cv:%}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        noise, out_of_bag_probability = sk.measure(data["noise"], "estimate"), (1 - 1 / self.n) ** self.n
        yield sk.Claim(
            "On noise, the naive and optimism kinds see errors only in the rows that a resample omits.",
            noise.sel(estimator=["naive", "optimism"]),
            "reported error",
            near=out_of_bag_probability / 2,
            within=0.01,
            published="0.184 for the naive one (ESL 7.11)",
            takeaway="A bootstrap that scores rows it has trained on makes a memorizing model look good.",
        )
        yield sk.Claim(
            "The .632 estimate is too low for a learner that memorizes.",
            noise.sel(estimator=".632"),
            "reported error",
            near=0.316,
            within=0.01,
            published="0.316 (ESL 7.11)",
        )
        yield sk.Claim(
            "The .632+ estimate repairs most of that.",
            noise.sel(estimator=".632+"),
            "reported error",
            near=0.5,
            within=0.06,
            published="0.5 (ESL 7.11), for an out-of-bag error of exactly 1/2. Ours varies around that, and "
            "the cap at the no-information error trims only its high side",
            takeaway="The .632+ bootstrap is nearly right even for such a model.",
        )
        yield sk.Claim(
            "The out-of-bag error is too high where more rows would help.",
            sk.measure(data["linear"], "bias", estimator="out-of-bag"),
            "bias in least squares",
            above=0,
        )
        yield sk.Claim(
            "In logistic regression, .632+ is closer to the true risk than 10-fold CV.",
            sk.measure(sk.contrast(data["logistic"], ".632+", "10-fold CV"), "rmse"),
            "difference in RMSE",
            below=0,
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        summaries = [data[name][["bias", "bias_mcse", "rmse", "rmse_mcse"]] for name in CASES]
        stacked = xr.concat([summary.reset_coords(drop=True) for summary in summaries], "case")
        stacked = stacked.assign_coords(case=list(CASES.values())).drop_attrs()
        for name, title in ("bias", "Bias"), ("rmse", "RMSE"):
            yield (
                f"{title}, in error rate. For least squares it is in squared error.",
                {case: sk.measure(stacked, name, case=case) for case in CASES.values()},
            )

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        for name, title in CASES.items():
            errors, rmse = sk.plot.panels(2)
            sk.plot.spread(data[name], "error", ax=errors).set(title=title)
            sk.plot.rmse(data[name], ax=rmse).set(title="Typical distance from the risk")
            rmse.set_xlim(0, 1.05 * rmse.get_xlim()[1])
            yield (
                f"{title}. Left: each estimate minus the true risk, where 0 is correct. A box covers the "
                "middle half of the datasets. Right: the RMSE.",
                errors,
            )
        counts = np.bincount(np.random.default_rng(self.seed).integers(self.n, size=self.n), minlength=self.n)
        ax, rows = sk.plot.panels(size=(8, 2.6)), np.arange(1, self.n + 1)
        ax.bar(rows, counts, color=sk.plot.GUIDE, label="Trained on")
        ax.plot(
            rows[counts == 0],
            counts[counts == 0],
            "^",
            color=sk.plot.RIGHT,
            clip_on=False,
            label="Out of bag",
        )
        ax.set(xlabel="Row of the dataset", ylabel="Times drawn", yticks=range(counts.max() + 1))
        sk.plot.legend(ax)
        yield f"One resample. It omits {(counts == 0).sum()} of the {self.n} rows.", ax
