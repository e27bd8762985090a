import json

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.tools.eval_measures import aicc

import simkit as sk

RNG = np.random.default_rng(0)
N = 60
X = RNG.normal(size=(N, 3))
Y, LABELS = X[:, 0] + RNG.normal(size=N), (X[:, 0] + RNG.logistic(size=N) > 0) * 1
NESTED_LEARNERS = {size: sk.LeastSquares(list(range(size))) for size in (1, 3, 2)}


def compute_estimates(y, learner, estimators, **options):
    return sk.estimate(X, y, learner, estimators, **options).estimate.values


def test_aic_and_gcv_match_five_point_example():
    aic, gcv = sk.estimate(
        range(1, 6), [1, 3, 2, 5, 4], sk.LeastSquares(), [sk.AIC(), sk.GCV()]
    ).estimate.values
    assert 5 * np.log(2 * np.pi * np.e * aic) == pytest.approx(16.546865)
    assert gcv == pytest.approx(2)


@pytest.mark.parametrize(
    "learner", [NESTED_LEARNERS, {k: sk.Statsmodels(sm.OLS, range(k)) for k in NESTED_LEARNERS}]
)
def test_gaussian_criteria_match_statsmodels(learner):
    fits = [sm.OLS(Y, sm.add_constant(X[:, :size])).fit() for size in NESTED_LEARNERS]
    actual = N * np.log(2 * np.pi * np.e * compute_estimates(Y, learner, [sk.AIC(), sk.BIC()]))
    assert actual == pytest.approx(np.array([[fit.aic, fit.bic] for fit in fits]).T)


@pytest.mark.parametrize(
    ("family", "y"),
    [
        (sm.families.Binomial(), LABELS),
        (sm.families.Poisson(), RNG.poisson(np.exp(X[:, 0] / 2))),
        (sm.families.Gamma(sm.families.links.Log()), RNG.gamma(2, np.exp(X[:, 0] / 2))),
    ],
)
def test_glm_criteria_match_statsmodels(family, y):
    fit, learner = sm.GLM(y, sm.add_constant(X), family=family).fit(), sk.Statsmodels(sm.GLM, family=family)
    assert 2 * N * compute_estimates(y, learner, [sk.AIC(), sk.BIC()], loss="log") == pytest.approx(
        [fit.aic, fit.bic_llf]
    )
    if y is not LABELS:
        with pytest.raises(sk.SettingError, match="loss='log'"):
            compute_estimates(y, learner, sk.AIC())


def test_logistic_criteria_match_statsmodels():
    fit = sm.Logit(LABELS, sm.add_constant(X)).fit(disp=0)
    for learner in sk.Logistic(), sk.Statsmodels(sm.Logit):
        assert 2 * N * compute_estimates(LABELS, learner, [sk.AIC(), sk.BIC()], loss="log") == pytest.approx(
            [fit.aic, fit.bic]
        )


def test_additive_criteria_estimate_noise_from_largest_candidate():
    err, cp, bic, known_noise_aic = compute_estimates(
        Y, NESTED_LEARNERS, [sk.TrainingError(), sk.Cp(), sk.BIC("largest"), sk.AIC(2)]
    )
    d, variance = np.array([2, 4, 3]), sm.OLS(Y, sm.add_constant(X)).fit().scale
    assert cp == pytest.approx(err + 2 * d * variance / N)
    assert bic == pytest.approx(err + np.log(N) * d * variance / N)
    assert known_noise_aic == pytest.approx(err + 2 * d * 4 / N)


def test_aic_noise_estimate_excludes_interpolating_candidate():
    err, aic = compute_estimates(LABELS, sk.NearestNeighbors([1, 5]), [sk.TrainingError(), sk.AIC()])
    assert aic == pytest.approx(err + 2 / np.array([1, 5]) * err[1] / (1 - 1 / 5))
    assert compute_estimates(Y, sk.NearestNeighbors(1), sk.GCV()) == np.inf


