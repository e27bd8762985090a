"""The peers of race.py: scikit-learn and statsmodels loops (`run_*_loop`), and batched NumPy."""

import numpy as np
import numpy_models as models
import statsmodels.api as sm
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, ShuffleSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

rng = np.random.default_rng(0)
MSE = "neg_mean_squared_error"
RIDGE_ALPHAS = np.logspace(-2, 3, 50)
LASSO_ALPHAS = np.logspace(0, -2.5, 50)
TEST_SIZE = 1000


def make_beta(p):
    return (np.arange(p) < 5) * 1.0


def draw_linear(*shape):
    X = rng.standard_normal(shape)
    return X, X @ make_beta(shape[-1]) + rng.standard_normal(shape[:-1])


def draw_sine(*shape):
    x = rng.uniform(-1, 1, shape)
    return x, np.sin(np.pi * x) + 0.3 * rng.standard_normal(shape)


def draw_logistic(n, p):
    X = rng.standard_normal((n, p))
    return X, (rng.random(n) < 1 / (1 + np.exp(-X @ make_beta(p) / 2))).astype(int)


def draw_hypercube(*shape):
    X = rng.random(shape)
    return X, (X[..., 0] > 0.5).astype(np.int8)


def draw_noise(n, p):
    return rng.standard_normal((n, p)), rng.integers(2, size=n)


def run_ols_loop(X, y):
    splitters = ShuffleSplit(1, test_size=0.2), KFold(5), KFold(10), LeaveOneOut()
    fit = sm.OLS(y, sm.add_constant(X)).fit()
    errors = [-cross_val_score(LinearRegression(), X, y, cv=cv, scoring=MSE).mean() for cv in splitters]
    return errors, fit.aic, fit.bic


def run_ols_numpy(X, y):
    reps, n, _ = X.shape
    X = models.add_intercept(X)
    A, residuals = models.fit_least_squares(X, y)
    errors = []
    for k in 5, 10:  # The first of five folds is also the holdout.
        shape = reps, k, n // k, -1
        held_out = models.compute_block_residuals(
            A.reshape(shape), X.reshape(shape), residuals.reshape(shape)
        )
        errors.append((held_out**2).mean((1, 2, 3)))
    return *errors, (models.compute_loo_residuals(A, X, residuals) ** 2).mean(1), (residuals**2).mean(1)


def run_polynomial_loop(x, y):
    model = make_pipeline(PolynomialFeatures(), LinearRegression())
    grid = {"polynomialfeatures__degree": range(11)}
    searches = (GridSearchCV(model, grid, cv=cv, scoring=MSE) for cv in (KFold(10), LeaveOneOut()))
    return [-search.fit(x[:, None], y).cv_results_["mean_test_score"] for search in searches]


