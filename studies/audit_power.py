"""How often does the audit catch a leak, and how often does it flag an honest procedure?"""

import zlib
from collections.abc import Iterator
from typing import Any

import joblib
import numpy as np
import xarray as xr
from simkit_studies._audit_cases import HONEST_CASES, LEAKY_CASES
from simkit_studies._audit_models import SCORERS

import simkit as sk

MEASUREMENT_NAMES = ["flagged", "inconclusive", "null_gain", "noise", "optimism", "calls"]
KIND_TITLES = {"leaky": "Leaks in scope", "honest": "Honest procedures"}
# The audit's documented power applies to leaks within these limits.
MIN_NULL_GAIN = 0.05
MAX_NOISE = 0.12


def run_audit_replicate(name: str, seed: int, rep: int) -> list[float]:
    """Draw a dataset, audit the case's procedure on it, and score its final model on new rows."""
    case = (LEAKY_CASES | HONEST_CASES)[name]
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(name.encode()), rep)))
    X, y, new_X, new_y, groups, time = case.draw_sample(rng)
    result = sk.audit(
        case.procedure,
        X,
        y,
        metric=case.metric,
        groups=groups,
        time=time,
        seed=int(rng.integers(2**32)),
        n_jobs=1,
        trace=False,  # this study measures the test on random labels
    )
    assert result.score is not None and result.null_gain is not None
    noise = next(rerun.noise for rerun in result.reruns if rerun.gain == result.null_gain)
    assert noise is not None
    true_score = (
        SCORERS[case.metric](new_y, case.model(X, y, new_X)) if case.model else case.procedure(new_X, new_y)
    )
    optimism = result.score - true_score
    return [
        result.leaks,
        result.verdict == "inconclusive",
        float(result.null_gain),
        noise,
        optimism,
        result.calls,
    ]


def compute_pooled_rate(flagged: xr.DataArray) -> sk.Measure:
    """Return the rate, with a standard error from Laplace's estimate, which is positive at 0 and 1."""
    smoothed_rate = float((flagged.sum() + 1) / (flagged.size + 2))
    return sk.Measure(flagged.mean(), np.sqrt(abs(smoothed_rate * (1 - smoothed_rate)) / flagged.size))


class AuditPower(sk.Study):
    cases: str = sk.setting("all", "which procedures to audit", choices=["all", "leaky", "honest"])
    reps: int = sk.setting(12, "datasets for each procedure", low=1, high=10**5)

    glossary_terms = ("audit", "leakage", "power", "false positive rate", "standard deviation")
    explanation = """
        The audit replaces the labels with random ones and reruns the procedure. No honest procedure can
        predict random labels, so a score that stays above the baseline is evidence that the held-out labels
        reach the model.

        A score varies from run to run, so the audit must tell the excess from chance. It detects a leak whose
        excess is large compared with that variation, and can miss a smaller one. An honest procedure is
        flagged only if it scores well by chance many times.
    """

    def setup(self) -> str:
        return (
            f"Each procedure is audited on {self.reps} fresh datasets. Its optimism is the score that it "
            "reports minus that of its final model on new rows. Its null gain is the excess of its score "
            "over the baseline on random labels, and its noise is the standard deviation of that excess. A "
            f"leak is in scope if its mean null gain is {MIN_NULL_GAIN} or more and its noise is under "
            f"{MAX_NOISE}."
        )

    def run(self) -> None:
        for kind, cases in {"leaky": LEAKY_CASES, "honest": HONEST_CASES}.items():
            if self.cases in ("all", kind):
                tasks = (
                    joblib.delayed(run_audit_replicate)(name, self.seed, rep)
                    for name in cases
                    for rep in range(self.reps)
                )
                runs = np.reshape(joblib.Parallel(self.n_jobs)(tasks), (len(cases), self.reps, -1))
                measurements = xr.DataArray(
                    runs,
                    {"case": list(cases), "measurement": MEASUREMENT_NAMES},
                    ["case", "rep", "measurement"],
                )
                self.store(kind, measurements.to_dataset("measurement"))

    def compute_rates(self, data: sk.Data) -> dict[str, sk.Measure]:
        flagged = {kind: data[kind].flagged for kind in data}
        if "leaky" in data:
            means = data["leaky"].mean("rep")
            has_known_gain = means.case.str.startswith(
                "Set gain"
            )  # in scope regardless of the measured means
            flagged["leaky"] = flagged["leaky"][
                has_known_gain | ((means.null_gain >= MIN_NULL_GAIN) & (means.noise < MAX_NOISE))
            ]
        return {kind: compute_pooled_rate(runs) for kind, runs in flagged.items() if runs.size}

    def finding(self, data: sk.Data) -> str:
        rates = self.compute_rates(data)
        phrases = [f"{rate:%} of the {KIND_TITLES[kind].lower()}" for kind, rate in rates.items()]
        return f"The audit flagged {' and '.join(phrases)}." if phrases else "No leak is in scope."

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        # Confirming the documented rates takes 100 runs for each case. Fewer runs test weaker bounds.
        power, false_positive_rate = (0.95, 0.02) if self.reps >= 100 else (0.7, 0.1)
        rates = self.compute_rates(data)
        if "leaky" in rates:
            statement = f"Over {power:.0%} of the leaks in scope are caught."
            yield sk.Claim(
                statement,
                rates["leaky"],
                "detection rate",
                above=power,
                takeaway="The audit detects most leaks that raise the score on random labels by a clear "
                "amount.",
            )
        if "honest" in rates:
            statement = f"Under {false_positive_rate:.0%} of honest procedures are called leaky."
            yield sk.Claim(
                statement,
                rates["honest"],
                "false positive rate",
                below=false_positive_rate,
                takeaway="The audit rarely flags an honest procedure.",
            )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        rates = {KIND_TITLES[kind]: rate for kind, rate in self.compute_rates(data).items()}
        yield "The proportion of audits that report a leak.", rates
        for kind, runs in data.items():
            table = runs.mean("rep").to_dataframe().round(3)
            table[["flagged", "inconclusive"]] = (
                runs[["flagged", "inconclusive"]].sum("rep").to_dataframe().astype(int)
            )
            table["calls"] = runs.calls.median("rep").round().astype(int)
            table["most_calls"] = runs.calls.max("rep").astype(int)
            yield (
                f"{kind.capitalize()} procedures: counts in {self.reps} runs, means, and median calls",
                table,
            )

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        ax = sk.plot.panels()
        for kind, runs in data.items():
            means = runs.mean("rep")
            color, marker = (sk.plot.WRONG, "x") if kind == "leaky" else (sk.plot.RIGHT, "o")
            label = f"{kind.capitalize()} procedure"
            ax.scatter(means.null_gain / means.noise, means.flagged, color=color, marker=marker, label=label)
        ax.axvline(MIN_NULL_GAIN / MAX_NOISE, linestyle=":", color=sk.plot.GUIDE)
        ax.set_xscale("symlog", linthresh=1)
        ax.set_xticks([-1, 0, 0.5, 1, 3, 10], ["-1", "0", "0.5", "1", "3", "10"])
        ax.set(xlabel="Excess score on random labels, in standard deviations", ylabel="Proportion flagged")
        sk.plot.legend(ax)
        yield (
            "Each point is one procedure. The dotted line is the smallest leak in scope: an excess of "
            f"{MIN_NULL_GAIN} with a standard deviation of {MAX_NOISE}.",
            ax,
        )
