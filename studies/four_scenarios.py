"""Which of AIC, BIC, SRM, cross-validation and the bootstrap chooses the best model?"""

from collections.abc import Iterator
from typing import Any

import xarray as xr
from simkit_studies._esl_scenarios import FEATURE_COUNT, make_scenario

import simkit as sk

SCENARIOS = {
    "k-NN, squared": ("neighbors", "squared"),
    "Subsets, squared": ("subsets", "squared"),
    "k-NN, zero-one": ("neighbors", "zero_one"),
    "Subsets, zero-one": ("subsets", "zero_one"),
}


class FourScenarios(sk.Study):
    n: int = sk.setting(80, "rows in each dataset", low=60)
    resamples: int = sk.setting(30, "bootstrap resamples", low=1)
    reps = 500

    glossary_terms = (
        "true risk",
        "expected risk",
        "AIC",
        "BIC",
        "SRM",
        "cross-validation",
        ".632 bootstrap",
        "selection bias",
    )
    explanation = """
        To choose a model, a criterion need not estimate the risk correctly. It only has to be lowest near the
        model whose risk is lowest. So a criterion can choose well and still be a poor report of the chosen
        model's risk.

        Cross-validation and the bootstrap measure errors on held-out rows, and work alike for any learner and
        loss. AIC, BIC and SRM compute a penalty from a count of parameters, which is only a rough guide for
        nearest neighbors or for a search over subsets. SRM's penalty is a worst-case bound, so it can favor
        models that are much too simple.
    """

    def setup(self) -> str:
        return (
            f"{self.n} rows of {FEATURE_COUNT} uniform predictors, as in ESL Figure 7.3. Nearest neighbors "
            "(k = 2 to 50) learn whether the first exceeds 1/2, and best subsets whether the first ten sum "
            "to over 5, each under squared and zero-one loss. AIC and BIC take the noise from the richest "
            "model. Excess risk is 0% for the best candidate and 100% for the worst."
        )

    def run(self) -> None:
        estimators = {
            "AIC": sk.AIC(noise="largest"),
            "BIC": sk.BIC(noise="largest"),
            "SRM": sk.SRM(),
            "10-fold CV": sk.KFold(10),
            ".632+": sk.Bootstrap(resamples=self.resamples),
        }
        choices = []
        for learner, loss in SCENARIOS.values():
            distribution, path = make_scenario(learner)
            cube = self.simulate(
                distribution, path, estimators, n=self.n, loss=loss, name=f"{learner}_{loss}"
            )
            risks, chosen = cube.true_risk, sk.selection(cube).chosen
            risk, estimate = (
                values.sel(model=chosen).drop_vars("model") for values in (risks, cube.estimate)
            )
            excess = 100 * (risk - risks.min("model")) / (risks.max("model") - risks.min("model"))
            choices.append(
                xr.Dataset({"excess": excess, "overstated": 100 * (estimate - risk) / risk.mean("rep")})
            )
        self.store("choices", xr.concat(choices, "scenario").assign_coords(scenario=list(SCENARIOS)))

    def finding(self, data: sk.Data) -> str:
        excess = sk.measure(data["choices"].excess.mean("scenario"))
        clauses = (f"{excess.sel(estimator=name)} for {name}" for name in excess.value.estimator.values)
        return f"On a scale from 0 (best model) to 100 (worst), the mean choice scores {', '.join(clauses)}."

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        neighbors, subsets = data["neighbors_squared"].true_risk, data["subsets_squared"].true_risk
        excess, overstated = data["choices"].excess, data["choices"].overstated
        yield sk.Claim(
            "In regression, 5 neighbors beat both 2 and 20.",
            sk.measure(neighbors.sel(model=[2, 20]) - neighbors.sel(model=5, drop=True)),
            "risk minus that of 5 neighbors",
            above=0,
            published="best near k = 5 (ESL Figure 7.3); our curve is lowest, and flat, from about 7 to 10",
        )
        yield sk.Claim(
            "Subsets need all ten of the predictors that matter.",
            sk.measure(subsets.sel(model=slice(1, 9)) - subsets.sel(model=10, drop=True)),
            "risk of sizes 1 to 9, minus that of size 10",
            above=0,
            published="best from size 10 (ESL Figure 7.3)",
        )
        yield sk.Claim(
            "In all four scenarios, the mean excess risk of CV and of the bootstrap is under 25%.",
            sk.measure(excess.sel(estimator=["10-fold CV", ".632+"])),
            "excess risk (%)",
            below=25,
            published="alike, and near the best (ESL Figure 7.13)",
            takeaway="Cross-validation and the bootstrap choose a good model in all four scenarios.",
        )
        yield sk.Claim(
            "SRM chooses about as well as CV in all four.",
            sk.measure(
                excess.sel(estimator="SRM", drop=True) - excess.sel(estimator="10-fold CV", drop=True)
            ),
            "excess risk (%), minus that of CV",
            below=5,
            expect="fails",
            published="mixed (ESL Figure 7.7)",
            correction="In at least one scenario its choice is clearly worse.",
        )
        yield sk.Claim(
            "AIC's value at its choice is a fair estimate of that model's risk.",
            sk.measure(overstated.sel(estimator="AIC")),
            "estimate minus risk, in % of the mean risk",
            near=0,
            within=10,
            expect="fails",
            published="30 to 51 too high, and CV 0 to 4 (ESL chapter 7). Ours are too low: the least of many "
            "estimates is optimistic, and AIC's level rests on a noise variance that may not be the book's",
            correction="A criterion can choose well and still misstate the risk.",
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        excess, overstated = (sk.measure(data["choices"], name) for name in ("excess", "overstated"))
        for caption, values in [
            ("The excess risk of the choice, in %: 0 is the best candidate, and 100 the worst.", excess),
            ("The estimate minus the risk of the choice, in % of that risk.", overstated),
        ]:
            yield caption, {scenario: values.sel(scenario=scenario) for scenario in SCENARIOS}

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        for ax, title in zip(sk.plot.panels(2, 2, sharey=True).flat, SCENARIOS, strict=True):
            excess = data["choices"].excess.sel(scenario=title).transpose("rep", "estimator")
            names = excess.estimator.values.tolist()
            box_style = {"patch_artist": True, "showfliers": False, "medianprops": {"color": "black"}}
            artists = ax.boxplot(excess, tick_labels=names, whis=(5, 95), **box_style)
            for box, name in zip(artists["boxes"], names, strict=True):
                box.set(facecolor=sk.plot.color(name), alpha=0.8)
            ax.set(title=title, ylabel="Excess risk (%)")
        caption = "How far each choice is from the best model, toward the worst (ESL Figures 7.7 and 7.13)."
        yield f"{caption} Boxes cover the middle half of the datasets, and whiskers the middle 90%.", ax
        for ax, (title, (learner, loss)) in zip(sk.plot.panels(2, 2).flat, SCENARIOS.items(), strict=True):
            sk.plot.risk(data[f"{learner}_{loss}"].sel(estimator=["10-fold CV", ".632+"]), ax=ax)
            ax.set(title=title, xlabel="Neighbors" if learner == "neighbors" else "Subset size")
        yield "The expected risk along each path (ESL Figure 7.3), with the mean of two estimates.", ax
