"""`Contaminated` freezes the choices that a model makes inside `fit`, or refuses it."""

import numpy as np
import pytest
from sklearn import ensemble
from sklearn import linear_model as lm
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE, RFECV
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.metrics import f1_score, make_scorer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import simkit as sk

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 8))
Y = X[:, 0] + 0.5 * X[:, 1] + RNG.normal(size=60)
LABELS = 1 * (Y > 0.5)
FOLDS = sk.KFold(3, shuffle=False)


def estimate_contaminated(y, model, **options):
    return sk.estimate(X, y, model, sk.Contaminated(FOLDS), **options).estimate.item()


def cross_validate(model, y, features=X):
    return np.mean((ms.cross_val_predict(model, features, y, cv=ms.KFold(3)) - y) ** 2)


@pytest.mark.parametrize("model", [RFE(lm.Ridge(), n_features_to_select=3), RFECV(lm.Ridge(), step=3, cv=2)])
def test_feature_elimination_keeps_columns_selected_on_all_rows(model):
    expected = cross_validate(lm.Ridge(), Y, clone(model).fit_transform(X, Y))
    assert estimate_contaminated(Y, model) == pytest.approx(expected)
    assert estimate_contaminated(Y, make_pipeline("passthrough", model)) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y", "make_frozen"),
    [
        (lm.LassoLarsIC(), Y, lambda fitted: lm.LassoLars(fitted.alpha_)),
        (lm.LassoLarsCV(cv=2), Y, lambda fitted: lm.LassoLars(fitted.alpha_)),
        (lm.LarsCV(cv=2), Y, lambda fitted: lm.Lars(n_nonzero_coefs=np.count_nonzero(fitted.coef_))),
        (lm.RidgeCV([1, 10, 30]), Y, lambda fitted: lm.Ridge(fitted.alpha_)),
        (lm.ElasticNetCV(alphas=5, cv=2), Y, lambda fitted: lm.ElasticNet(fitted.alpha_)),
        (lm.BayesianRidge(), Y, lambda fitted: lm.Ridge(fitted.lambda_ / fitted.alpha_)),
        (
            lm.OrthogonalMatchingPursuitCV(cv=2),
            Y,
            lambda fitted: lm.OrthogonalMatchingPursuit(n_nonzero_coefs=fitted.n_nonzero_coefs_),
        ),
        (
            ensemble.GradientBoostingRegressor(n_iter_no_change=1, random_state=0),
            Y,
            lambda fitted: ensemble.GradientBoostingRegressor(
                n_estimators=fitted.n_estimators_, random_state=0
            ),
        ),
        (
            GaussianProcessRegressor(RBF(3) + WhiteKernel()),
            Y,
            lambda fitted: GaussianProcessRegressor(fitted.kernel_, optimizer=None),
        ),
        (
            lm.LogisticRegressionCV(alphas=3, cv=2, scoring="neg_log_loss"),
            LABELS,
            lambda fitted: lm.LogisticRegression(alpha=fitted.alpha_),
        ),
        (
            ms.TunedThresholdClassifierCV(GaussianNB(), scoring=make_scorer(f1_score, pos_label=0), cv=2),
            LABELS,
            lambda fitted: ms.FixedThresholdClassifier(
                GaussianNB(), threshold=fitted.best_threshold_, pos_label=0
            ),
        ),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else "",
)
def test_tuned_model_keeps_parameters_selected_on_all_rows(model, y, make_frozen):
    expected = cross_validate(make_frozen(clone(model).fit(X, y)), y)
    assert estimate_contaminated(y, model) == pytest.approx(expected, rel=1e-5)


class OpaqueModel:
    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.zeros(len(X))


@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(GaussianNB()),
        lm.SGDClassifier(early_stopping=True),
        lm.ARDRegression(),
        ensemble.BaggingRegressor(lm.LassoLarsIC()),
        ensemble.VotingRegressor([("a", RFE(lm.Ridge()))]),
        OpaqueModel(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_choices_that_cannot_be_frozen_are_refused(model):
    with pytest.raises(sk.SettingError, match="Contaminated cannot"):
        estimate_contaminated(LABELS, model)


def test_model_without_choices_gives_uncontaminated_estimate():
    assert estimate_contaminated(Y, lm.TweedieRegressor()) == pytest.approx(
        cross_validate(lm.TweedieRegressor(), Y)
    )


@pytest.fixture
def smote_pipeline():
    imblearn = pytest.importorskip("imblearn")
    smote = imblearn.over_sampling.SMOTE(random_state=0)
    return imblearn.pipeline.make_pipeline(StandardScaler(), smote, KNeighborsClassifier(3))


def test_sampler_is_applied_inside_each_fold(smote_pipeline):
    actual = sk.estimate(X, LABELS, smote_pipeline, FOLDS).estimate.item()
    assert actual == pytest.approx(cross_validate(smote_pipeline, LABELS))


def test_contaminated_sampler_resamples_before_split(smote_pipeline):
    features, labels = smote_pipeline[1].fit_resample(StandardScaler().fit_transform(X), LABELS)
    expected = [cross_validate(KNeighborsClassifier(k), labels, features) for k in (1, 3)]
    learners = {
        "path": sk.Path(smote_pipeline, kneighborsclassifier__n_neighbors=[1, 3]),
        "search": ms.GridSearchCV(smote_pipeline, {"kneighborsclassifier__n_neighbors": [1]}, cv=2),
        "plain": GaussianNB(),
    }
    actual = sk.estimate(X, LABELS, learners, sk.Contaminated(FOLDS)).estimate.values[0]
    assert actual == pytest.approx([*expected, expected[0], cross_validate(GaussianNB(), LABELS)])


def test_oversampling_before_split_inflates_auc(smote_pipeline):
    def draw_imbalanced(rng, n):
        return rng.random((n, 5)), rng.permutation(n) < n / 10

    folds = sk.KFold(3, stratify=True)
    estimators = {"inside": folds, "before": sk.Contaminated(folds)}
    cube = sk.simulate(draw_imbalanced, smote_pipeline, estimators, n=200, reps=8, loss="auc", n_jobs=1)
    assert abs(cube.bias.sel(estimator="inside")) < 4 * cube.bias_mcse.sel(estimator="inside")
    assert cube.estimate.sel(estimator="before").max() < 0.2


def test_sampler_is_refused_where_rows_cannot_be_resampled(smote_pipeline):
    with pytest.raises(sk.SettingError, match="synthetic rows have no group"):
        estimate_contaminated(LABELS, smote_pipeline, groups=np.arange(60) // 2)
    with pytest.raises(sk.SettingError, match="outermost"):
        sk.estimate(X, LABELS, smote_pipeline, sk.WaldInterval(sk.Contaminated(FOLDS)))
    smote_pipeline.steps[-1] = "search", ms.GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]})
    with pytest.raises(sk.SettingError, match="after a sampler"):
        sk.estimate(X, LABELS, smote_pipeline, FOLDS, groups=np.arange(60) // 2)
