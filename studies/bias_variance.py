"""How does the risk split into bias, variance and noise?"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import simkit as sk

TERMS = {"bias_squared": "Bias²", "variance": "Variance", "noise": "Noise", "risk": "Risk"}
LEARNERS = {"constant": sk.Polynomial(0), "line": sk.Polynomial(1)}


# The function name is part of the distribution's repr, which seeds the data.
def sine(x: np.ndarray) -> np.ndarray:
    return np.sin(np.pi * x)


class BiasVariance(sk.Study):
    points: int = sk.setting(2, "points drawn from sin(pi x)", low=2)
    n: int = sk.setting(30, "rows for ridge regression", low=2)
    p: int = sk.setting(15, "predictors for ridge regression", low=1, high=10**6)
    noise: float = sk.setting(1.0, "the standard deviation of the noise for ridge regression", low=0)
    reps = 10_000

    glossary_terms = (
        "true risk",
        "expected risk",
        "target function",
        "squared bias",
        "model variance",
        "noise",
        "regularization",
    )
    explanation = """
        Imagine fitting the same learner to many training sets. The average of the fits can miss the target
        function: that is squared bias. Each fit also differs from that average: that is variance. Under
        squared loss, the expected risk is exactly squared bias plus variance plus noise.

        A flexible model can follow the target more closely on average, but it also follows the accidents of
        its training set. With few points, the added variance can exceed the saving in bias. More data reduce
        the variance. So does a ridge penalty, at the cost of more bias.
    """

    def setup(self) -> str:
        return (
            f"First, a constant and a line are fitted to {self.points} noiseless points of sin(pi x). Then "
            f"ridge regression is fitted to {self.n} rows of {self.p} normal predictors, along a path of "
            "penalties."
        )

    def run(self) -> None:
        self.store(
            "sine", sk.decompose(sk.Curve(sine), LEARNERS, n=self.points, reps=20 * self.reps, seed=self.seed)
        )
        distribution, path = (
            sk.LinearGaussian([0.4] * self.p, self.noise),
            sk.Ridge(np.geomspace(0.3, 300, 10)),
        )
        self.store("ridge", sk.decompose(distribution, path, n=self.n, reps=self.reps, seed=self.seed))
        # A different seed, so that the risk is measured independently of its components.
        self.simulate(
            distribution, path, {"training error": sk.TrainingError()}, n=self.n, seed=self.seed + 1
        )

    def finding(self, data: sk.Data) -> str:
        bias, variance = sk.measure(data["sine"], "bias_squared"), sk.measure(data["sine"], "variance")
        return " ".join(
            f"The {fit} has a squared bias of {bias.sel(model=fit)} and a variance of "
            f"{variance.sel(model=fit)}."
            for fit in LEARNERS
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        def measure_line_minus_constant(term: str) -> sk.Measure:
            return sk.measure(data["sine"], term).diff("model")

        difference = "line minus constant"
        yield sk.Claim(
            "The line has less bias than the constant.",
            measure_line_minus_constant("bias_squared"),
            difference,
            below=0,
            published="0.21 - 0.50 (LFD)",
        )
        yield sk.Claim(
            "The line has more variance than the constant.",
            measure_line_minus_constant("variance"),
            difference,
            above=0,
            published="1.69 - 0.25 (LFD)",
            takeaway="The more flexible model, a line, varies more between datasets than a constant does.",
        )
        yield sk.Claim(
            "The model with less bias, the line, has the lower risk.",
            measure_line_minus_constant("risk"),
            difference,
            below=0,
            expect="fails",
            published="1.90 - 0.75 (LFD)",
            takeaway="Less bias does not guarantee better predictions.",
            correction="Its variance costs more than its lower bias saves.",
        )
        ridge = data["ridge"]
        yield sk.Claim(
            "For ridge, squared bias, variance and noise add up to the risk, measured separately.",
            sk.measure(ridge, "risk") / sk.measure(data["cube"], "expected_risk"),
            "sum / risk",
            near=1,
            within=0.05,
        )
        tenfold_penalties = ridge.isel(model=[0, 3, 6, 9])
        yield sk.Claim(
            "Each tenfold rise in the penalty adds bias.",
            sk.measure(tenfold_penalties, "bias_squared").diff("model"),
            "change",
            above=0,
        )
        yield sk.Claim(
            "Each tenfold rise in the penalty removes variance.",
            sk.measure(tenfold_penalties, "variance").diff("model"),
            "change",
            below=0,
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        for caption, terms in ("Fits to sin(pi x).", data["sine"]), ("Ridge regression.", data["ridge"]):
            yield caption, {title: sk.measure(terms, term) for term, title in TERMS.items()}

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        axes, x = sk.plot.panels(2, sharey=True), np.linspace(-1, 1, 101)
        samples = np.random.default_rng(self.seed).uniform(-1, 1, (2000, self.points))
        for degree, (ax, name) in enumerate(zip(axes, LEARNERS, strict=True)):
            fits = np.array([np.polyval(np.polyfit(row, sine(row), degree), x) for row in samples])
            mean, std, color = fits.mean(0), fits.std(0), sk.plot.COLOURS[2]
            ax.plot(x, fits[:40].T, color=sk.plot.GUIDE, linewidth=0.5, alpha=0.5)
            ax.fill_between(
                x, mean - std, mean + std, color=color, alpha=0.25, label="± 1 standard deviation"
            )
            ax.plot(x, mean, color=color, label="Average fit")
            ax.plot(x, sine(x), color=sk.plot.TRUTH, label="sin(πx)")
            terms = data["sine"].sel(model=name)
            title = f"A {name}: bias² {float(terms.bias_squared):.2f}, variance {float(terms.variance):.2f}"
            ax.set(title=title, xlabel="x", ylabel="y", xlim=(-1, 1), xticks=[-1, 0, 1], ylim=(-2.2, 2.2))
        sk.plot.legend(axes[0])
        yield (
            f"Each gray line is fitted to {self.points} random points of the black curve. The distance from "
            "the average fit to the curve is bias, and the width of the band shows variance.",
            axes,
        )
        ax = sk.plot.decomposition(data["ridge"])
        ax.set_xlabel("Ridge penalty")
        yield "The risk of ridge regression and its three components.", ax