def run_polynomial_numpy(x, y):
    reps, n = x.shape
    Q = models.make_polynomial_basis(x, 10)
    coef = Q.mT @ y[..., None]
    training_error, loo_error = ((e**2).mean(1) for e in models.compute_nested_residuals(Q, y, coef.mT))
    Q_test, y_test = Q.reshape(reps, 10, n // 10, 11), y.reshape(reps, 10, -1, 1)
    fitted = models.predict_nested(
        Q_test, np.eye(11) - Q_test.mT @ Q_test, coef[:, None] - Q_test.mT @ y_test
    )
    return ((fitted - y_test) ** 2).mean((1, 2)), loo_error, training_error


def run_wrong_cv_loop(X, y):
    screen, knn = SelectKBest(f_classif, k=100), KNeighborsClassifier(1)
    contaminated = cross_val_score(knn, screen.fit_transform(X, y), y, cv=KFold(5))
    return 1 - contaminated.mean(), 1 - cross_val_score(make_pipeline(screen, knn), X, y, cv=KFold(5)).mean()


def run_wrong_cv_numpy(X, y):
    n = len(y)
    weights = (np.arange(n) // (n // 5) != np.arange(6)[:, None]) * 1.0  # Split 5 trains on all rows.
    selected = models.select_correlated_columns(X, y, weights, 100)
    errors = np.zeros(2)
    for fold in range(5):
        is_test = weights[fold] == 0
        for i, columns in enumerate((selected[5], selected[fold])):
            Z = X[:, columns]
            nearest = models.compute_distance_scores(Z[~is_test], Z[is_test]).argmin(1)
            errors[i] += (y[~is_test][nearest] != y[is_test]).sum() / n
    return errors


def run_ridge_loop(X, y):
    searches = RidgeCV(RIDGE_ALPHAS, cv=10, scoring=MSE), RidgeCV(RIDGE_ALPHAS)
    return [-search.fit(X, y).best_score_ for search in searches]


def run_ridge_numpy(X, y):
    X, total = models.reduce_columns(X), 0
    for train, test in KFold(10).split(X[0]):
        fitted = models.RidgePath(X[:, train], y[:, train], RIDGE_ALPHAS).predict(X[:, test])
        total += ((fitted - y[:, test, None]) ** 2).sum(1)
    return total / X.shape[1], (models.RidgePath(X, y, RIDGE_ALPHAS).compute_loo_residuals() ** 2).mean(1)


def run_nested_loop(X, y):
    RidgeCV(RIDGE_ALPHAS).fit(X, y)
    return -cross_val_score(RidgeCV(RIDGE_ALPHAS), X, y, cv=10, scoring=MSE).mean()


def run_nested_numpy(X, y):
    X, total = models.reduce_columns(X), 0
    (models.RidgePath(X, y, RIDGE_ALPHAS).compute_loo_residuals() ** 2).mean(1)  # Tunes the final model.
    for train, test in KFold(10).split(X[0]):
        path = models.RidgePath(X[:, train], y[:, train], RIDGE_ALPHAS)
        best = (path.compute_loo_residuals() ** 2).mean(1).argmin(1)
        fitted = np.take_along_axis(path.predict(X[:, test]), best[:, None, None], 2)[..., 0]
        total += ((fitted - y[:, test]) ** 2).sum(1)
    return total / X.shape[1]


def run_logistic_loop(X, y):
    model = LogisticRegression(alpha=1.0)
    return [1 - cross_val_score(model, X, y, cv=cv).mean() for cv in (KFold(10), LeaveOneOut())]


def run_logistic_numpy(X, y):
    n, Z = len(y), models.add_intercept(X)
    weights = np.r_[np.arange(n) // (n // 10) != np.arange(10)[:, None], 1 - np.eye(n)]
    errors = ((models.fit_logistic(Z, y, 1.0, weights) @ Z.T > 0) != y) * (1 - weights)
    return errors[:10].sum() / n, errors[10:].sum() / n


def run_knn_loop(X, y):
    X_new, y_new = draw_hypercube(TEST_SIZE, X.shape[1])
    test_scores = [KNeighborsClassifier(k).fit(X, y).score(X_new, y_new) for k in range(1, 51, 2)]
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": range(1, 51, 2)}, cv=KFold(10))
    return 1 - search.fit(X, y).cv_results_["mean_test_score"], test_scores


def run_knn_numpy(X, y):
    reps, n, p = X.shape
    fold = np.arange(n) // (n // 10)

    def compute_errors(X_new, y_new, mask):
        distances = models.compute_distance_scores(X, X_new) + mask
        votes = np.take_along_axis(y[:, None], distances.argsort(-1)[..., :49], -1).cumsum(-1, np.int8)
        return ((votes[..., ::2] > np.arange(25)) != y_new[..., None]).mean(1)

    cv_errors = compute_errors(X, y, np.where(fold[:, None] == fold, np.inf, 0))
    return cv_errors, compute_errors(*draw_hypercube(reps, TEST_SIZE, p), 0)
