"""Can preprocessing that never sees y bias a validation error?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from sklearn.linear_model import LinearRegression

import simkit as sk

ALL_ROWS, TRAINING_ROWS = "filter on all rows", "filter on training rows"
TITLES = {"student": "Heavy-tailed columns, t(4)", "normal": "Normal columns"}
COLUMN_SCALES = np.repeat([5.0, 1.0], [5, 95])
NOISE_VARIANCE = COLUMN_SCALES @ COLUMN_SCALES
CHUNK_SIZE = 2**15  # values drawn at a time, so that temporary arrays stay in the CPU cache


class UnsupervisedPreprocessing(sk.Study):
    n: list[int] = sk.setting([20, 40, 60], "training rows", low=14)
    keep: int = sk.setting(10, "columns kept by the variance filter", low=1, high=len(COLUMN_SCALES))
    tails: list[str] = sk.setting(
        list(TITLES), "the columns' distributions; claims test the last", choices=list(TITLES)
    )
    single: bool = sk.setting(False, "validate on one row, as leave-one-out does, and not on n rows")
    reps = 12_000

    wrong_way, right_way = (ALL_ROWS,), (TRAINING_ROWS,)
    glossary_terms = ("validation set", "true risk", "bias", "leakage")
    explanation = """
        The filter keeps the columns that vary most in the rows that it sees. If those include the validation
        rows, a column can be kept because it has an extreme value in one of them. The validation rows are
        then unlike new rows: they are more spread out in the columns of the model, and less in the others.

        The error on a row grows with its values in the kept columns, whose coefficients are estimated with
        error, and with its values in the dropped columns, whose effects are missing. Selection raises the
        first part and lowers the second. With few training rows the coefficients are poor and the first part
        dominates; with more, the second does. So the bias can have either sign. Heavy tails give more extreme
        values, and a larger bias.
    """

    def setup(self) -> str:
        return (
            f"{len(COLUMN_SCALES)} independent columns, 5 of them scaled by 5, with standard normal "
            f"coefficients and a noise variance of {NOISE_VARIANCE:g}. Keep the {self.keep} columns of "
            f"largest variance, fit least squares to n rows, and validate on {1 if self.single else 'n'} "
            "more. The bias is the validation error minus the exact risk of the same model. The set-up is "
            "that of Moscovich and Rosset (2022), who use a million replicates."
        )

    def run(self) -> None:
        holdout = sk.Holdout(1 if self.single else 0.5)
        self.simulate(
            {name: ScaledColumns(name == "student") for name in self.tails},
            sk.Screen(self.keep, LinearRegression(fit_intercept=False), by="variance"),
            {ALL_ROWS: sk.Contaminated(holdout), TRAINING_ROWS: holdout},
            n=[n + 1 if self.single else 2 * n for n in self.n],
            split_risk=True,
        )

    def measure_bias(self, data: sk.Data) -> sk.Measure:
        """Measure the bias as a fraction of the mean risk, by the number of training rows."""
        cube: xr.Dataset = data["cube"].assign_coords(n=self.n)
        return sk.measure((cube.estimate - cube.split_risk) / cube.split_risk.mean("rep"))

    def finding(self, data: sk.Data) -> str:
        bias = self.measure_bias(data).isel(n=0).sel(distribution=self.tails[-1])
        return (
            f"With {self.n[0]} training rows and {self.tails[-1]} columns, the validation error is off by "
            f"{bias.sel(estimator=ALL_ROWS):%} of the risk if the filter sees all rows, and by "
            f"{bias.sel(estimator=TRAINING_ROWS):%} if it sees only the training rows."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        # Squares of t(4) values have infinite variance, so normal columns give the reliable test.
        bias, case = self.measure_bias(data).sel(distribution=self.tails[-1]), f"{self.tails[-1]} columns"
        leaky, quantity = bias.sel(estimator=ALL_ROWS), f"bias / risk, for {case}"
        yield sk.Claim(
            f"With {self.n[0]} training rows, filtering on all rows makes the validation error too high.",
            leaky.isel(n=[0]),
            quantity,
            above=0,
            published="a bias; only the set-up was compared (Moscovich and Rosset 2022)",
            takeaway="A filter that never sees y can still bias the validation error, here upward.",
        )
        yield sk.Claim(
            "Filtering on the training rows is unbiased.",
            bias.sel(estimator=TRAINING_ROWS),
            quantity,
            near=0,
            within=0.025,
        )
        yield sk.Claim(
            "The bias is lower with the most rows than with the fewest.",
            leaky.isel(n=sorted({0, len(self.n) - 1})).diff("n"),
            f"change in {quantity}",
            below=0,
        )
        yield sk.Claim(
            "A step that does not use y may be fitted to all rows without effect.",
            leaky,
            quantity,
            near=0,
            within=0.01,
            expect="fails",
            correction="The validation rows affect which columns are kept, so they differ from new rows.",
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        bias = self.measure_bias(data)
        columns = {label: bias.sel(estimator=label) for label in (ALL_ROWS, TRAINING_ROWS)}
        yield "The bias as a fraction of the risk, with n training rows.", columns

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        bias = 100 * self.measure_bias(data)
        for ax, name in zip(np.ravel(sk.plot.panels(len(self.tails))), self.tails, strict=True):
            for label in ALL_ROWS, TRAINING_ROWS:
                curve = bias.sel(distribution=name, estimator=label)
                ax.errorbar(
                    self.n, curve.value, 2 * curve.mcse, fmt="o-", color=sk.plot.color(label), label=label
                )
            ax.axhline(0, color=sk.plot.TRUTH, linestyle="--")
            ax.set(title=TITLES[name], xlabel="Training rows", ylabel="Bias (% of the risk)")
        sk.plot.legend(ax)
        yield "Validation error minus true risk. Error bars are two Monte Carlo standard errors.", ax


@dataclass(frozen=True)
class ScaledColumns(sk.Distribution):
    """A linear model on t(4) or normal columns. Each dataset has its own standard normal coefficients."""

    has_heavy_tails: bool
    width = len(COLUMN_SCALES)

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> sk.Sample:
        beta = rng.standard_normal((reps, self.width))
        X = np.empty((reps, n, self.width))
        for rows in np.array_split(X.reshape(-1, self.width), 1 + X.size // CHUNK_SIZE):
            rows[:] = draw_variates(rng, rows.shape, self.has_heavy_tails)
            rows[:, :5] *= COLUMN_SCALES[:5]
        return sk.Sample(X, np.matvec(X, beta) + rng.normal(0, NOISE_VARIANCE**0.5, (reps, n)), target=beta)

    def linear_risk(self, link: str, loss: sk.Loss) -> Any:
        variances = COLUMN_SCALES**2 * (2 if self.has_heavy_tails else 1)

        def compute_squared_risk(coef: np.ndarray, batch: sk.Batch) -> np.ndarray:
            assert batch.target is not None
            errors = coef[..., 1:] - batch.target[:, None, None]
            return NOISE_VARIANCE + coef[..., 0] ** 2 + errors**2 @ variances

        return compute_squared_risk if loss.name == "squared" else None


def draw_variates(rng: np.random.Generator, shape: tuple[int, ...], has_heavy_tails: bool) -> np.ndarray:
    """Draw t(4) or normal variates by the polar method, which is much faster than `rng.standard_t`."""
    bits = rng.bit_generator.random_raw(shape).view(np.int32).reshape(2, *shape).astype(np.float32)
    uniform, angle = (abs(bits[0]) + 0.5) * 2.0**-31, bits[1] * (np.pi * 2.0**-31)
    squared_radius = 4 / np.sqrt(uniform) - 4 if has_heavy_tails else -2 * np.log(uniform)
    return np.sqrt(squared_radius) * np.cos(angle)
