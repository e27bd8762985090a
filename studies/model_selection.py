"""Which criterion chooses the best model, when data are scarce and when they are plentiful?"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import simkit as sk

CRITERIA = {
    "holdout": sk.Holdout(0.2),
    "10-fold": sk.KFold(10),
    "AIC": sk.AIC(),
    "BIC": sk.BIC(),
    "SRM": sk.SRM(),
}
TASKS = {
    "degree": "A degree",
    "ridge": "A ridge penalty",
    "lasso": "A lasso penalty",
    "shape": "Linear or nonlinear",
}


# The function names are part of the distributions' reprs, which seed the data.
def cubic(x: np.ndarray) -> np.ndarray:
    return 4 * x**3 - 3 * x


def bend(x: np.ndarray) -> np.ndarray:
    return x + 0.5 * np.sin(3 * x)


class ModelSelection(sk.Study):
    n: list[int] = sk.setting([30, 60, 120, 400], "rows in each dataset", low=10)
    p: int = sk.setting(12, "predictors for ridge and the lasso", low=3, high=10**6)
    noise: float = sk.setting(0.7, "the standard deviation of the noise", low=0, strict=True)
    reps = 3000

    glossary_terms = (
        "true risk",
        "regret",
        "holdout",
        "cross-validation",
        "AIC",
        "BIC",
        "SRM",
        "regularization",
    )
    explanation = """
        Choosing a model has two possible goals: to find the true model, or to predict well. BIC and SRM
        charge heavily for each parameter. That finds the truth when it is one of the candidates and has a few
        strong effects. When there are many weak effects, the same charge discards useful ones.

        AIC and cross-validation aim at prediction. A model that is slightly too large predicts almost as well
        as the true one, so they often choose it, however many rows there are. A holdout compares the
        candidates on few rows, so chance has a larger part in its choice.
    """

    def setup(self) -> str:
        return (
            f"Four choices: a degree from 0 to 7 for a cubic; a ridge penalty for {self.p} weak predictors; "
            f"a lasso penalty for 3 strong ones among {self.p}; and a line or degree 5 for a gently bent "
            "curve. Regret is the risk of the choice minus that of the best candidate."
        )

    def run(self) -> None:
        dense, sparse = [0.18] * self.p, [0.5] * 3 + [0] * (self.p - 3)
        for name, distribution, learner in [
            ("degree", sk.Curve(cubic, self.noise), sk.Polynomial(range(8))),
            ("ridge", sk.LinearGaussian(dense, self.noise), sk.Ridge(np.geomspace(0.1, 1000, 17))),
            ("lasso", sk.LinearGaussian(sparse, self.noise), sk.Lasso(np.geomspace(0.002, 0.7, 16))),
            ("shape", sk.Curve(bend, self.noise), sk.Polynomial([1, 5])),
        ]:
            self.simulate(distribution, learner, CRITERIA, n=self.n, name=name)

    def finding(self, data: sk.Data) -> str:
        true_degree_rate = sk.measure(sk.selection(data["degree"]), "frequency", model=3, n=self.n[-1])
        percentages = ", ".join(f"{name} {true_degree_rate.sel(estimator=name):%}" for name in CRITERIA)
        return f"With {self.n[-1]} rows, the cubic's true degree is found this often: {percentages}."

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        selections = {name: sk.selection(cube) for name, cube in data.items()}
        min_n, max_n = self.n[0], self.n[-1]
        true_degree_rate = sk.measure(selections["degree"], "frequency", model=3, n=max_n)
        sentence = f"With {max_n} rows, {{}} finds the true degree in at least 9 datasets of 10."
        yield sk.Claim(
            sentence.format("BIC"),
            true_degree_rate.sel(estimator="BIC"),
            "proportion",
            above=0.9,
            takeaway="With plenty of data, BIC finds the true model.",
        )
        for name in "AIC", "10-fold":
            yield sk.Claim(
                sentence.format(name),
                true_degree_rate.sel(estimator=name),
                "proportion",
                above=0.9,
                expect="fails",
                correction="It often chooses a higher degree.",
            )

        def measure_regret_difference(task: str, first: str, second: str) -> sk.Measure:
            regret = sk.measure(selections[task], "regret")
            return regret.sel(estimator=first) - regret.sel(estimator=second)

        quantity = "difference in regret"
        for task in "ridge", "lasso":
            sentence = f"10-fold CV chooses a {task} penalty better than a holdout does."
            yield sk.Claim(sentence, measure_regret_difference(task, "holdout", "10-fold"), quantity, above=0)
        yield sk.Claim(
            f"With {min_n} rows, 10-fold CV chooses a lasso penalty better than AIC does.",
            measure_regret_difference("lasso", "AIC", "10-fold").sel(n=min_n),
            quantity,
            above=0,
        )
        yield sk.Claim(
            f"With {max_n} rows, BIC chooses a ridge penalty better than AIC does.",
            measure_regret_difference("ridge", "AIC", "BIC").sel(n=max_n),
            quantity,
            above=0,
            expect="fails",
            takeaway="For prediction from many weak effects, AIC chooses better than BIC.",
            correction="BIC penalizes weak but real effects too heavily.",
        )
        line_rate = sk.measure(selections["shape"], "frequency", model=1)
        yield sk.Claim(
            "The more rows there are, the less often 10-fold CV chooses the line.",
            line_rate.sel(estimator="10-fold").diff("n"),
            "change in proportion",
            below=0,
        )
        yield sk.Claim(
            "SRM chooses the line more often than 10-fold CV does.",
            line_rate.sel(estimator="SRM") - line_rate.sel(estimator="10-fold"),
            "difference in proportion",
            above=0,
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        true_degree_rate = sk.measure(sk.selection(data["degree"]), "frequency", model=3)
        yield (
            "How often each criterion finds the true degree.",
            {name: true_degree_rate.sel(estimator=name) for name in CRITERIA},
        )
        for task, title in TASKS.items():
            regret = sk.measure(sk.selection(data[task]), "regret")
            yield f"{title}: mean regret.", {name: regret.sel(estimator=name) for name in CRITERIA}

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        selections = {name: sk.selection(cube) for name, cube in data.items()}
        sizes = sorted({self.n[0], self.n[-1]})
        axes = np.ravel(sk.plot.panels(len(sizes), sharey=True))
        for ax, n in zip(axes, sizes, strict=True):
            sk.plot.choices(selections["degree"].sel(n=n), ax=ax).set(
                title=f"{n} rows", xlabel="Chosen degree"
            )
        yield "How often each criterion chooses each degree, when the truth is a cubic.", axes
        axes = sk.plot.panels(2, sharey=True)
        for ax, task in zip(axes, ["ridge", "lasso"], strict=True):
            sk.plot.regret(selections[task], ax=ax).set_title(TASKS[task])
        yield "The regret of each criterion, from scarce to plentiful data.", axes
        ax = sk.plot.summary(selections["shape"].sel(model=5), "frequency")
        ax.set_ylabel("Datasets that choose degree 5")
        yield "How often each criterion prefers degree 5 to a line, when the truth is gently bent.", ax
