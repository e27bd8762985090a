"""After tuning a model, which error can be reported for it?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

import simkit as sk

TUNED = "the tuned CV error"
THREE_WAY = "train, validate, test"
FINAL_TEST = "CV, then a test"
NESTED = "nested CV"


class BestPractice(sk.Study):
    n: int = sk.setting(60, "rows in each dataset", low=10)
    p: int = sk.setting(15, "predictors, of which up to three matter", low=1, high=10**6)
    slope: float = sk.setting(0.5, "their coefficient in the log odds")
    candidates: int = sk.setting(8, "penalties to tune over, from 0.03 to 100", low=2, high=100)
    k: int = sk.setting(5, "folds, in the inner and the outer loop", low=2)
    reps = 2000

    wrong_way = (TUNED,)
    right_way = (NESTED, FINAL_TEST, THREE_WAY)
    glossary_terms = (
        "true risk",
        "tuning",
        "cross-validation",
        "nested cross-validation",
        "validation set",
        "selection bias",
        "bias",
        "RMSE",
    )
    explanation = """
        Tuning tries several penalties and keeps the one with the lowest CV error. Each of those errors is
        partly random, and the lowest tends to be one whose random part was favorable. So the error that chose
        the model is too low to report.

        A fair report needs rows that had no part in the choice. A test set provides them, but it is small, so
        its error varies widely. Nested CV repeats the whole tuning inside each outer fold. Every row is then
        a test row once, and the average varies less.
    """

    def setup(self) -> str:
        return (
            f"Logistic regression on {self.n} rows of {self.p} predictors is tuned over {self.candidates} "
            "penalties. A validation set or a test set is a fifth of the rows. Each reported error is "
            "compared with the risk of the model that the same tuning gives on all rows."
        )

    def run(self) -> None:
        distribution = sk.LogisticGaussian([self.slope * (column < 3) for column in range(self.p)])
        path = sk.Logistic(np.geomspace(0.03, 100, self.candidates))
        folds, test_holdout = sk.KFold(self.k), sk.Holdout(0.2)
        estimators = {TUNED: sk.Contaminated(folds), FINAL_TEST: test_holdout, NESTED: folds}
        self.simulate(distribution, sk.Tuned(path, by=folds), estimators, n=self.n, split_risk=True)
        holdout_tuned_learner = sk.Tuned(path, by=sk.Holdout(0.25))
        self.simulate(
            distribution,
            holdout_tuned_learner,
            {THREE_WAY: test_holdout},
            n=self.n,
            split_risk=True,
            name="three_way",
        )

    def finding(self, data: sk.Data) -> str:
        cube = data["cube"]
        tuned, nested = (sk.measure(cube, "estimate", estimator=name) for name in (TUNED, NESTED))
        return (
            f"The tuned model's true error rate is {sk.measure(cube, 'expected_risk'):%}. The CV error that "
            f"tuned it is {tuned:%}, and nested CV reports {nested:%}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        cube = concatenate_cubes(data)
        error = sk.measure(cube.estimate - cube.split_risk)
        yield sk.Claim(
            "The CV error of the winning penalty is a fair report of its risk.",
            sk.measure(cube, "bias", estimator=TUNED),
            "bias",
            near=0,
            within=0.02,
            expect="fails",
            takeaway="Do not report the CV error that chose the model.",
            correction="It was chosen for being the lowest.",
        )
        for name, sentence in [
            (THREE_WAY, "After training and validating, the test error is unbiased for the tested model."),
            (FINAL_TEST, "After CV inside a training set, a final test is unbiased for the tested model."),
        ]:
            yield sk.Claim(sentence, error.sel(estimator=name), "bias", near=0, within=0.03)
        yield sk.Claim(
            "Nested CV is unbiased for the models of its outer folds.",
            error.sel(estimator=NESTED),
            "bias",
            near=0,
            within=0.02,
        )
        yield sk.Claim(
            "Nested CV is closer to the final model's risk than a single test set is.",
            sk.measure(sk.contrast(data["cube"], NESTED, FINAL_TEST), "rmse"),
            "difference in RMSE",
            below=0,
            takeaway="Nested CV is more accurate than a single test set.",
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        columns = {
            "Reported": "estimate",
            "Risk of the final model": "true_risk",
            "Bias": "bias",
            "RMSE": "rmse",
        }
        yield (
            "Error rates.",
            {title: sk.measure(concatenate_cubes(data), name) for title, name in columns.items()},
        )

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        bias, rmse = sk.plot.panels(2, size=(8.8, 3.2), sharey=True)
        sk.plot.bias(concatenate_cubes(data), ax=bias).set_title("Is it right on average?")
        sk.plot.rmse(concatenate_cubes(data), ax=rmse).set(title="How far off is one report?", xlim=(0, None))
        rmse.locator_params(axis="x", nbins=4)
        bias.locator_params(axis="x", nbins=4)
        yield "Bias and root mean squared error of four ways to report the error of a tuned model.", bias


def concatenate_cubes(data: sk.Data) -> xr.Dataset:
    """Combine the estimators of both cubes."""
    cubes = [data[name].drop_vars("model") for name in ("cube", "three_way")]
    return xr.concat(cubes, "estimator", data_vars="all", join="inner").sel(
        estimator=[TUNED, THREE_WAY, FINAL_TEST, NESTED]
    )
