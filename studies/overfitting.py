"""When does a more complex model do worse, and what cures that?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from numpy.polynomial.legendre import Legendre, legvander

import simkit as sk

TRAINING = {"Training error": sk.TrainingError()}
PENALTIES = [0, 0.01, 0.1, 1, 10, 100]
STEPS = [1, 3, 10, 30, 100, 300, 1000]
GRID = np.linspace(-1, 1, 400)
EXAMPLE_COUNT = 51


class Overfitting(sk.Study):
    simple: int = sk.setting(2, "the degree of the simple model", low=0, high=50)
    complex: int = sk.setting(10, "the degree of the complex model", low=1, high=50)
    n: list[int] = sk.setting([20, 40, 60, 80, 120], "rows in each dataset", low=2)
    noise: list[float] = sk.setting([0.0, 0.5, 1.0, 1.5, 2.0], "standard deviations of the noise", low=0)
    degree: list[int] = sk.setting([10, 15, 25, 50], "degrees of the noiseless targets", low=0, high=200)
    reps = 2000

    wrong_way = tuple(TRAINING)
    glossary_terms = (
        "overfitting",
        "target function",
        "noise",
        "training error",
        "true risk",
        "model variance",
        "regularization",
        "early stopping",
    )
    explanation = """
        A polynomial of high degree can pass close to every training point. If the points are few and noisy,
        it bends to follow the noise, and swings far from the target between and beyond them. A simple model
        cannot match the target exactly, but it cannot follow the noise either. So the right complexity
        depends on how much data there is, and not only on how complex the target is.

        Detail in the target that the model cannot represent acts like noise, so overfitting can occur with
        noiseless labels too. There are three cures: more rows, a penalty on large coefficients, and stopping
        an iterative fit early.
    """

    @property
    def middle_noise(self) -> float:
        return self.noise[len(self.noise) // 2]

    def setup(self) -> str:
        return (
            f"Polynomials of degree {self.simple} and {self.complex} are fitted to random polynomials: "
            f"noisy ones of degree {self.degree[0]}, and noiseless ones of several degrees. Degree "
            f"{self.complex} overfits a dataset if its risk is the higher. A few such risks are huge, so the "
            "study counts datasets and does not average risks."
        )

    def run(self) -> None:
        if self.simple >= self.complex:
            raise sk.SettingError(f"simple={self.simple} must be below complex={self.complex}.")
        learner, target_degree = sk.Polynomial([self.simple, self.complex]), self.degree[0]
        self.simulate(
            sk.grid(sk.Legendre, degree=target_degree, noise=self.noise),
            learner,
            TRAINING,
            n=self.n,
            name="noisy",
        )
        self.simulate(
            sk.grid(sk.Legendre, degree=self.degree, noise=0), learner, TRAINING, n=self.n, name="noiseless"
        )
        penalized_learner = sk.Polynomial(self.complex, alpha=PENALTIES)
        self.simulate(
            sk.Legendre(target_degree, self.middle_noise),
            penalized_learner,
            TRAINING,
            n=self.n[0],
            name="ridge",
        )
        classification, descent = sk.LogisticGaussian([0.4] * 20), sk.GradientDescent(STEPS, rate=0.5)
        self.simulate(
            classification, descent, TRAINING, n=60, loss="log", name="descent", reps=(self.reps + 3) // 4
        )

    def measure_overfit_rate(self, cube: xr.Dataset) -> sk.Measure:
        return sk.measure(cube.true_risk.sel(model=self.complex) > cube.true_risk.sel(model=self.simple))

    def finding(self, data: sk.Data) -> str:
        overfit_rate = self.measure_overfit_rate(data["noisy"]).sel(noise=self.middle_noise)
        by_size = " and ".join(
            f"{overfit_rate.sel(n=n):%} of datasets of {n} rows" for n in sorted({self.n[0], self.n[-1]})
        )
        return (
            f"With a target of degree {self.degree[0]} and noise of {self.middle_noise:g}, degree "
            f"{self.complex} does worse than degree {self.simple} in {by_size}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        def compute_end_to_end_change(overfit_rate: sk.Measure, dim: str) -> sk.Measure:
            """Subtract the first value along `dim` from the last. A single value gives an empty measure."""
            return overfit_rate.isel(
                **{dim: slice(None, None, max(1, overfit_rate.value.sizes[dim] - 1))}
            ).diff(dim)

        noisy, noiseless = (
            self.measure_overfit_rate(data["noisy"]),
            self.measure_overfit_rate(data["noiseless"]),
        )
        middle_index, quantity = len(self.n) // 2, "change in the proportion that overfit"
        yield sk.Claim(
            f"For a target of degree {self.degree[0]}, degree {self.complex} usually beats degree "
            f"{self.simple}, whatever the data.",
            noisy,
            "proportion that overfit",
            below=0.5,
            expect="fails",
            takeaway="A complex model can predict worse than a simple one, even when the truth is complex.",
            correction="That depends on the number of rows and on the noise.",
        )
        yield sk.Claim(
            "More data make overfitting rarer.",
            compute_end_to_end_change(noisy.isel(noise=-1), "n"),
            quantity,
            below=0,
            takeaway="More data make overfitting rarer.",
        )
        yield sk.Claim(
            "More noise makes overfitting more common.",
            compute_end_to_end_change(noisy.isel(n=middle_index), "noise"),
            quantity,
            above=0,
        )
        yield sk.Claim(
            "A more complex target makes overfitting more common, with no noise at all.",
            compute_end_to_end_change(noiseless.isel(n=middle_index), "degree"),
            quantity,
            above=0,
        )
        risk = data["ridge"].true_risk
        yield sk.Claim(
            f"A ridge penalty of 1 usually lowers the risk of degree {self.complex} on {self.n[0]} rows.",
            sk.measure(risk.sel(model=1) < risk.sel(model=0)),
            "proportion of datasets",
            above=0.5,
        )
        risk = data["descent"].true_risk
        yield sk.Claim(
            f"Gradient descent stopped after 10 steps usually beats {STEPS[-1]:,} steps.",
            sk.measure(risk.sel(model=10) < risk.sel(model=STEPS[-1])),
            "proportion of datasets",
            above=0.5,
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        for name in "noisy", "noiseless":
            overfit_rate = self.measure_overfit_rate(data[name])
            caption = (
                f"The proportion of datasets in which degree {self.complex} overfits, for {name} targets."
            )
            yield caption, {f"n = {n}": overfit_rate.sel(n=n) for n in self.n}

    def draw_typical_fits(self, target: Legendre, n: int, rng: np.random.Generator) -> tuple[Any, ...]:
        """Return x, y, both fits and both risks, for the dataset with the median ratio of the risks."""
        candidates = []
        for x in rng.uniform(-1, 1, (EXAMPLE_COUNT, n)):
            y = target(x) + self.middle_noise * rng.standard_normal(n)
            fits = [Legendre(np.linalg.lstsq(legvander(x, d), y)[0]) for d in (self.simple, self.complex)]
            risks = [np.mean((fit - target)(GRID) ** 2) + self.middle_noise**2 for fit in fits]
            candidates.append((np.arctan2(risks[1], risks[0]), x, y, fits, risks))  # monotonic in the ratio
        return sorted(candidates, key=lambda candidate: candidate[0])[EXAMPLE_COUNT // 2][1:]

    def plot_fits(self) -> Any:
        rng, sizes = np.random.default_rng(self.seed), sorted({self.n[0], self.n[-1]})
        target = Legendre(rng.standard_normal(self.degree[0] + 1))
        target /= np.sqrt(np.mean(target(GRID) ** 2))
        y_limit = abs(target(GRID)).max() + 2.5 * self.middle_noise + 0.5
        axes = np.ravel(sk.plot.panels(len(sizes), sharey=True))
        for ax, n in zip(axes, sizes, strict=True):
            x, y, fits, risks = self.draw_typical_fits(target, n, rng)
            ax.plot(x, y, "o", color=sk.plot.GUIDE, markersize=4, label="Training points")
            ax.plot(GRID, target(GRID), "--", color=sk.plot.TRUTH, label="Target function")
            for fit, color in zip(fits, sk.plot.COLOURS[2:4], strict=True):
                ax.plot(GRID, fit(GRID), color=color, label=f"Degree {len(fit.coef) - 1}")
            ax.set(title=f"{n} rows", xticks=[-1, 0, 1], ylim=(-y_limit, y_limit))
            ax.set_xlabel(
                f"x\nTrue risk: {risks[0]:.3g} for degree {self.simple}, "
                f"{risks[1]:.3g} for degree {self.complex}"
            )
        axes[0].set_ylabel("y")
        sk.plot.legend(axes[0])
        return axes

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        yield (
            f"Both polynomials, fitted to a target of degree {self.degree[0]} with noise of "
            f"{self.middle_noise:g}. Each panel shows a typical dataset: the median of {EXAMPLE_COUNT}, by "
            "the ratio of the two risks.",
            self.plot_fits(),
        )
        axes = sk.plot.panels(2, size=(10, 3.9))
        for ax, name, label in zip(
            axes, ["noisy", "noiseless"], ["Noise", "Degree of the target"], strict=True
        ):
            overfit_rate = (
                self.measure_overfit_rate(data[name]).value.round(2).rename("Proportion that overfit")
            )
            sk.plot.heatmap(overfit_rate, x="n", center=0.5, limits=(0, 1), ax=ax)
            ax.set(title=f"{name.capitalize()} targets", ylabel=label)
        yield (
            f"The proportion of datasets in which degree {self.complex} has a higher risk than degree "
            f"{self.simple}.",
            axes,
        )
        ridge, descent = sk.plot.panels(2)
        sk.plot.risk(data["ridge"], ax=ridge).set(title="Regularization", xlabel="Ridge penalty")
        sk.plot.risk(data["descent"], ax=descent).set(
            title="Early stopping", xlabel="Steps of gradient descent"
        )
        yield (
            f"Left: degree {self.complex} on {self.n[0]} rows with noise of {self.middle_noise:g}. "
            "Right: logistic regression on 60 rows of 20 predictors.",
            ridge,
        )
