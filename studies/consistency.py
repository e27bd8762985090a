"""With ever more data, does a criterion end up choosing the true model?"""

from collections.abc import Iterator
from typing import Any

import xarray as xr

import simkit as sk


class Consistency(sk.Study):
    n: list[int] = sk.setting([40, 160, 640, 2560], "the numbers of rows", low=20)
    useless: int = sk.setting(3, "predictors with no effect, beside the two that have one", low=1, high=10**6)
    splits: int = sk.setting(30, "random splits in Monte Carlo CV", low=1)
    reps = 1000

    glossary_terms = ("AIC", "BIC", "leave-one-out cross-validation", "training error", "predictor")
    explanation = """
        Adding a useless predictor always lowers the training error a little, by chance. AIC charges a fixed
        price for each predictor, and the chance improvement exceeds that price with a probability that does
        not shrink as the data grow. Leave-one-out behaves like AIC in large samples. Both still predict well,
        because the extra coefficients are close to 0.

        BIC's price grows with the number of rows, so in the end no useless predictor pays it. Monte Carlo CV,
        the average of many random holdouts, gets the same effect from small training sets, on which a useless
        predictor does visible harm. A criterion whose probability of choosing the true model tends to 1 is
        called consistent.
    """

    def setup(self) -> str:
        return (
            f"y = x1 + x2 + normal noise, with {self.useless} more predictors that have no effect. Each "
            "criterion chooses how many predictors, in order, least squares should use. As in Shao (1993), "
            "Monte Carlo CV trains on only n^(3/4) rows, and validates on all the rest."
        )

    def run(self) -> None:
        beta, choices = [1, 1] + [0] * self.useless, []
        models = {size: sk.LeastSquares(columns=range(size)) for size in range(1, len(beta) + 1)}
        for n in self.n:
            criteria = {
                "leave-one-out": sk.LeaveOneOut(),
                "AIC": sk.AIC(),
                "Monte Carlo CV": sk.MonteCarloCV(n - round(n**0.75), self.splits),
                "BIC": sk.BIC(),
            }
            cube = self.simulate(sk.LinearGaussian(beta), models, criteria, n=n, name=f"n{n}")
            chosen = sk.selection(cube).chosen
            choices.append(xr.Dataset({"true_model": chosen == 2, "too_large": chosen > 2}))
        self.store("choices", xr.concat(choices, "n"))

    def finding(self, data: sk.Data) -> str:
        true_model = sk.measure(data["choices"], "true_model", n=self.n[-1])
        clauses = (
            f"{true_model.sel(estimator=name):%} by {name}" for name in true_model.value.estimator.values
        )
        return f"With {self.n[-1]:,} rows, the true model is chosen {', '.join(clauses)}."

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        true_model, too_large = (sk.measure(data["choices"], name) for name in ("true_model", "too_large"))
        yield sk.Claim(
            "Leave-one-out and AIC keep choosing too large a model, at every number of rows.",
            too_large.sel(estimator=["leave-one-out", "AIC"]),
            "proportion of choices that are too large",
            above=0.1,
            published="a fixed probability (Shao 1993)",
            takeaway="More data do not stop AIC and leave-one-out from including useless predictors.",
        )
        yield sk.Claim(
            f"With {self.n[-1]:,} rows, Monte Carlo CV on small training sets and BIC find the true model.",
            true_model.sel(estimator=["Monte Carlo CV", "BIC"], n=self.n[-1]),
            "proportion of right choices",
            above=0.95,
            published="it tends to 1 for Monte Carlo CV (Shao 1993)",
            takeaway="With enough rows, BIC almost always finds the true model.",
        )
        is_true_model = data["choices"].true_model.sel(n=self.n[-1])
        yield sk.Claim(
            f"With {self.n[-1]:,} rows, leave-one-out and AIC are right on the same datasets.",
            sk.measure(
                is_true_model.sel(estimator="leave-one-out", drop=True)
                == is_true_model.sel(estimator="AIC", drop=True)
            ),
            "proportion of datasets on which both are right or both are wrong",
            above=0.93,
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        true_model, too_large = (sk.measure(data["choices"], name) for name in ("true_model", "too_large"))
        labels = true_model.value.estimator.values
        for outcome, rate in ("the true model", true_model), ("too large a model", too_large):
            caption = f"The proportion of datasets in which each criterion chooses {outcome}."
            yield caption, {label: rate.sel(estimator=label) for label in labels}

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        ax = sk.plot.band(100 * data["choices"].true_model, x="n")
        ax.set(title="How often the true model is chosen", xlabel="Rows (n)", ylabel="Datasets (%)")
        yield "How often each criterion picks exactly the two real predictors.", ax
