"""What exactly does leave-one-out cross-validation estimate?"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import simkit as sk

LEARNERS = {"constant": sk.Polynomial(0), "line": sk.Polynomial(1)}


class LeaveOneOut(sk.Study):
    r: float = sk.setting(0.3, "the three points are (-1, 0), (r, 1) and (1, 0)", low=-100, high=100)
    n: list[int] = sk.setting([16, 20, 30], "rows in each simulated dataset", low=3)
    p: int = sk.setting(3, "predictors in each simulated dataset", low=1, high=10**6)
    reps = 80_000

    glossary_terms = ("leave-one-out cross-validation", "true risk", "expected risk", "bias")
    explanation = """
        Leave-one-out fits the model n times. Each fit omits one row and is scored on that row, which is new
        to it. Each score is therefore a fair test of a model trained on n - 1 rows, and so is the mean of the
        n scores.

        The final model is trained on all n rows, and is slightly better. The difference matters only when one
        more row makes a real difference, that is, in very small datasets.
    """

    @property
    def points(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array([-1, self.r, 1]), np.array([0.0, 1, 0])

    def setup(self) -> str:
        return (
            f"First by hand, for a constant and a line on the points (-1, 0), ({self.r:g}, 1) and (1, 0). "
            f"Then by simulation, for least squares on {self.p} normal predictors with n rows and with n - "
            "1."
        )

    def run(self) -> None:
        if abs(abs(self.r) - 1) < 1e-3:
            raise sk.SettingError(
                f"r={self.r:g} is too near -1 or 1: no line goes through two points at one x."
            )
        sizes, loocv = sorted({*self.n, *(n - 1 for n in self.n)}), {"LOOCV": sk.LeaveOneOut()}
        self.simulate(sk.LinearGaussian([1] * self.p), sk.LeastSquares(), loocv, n=sizes)
        self.store("three_points", sk.estimate(*self.points, LEARNERS, loocv))

    def measure_means(self, data: sk.Data) -> tuple[sk.Measure, sk.Measure, sk.Measure]:
        """Measure LOOCV on n rows, the risk with n - 1 rows, and the risk with n rows."""
        cube = data["cube"].squeeze("estimator", drop=True)
        reduced, full = cube.sel(n=[n - 1 for n in self.n]).assign_coords(n=self.n), cube.sel(n=self.n)
        return sk.measure(full, "estimate"), sk.measure(reduced, "true_risk"), sk.measure(full, "true_risk")

    def finding(self, data: sk.Data) -> str:
        loocv, reduced, full = (mean.isel(n=0) for mean in self.measure_means(data))
        return (
            f"On {self.n[0]} rows LOOCV averages {loocv}. "
            f"The expected risk is {reduced} with {self.n[0] - 1} "
            f"rows, and {full} with {self.n[0]}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        constant, line = data["three_points"].estimate.values.ravel()
        formula = (1 + 4 / (self.r - 1) ** 2 + 4 / (self.r + 1) ** 2) / 3
        yield sk.Claim(
            "On the three points, LOOCV is 1/2 for a constant.", constant, "LOOCV", near=0.5, within=1e-8
        )
        yield sk.Claim(
            "For a line it is (1 + 4/(r - 1)² + 4/(r + 1)²)/3.",
            line / formula,
            "LOOCV / formula",
            near=1,
            within=1e-8,
        )
        yield sk.Claim(
            "On the three points, LOOCV prefers the constant.",
            line - constant,
            "line minus constant",
            above=0,
        )
        loocv, reduced, _ = self.measure_means(data)
        yield sk.Claim(
            "LOOCV is unbiased for the risk with n - 1 rows.",
            loocv / reduced,
            "ratio",
            near=1,
            within=0.02,
            takeaway="On average, leave-one-out equals the risk of a model trained on one row fewer than "
            "you have.",
        )
        yield sk.Claim(
            f"It overstates the risk of the model fitted to all {self.n[0]} rows.",
            sk.measure(data["cube"], "bias", n=self.n[0]),
            "bias",
            above=0,
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        titles = "LOOCV", "Risk with n - 1 rows", "Risk with n rows"
        yield "Mean squared error of least squares.", dict(zip(titles, self.measure_means(data), strict=True))
        yield "The three points.", {"LOOCV": data["three_points"].estimate.squeeze("estimator", drop=True)}

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        (x, y), axes = self.points, sk.plot.panels(3, 2, size=(9, 5.6), sharex=True, sharey="row")
        x_range, (fit_color, error_color) = np.array([x.min() - 0.3, x.max() + 0.3]), sk.plot.COLOURS[2:4]
        for (degree, held_out), ax in np.ndenumerate(axes):
            is_training = np.arange(3) != held_out
            fit = np.poly1d(np.polyfit(x[is_training], y[is_training], degree))
            ax.plot(x_range, fit(x_range), color=fit_color, label="Fit")
            ax.plot([x[held_out]] * 2, [y[held_out], fit(x[held_out])], ":", color=error_color, label="Error")
            ax.plot(
                x[is_training], y[is_training], "o", color=sk.plot.TRUTH, markersize=7, label="Trained on"
            )
            ax.plot(
                x[held_out], y[held_out], "o", color=error_color, mfc="white", markersize=8, label="Left out"
            )
            ax.set_title(f"Squared error {round((fit(x[held_out]) - y[held_out]) ** 2, 8):.3g}")
            ax.set(xlabel="x", ylabel=f"y, with a {list(LEARNERS)[degree]}")
            ax.label_outer()
        sk.plot.legend(axes[0, 0])
        yield "Each point is left out in turn. LOOCV is the mean of the three squared errors in a row.", axes
        ax, (loocv, reduced, full) = sk.plot.panels(), self.measure_means(data)
        for mean, label, color in [
            (full, "Risk with n rows", sk.plot.GUIDE),
            (reduced, "Risk with n - 1 rows", sk.plot.TRUTH),
            (loocv, "LOOCV on n rows", sk.plot.color("LOOCV")),
        ]:
            sk.plot.band(mean.value.rename("Mean squared error"), mean.mcse, label=label, color=color, ax=ax)
        yield "The mean of LOOCV beside the expected risk with n rows and with n - 1.", ax