def test_srm_and_vc_bound_match_formulas():
    e = (4 * (np.log(N / 4) + 1) - np.log(0.05 / 4)) / N
    err, srm, bound = compute_estimates(
        LABELS, sk.Logistic(), [sk.TrainingError(), sk.SRM(), sk.VCBound(0.1)]
    )
    assert srm == pytest.approx(err + e / 2 * (1 + np.sqrt(1 + 4 * err / e)))
    assert bound == pytest.approx(err + np.sqrt(8 / N * np.log(4 * ((2 * N) ** 4 + 1) / 0.1)))
    err, srm = compute_estimates(Y, sk.LeastSquares(), [sk.TrainingError(), sk.SRM()])
    assert srm == pytest.approx(err / (1 - np.sqrt(e)))


def test_criterion_note_states_formula_and_limitations():
    notes = json.loads(sk.estimate(X, Y, sk.BestSubset(1), [sk.AIC(), sk.BIC()]).attrs["notes"])
    assert all(
        phrase in notes["AIC()"]
        for phrase in ("err exp(2d/n)", "in-sample", "does not account for the search")
    )
    assert "intended for model selection" in notes["BIC()"]


@pytest.mark.parametrize(
    ("learner", "loss"),
    [
        (sk.LeastSquares(), "squared"),
        (sk.Ridge(1), "squared"),
        (sk.Logistic(1), "zero_one"),
        (sk.Logistic(1), "log"),
        (sk.Logistic(), "log"),
    ],
    ids=str,
)
def test_criteria_are_infinite_for_saturated_fit(learner, loss):
    wide = np.random.default_rng(1).normal(size=(N, 4 * N))
    result = sk.estimate(wide, Y if loss == "squared" else LABELS, learner, [sk.AIC(), sk.BIC()], loss=loss)
    assert (result.estimate == np.inf).all()


def test_criteria_select_among_unsaturated_fits():
    wide, path = np.c_[X, np.random.default_rng(1).normal(size=(N, 4 * N))], sk.Lasso([0.4, 1e-4])
    err, bic, cp = sk.estimate(wide, Y, path, [sk.TrainingError(), sk.BIC(), sk.Cp()]).estimate.values
    d = 1 + np.count_nonzero(sk.fit(wide, Y, path).coef[1:, 0])
    assert bic == pytest.approx([err[0] * N ** (d / N), np.inf])
    assert cp == pytest.approx([err[0] * (1 + 2 * d / (N - d)), np.inf])
    assert sk.fit(wide, Y, sk.Tuned(path, sk.AIC())).chosen == 0.4
    assert compute_estimates(Y, sk.NearestNeighbors(1), sk.AIC()) == np.inf


def test_aicc_matches_statsmodels_with_noise_variance_as_parameter():
    fits = [sm.OLS(Y, sm.add_constant(X[:, :size])).fit() for size in NESTED_LEARNERS]
    expected = [aicc(fit.llf, N, len(fit.params) + 1) for fit in fits]
    assert N * np.log(
        2 * np.pi * np.e * compute_estimates(Y, NESTED_LEARNERS, sk.AICc())[0]
    ) == pytest.approx(expected)
    assert 2 * N * compute_estimates(Y, sk.Statsmodels(sm.OLS), sk.AICc(), loss="log") == pytest.approx(
        expected[1]
    )
    assert sk.estimate(X[:4], Y[:4], sk.LeastSquares(), sk.AICc()).estimate == np.inf


@pytest.mark.parametrize("family", [sm.families.Binomial(), sm.families.Poisson()])
def test_aicc_counts_no_dispersion_for_fixed_scale(family):
    y = LABELS if isinstance(family, sm.families.Binomial) else np.floor(np.abs(Y))
    expected = aicc(sm.GLM(y, sm.add_constant(X), family=family).fit().llf, N, 4)
    actual = compute_estimates(y, sk.Statsmodels(sm.GLM, family=family), sk.AICc(), loss="log")
    assert 2 * N * actual == pytest.approx(expected)


@pytest.mark.slow
def test_multinomial_criteria_estimate_brier_risk():
    def draw(rng, n):
        X = rng.normal(size=(n, 3))
        return X, (0.7 * np.pad(X, ((0, 0), (0, 2))) + rng.gumbel(size=(n, 5))).argmax(1)

    estimators = [sk.TrainingError(), sk.AIC(), sk.GCV()]
    cube = sk.simulate(draw, sk.Logistic(0.01), estimators, n=150, reps=100, loss="brier", n_jobs=1)
    z_scores = (cube.bias / cube.bias_mcse).values
    assert z_scores[0] < -3 and (abs(z_scores[1:]) < 3).all()
