"""How many folds should cross-validation have?"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import simkit as sk

STABLE, UNSTABLE = "ridge", "best predictor"


class ChoiceOfK(sk.Study):
    n: int = sk.setting(40, "rows in each dataset", low=10)
    p: int = sk.setting(10, "predictors, all with the same coefficient", low=2, high=200)
    slope: float = sk.setting(0.3, "that coefficient")
    alpha: float = sk.setting(5.0, "the ridge penalty", low=0)
    repeats: int = sk.setting(10, "repeats of 5-fold CV; Monte Carlo CV makes as many fits", low=2)
    reps = 10_000

    glossary_terms = (
        "expected risk",
        "cross-validation",
        "fold",
        "leave-one-out cross-validation",
        "bias",
        "RMSE",
    )
    explanation = """
        With k folds, each model trains on only (k - 1)/k of the rows. A model with fewer rows is worse, so CV
        overstates the risk of the final model, most of all at k = 2. More folds reduce this bias, and cost
        more fits.

        The variance of the estimate, which is how much it changes from one dataset to another, depends on the
        learner. If removing a row hardly changes the fit, more folds lower the variance too. If one row can
        change the fit abruptly, leave-one-out can vary more. Repeating CV with new random folds, or averaging
        many random holdouts (Monte Carlo CV), removes the variation that comes from the split.
    """

    @property
    def fold_counts(self) -> dict[str, int]:
        return {f"{k}-fold": k for k in (2, 3, 5, 10, 20) if k < self.n or k == 10} | {"LOOCV": self.n}

    def setup(self) -> str:
        return (
            f"{self.n} rows of {self.p} equally useful predictors. Ridge regression stands for a stable "
            "learner. Least squares on the best single predictor stands for an unstable one, since one row "
            "can change which predictor that is."
        )

    def run(self) -> None:
        folds = {
            name: sk.LeaveOneOut() if name == "LOOCV" else sk.KFold(k) for name, k in self.fold_counts.items()
        }
        repeated = {
            "repeated 5-fold": sk.KFold(5, self.repeats),
            "Monte Carlo": sk.MonteCarloCV(0.2, 5 * self.repeats),
        }
        distribution = sk.LinearGaussian([self.slope] * self.p)
        learners = {STABLE: sk.Ridge(self.alpha), UNSTABLE: sk.Screen(1, sk.LeastSquares())}
        self.simulate(distribution, learners, folds | repeated, n=self.n)
        nested = {size: sk.LeastSquares(range(size)) for size in range(self.p + 1)}
        self.simulate(distribution, nested, folds, n=self.n, name="nested", reps=(self.reps + 4) // 5)

    def finding(self, data: sk.Data) -> str:
        bias = sk.measure(data["cube"], "bias", model=STABLE)
        two, ten, loocv = (bias.sel(estimator=name) for name in ("2-fold", "10-fold", "LOOCV"))
        return f"For ridge regression, the bias is {two} with 2 folds, {ten} with 10, and {loocv} with LOOCV."

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        cube = data["cube"]
        differences = cube.estimate.sel(estimator=["2-fold", "3-fold", "5-fold", "LOOCV"]).diff("estimator")
        yield sk.Claim(
            "The bias falls from 2 folds to 3, to 5, to LOOCV.",
            sk.measure(differences),
            "change",
            below=0,
            takeaway="Using few folds overstates the risk.",
        )
        variance_difference = sk.measure(sk.contrast(cube, "LOOCV", "10-fold"), "variance")
        yield sk.Claim(
            "LOOCV has a higher variance than 10-fold CV, for a stable learner.",
            variance_difference.sel(model=STABLE),
            "difference",
            above=0,
            expect="fails",
            correction="For ridge regression its variance is lower.",
        )
        yield sk.Claim(
            "LOOCV has a higher variance than 10-fold CV, for an unstable learner.",
            variance_difference.sel(model=UNSTABLE),
            "difference",
            above=0,
        )
        rmse = sk.measure(cube, "rmse_expected")
        yield sk.Claim(
            "5 or 10 folds work well: their RMSE is at most 25% above that of LOOCV.",
            rmse.sel(estimator=["5-fold", "10-fold"]) / rmse.sel(estimator="LOOCV"),
            "ratio",
            below=1.25,
            takeaway="Five or ten folds are nearly as accurate as leave-one-out.",
        )
        for name, sentence in [
            ("repeated 5-fold", "Repeating 5-fold CV lowers its variance."),
            ("Monte Carlo", "Monte Carlo CV with as many fits also has less variance than one 5-fold CV."),
        ]:
            yield sk.Claim(
                sentence, sk.measure(sk.contrast(cube, name, "5-fold"), "variance"), "difference", below=0
            )
        chosen, best = sk.selection(data["nested"]).chosen, data["nested"].true_risk.idxmin("model")
        yield sk.Claim(
            "Two folds choose fewer predictors than would be best.",
            sk.measure(chosen.sel(estimator="2-fold") - best),
            "chosen minus best",
            below=0,
        )
        yield sk.Claim(
            "Two folds choose fewer predictors than ten folds do.",
            sk.measure(chosen.sel(estimator="2-fold") - chosen.sel(estimator="10-fold")),
            "difference",
            below=0,
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        cube = data["cube"]
        fit_counts = cube.estimator.copy(
            data=[*self.fold_counts.values(), 5 * self.repeats, 5 * self.repeats]
        )
        columns = {"Bias": "bias", "Variance": "variance", "RMSE": "rmse_expected"}
        for model in STABLE, UNSTABLE:
            measured = {title: sk.measure(cube, name, model=model) for title, name in columns.items()}
            caption = f"{model.capitalize()}, in squared loss. The RMSE is against the expected risk."
            yield caption, measured | {"Fits": fit_counts}
        chosen = sk.measure(sk.selection(data["nested"]).chosen)
        yield f"Choosing how many of the {self.p} predictors to use.", {"Mean number chosen": chosen}

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        cube = data["cube"].sel(estimator=list(self.fold_counts)).rename(estimator="k")
        cube, axes = cube.assign_coords(k=list(self.fold_counts.values())), sk.plot.panels(2)
        for ax, name in zip(axes, ["bias", "variance"], strict=True):
            sk.plot.summary(cube, name, x="k", ax=ax).set(title=name.capitalize(), xlabel="Folds, k")
        yield f"The bias and the variance of k-fold CV. At k = {self.n} it is leave-one-out.", axes
        axes = sk.plot.panels(2, sharey=True)
        for ax, model, kind in zip(axes, [STABLE, UNSTABLE], ["Stable", "Unstable"], strict=True):
            sk.plot.variance(data["cube"].sel(model=model), ax=ax).set_title(f"{kind}: {model}")
        yield "The variance of each kind of cross-validation, with bars of two standard errors.", axes
        ax = sk.plot.band(sk.selection(data["nested"]).chosen.rename("Mean number of predictors chosen"))
        best = np.mean(data["nested"].true_risk.idxmin("model"))
        ax.axvline(best, color=sk.plot.TRUTH, linestyle="--", label="The best choice for each dataset")
        sk.plot.legend(ax)
        yield "The size of the least squares model that each number of folds chooses.", ax
