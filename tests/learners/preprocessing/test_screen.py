from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_selection import f_classif
from sklearn.linear_model import Ridge as ReferenceRidge
from support.learner_cases import (
    assert_fits_are_independent_for_all_splits,
    iter_fit_rows,
    make_batch,
    make_splits_by_name,
)

import simkit as sk
from simkit.core.learner import Request
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.kernels.screening.correlation import compute_correlation_scores
from simkit.learners.linear.ridge import Ridge
from simkit.learners.neighbors import NearestNeighbors
from simkit.learners.preprocessing import pipeline, screen
from simkit.learners.preprocessing.screen import Screen

LOSS = Loss("squared", lambda y, prediction: (y - prediction) ** 2)
NEAREST = NearestNeighbors(1)


def rank_by_correlation(X, y, signed=False):
    r = np.corrcoef(X.T, y)[-1, :-1]
    return np.argsort(-r if signed else -abs(r), kind="stable")


def draw_sparse_batch(B, n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(B, n, p))
    return make_batch(X, X[..., :2] @ [1, -1] + rng.normal(size=(B, n)))


@pytest.mark.slow
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(("n", "p", "keep"), [(24, 3, 3), (40, 150, 12), (403, 37, 37)])
def test_screen_ranks_columns_by_correlation(n, p, keep, signed):
    batch = draw_sparse_batch(2, n, p)
    batch = replace(batch, X=batch.X + 1e6, y=batch.y + 1e6)
    for splits in make_splits_by_name(batch).values():
        columns = Screen(keep, NEAREST, signed).select_columns(batch, splits)
        for b, s, train, _ in iter_fit_rows(batch, splits):
            expected = rank_by_correlation(batch.X[b, train], batch.y[b, train], signed)
            np.testing.assert_array_equal(columns[b, s], expected[:keep])


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(8, 30), st.integers(1, 20))
def test_screen_breaks_ties_by_index_and_ranks_constants_last(n, p):
    rng = np.random.default_rng(n * p)
    X, y = rng.binomial(1, 0.2, (n, p)), rng.integers(2, size=n)
    batch = make_batch(X[None] * 0.1, y[None])
    splits = make_splits_by_name(batch)["3 folds"]
    columns = Screen(p, NEAREST).select_columns(batch, splits)
    for _, s, train, _ in iter_fit_rows(batch, splits):
        m, sums = len(train), X[train].sum(0)
        pairs = zip(m * y[train] @ X[train] - sums * y[train].sum(), m * sums - sums**2, strict=True)
        exact = [Fraction(int(c) ** 2, int(v)) if v else -1 for c, v in pairs]
        assert columns[0, s].tolist() == sorted(range(p), key=lambda j: -exact[j])


def test_screen_ties_affinely_equivalent_columns():
    batch = draw_sparse_batch(20, 30, 2)
    celsius = batch.X[..., :1]
    batch = replace(batch, X=np.concatenate([1.8 * celsius + 32, celsius, celsius + 273.15], axis=2))
    assert (Screen(3, NEAREST).select_columns(batch, Splits.whole(batch)) == [0, 1, 2]).all()


@pytest.mark.parametrize("n", [20, 300])
@pytest.mark.parametrize("row", [0, 11])
def test_screen_scores_are_independent_of_held_out_row(n, row):
    batch = draw_sparse_batch(1, n, 9)
    X, y = batch.X.copy(), batch.y.copy()
    X[0, row], y[0, row] = 1e15, -1e15
    splits = Splits.leave_one_out(batch)
    before, after = (
        compute_correlation_scores(*data, *splits.arrays, False) for data in ((batch.X, batch.y), (X, y))
    )
    np.testing.assert_array_equal(after[0, row], before[0, row])


def test_screen_ranks_by_anova_for_multiclass():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(2, 60, 11)), rng.choice(4, (2, 60), p=[0.5, 0.3, 0.15, 0.05])
    batch = replace(make_batch(X, y), classes=np.arange(4))
    for splits in make_splits_by_name(batch).values():
        columns = Screen(11, NEAREST).select_columns(batch, splits)
        for b, s, train, _ in list(iter_fit_rows(batch, splits))[::3]:
            np.testing.assert_array_equal(columns[b, s], np.argsort(-f_classif(X[b, train], y[b, train])[0]))
    assert Screen([2, 3], NEAREST).fit(batch, splits, Request(LOSS)).held_out.shape[3:] == (2, 4)


@pytest.mark.slow
@pytest.mark.parametrize(("contaminated", "budget"), [(False, 2**20), (False, 150), (True, 2**20)])
def test_screen_matches_reference_refits(monkeypatch, contaminated, budget):
    monkeypatch.setattr(screen, "_MAX_CHUNK_ELEMENTS", budget)
    monkeypatch.setattr(pipeline, "_MAX_CHUNK_ELEMENTS", budget)
    batch, new = draw_sparse_batch(2, 24, 9), np.random.default_rng(2).normal(size=(2, 4, 9))
    learner = Screen([4, 2], Ridge([3, 0.1]))
    for splits in make_splits_by_name(batch).values():
        fits = learner.fit(batch, splits, Request(LOSS, new, coef=True, contaminated=contaminated))
        for b, s, train, test in iter_fit_rows(batch, splits):
            X, y = batch.X[b], batch.y[b]
            ranking = rank_by_correlation(X, y) if contaminated else rank_by_correlation(X[train], y[train])
            for m, parameters in enumerate(learner.candidates.parameters):
                selected, slopes = ranking[: parameters["keep"]], np.zeros(9)
                model = ReferenceRidge(parameters["alpha"]).fit(X[train][:, selected], y[train])
                slopes[selected] = model.coef_
                actual = fits.coef[b, s, :, m], fits.held_out[b, s, : len(test), m], fits.at_new[b, s, :, m]
                predicted = np.concatenate([X[test], new[b]]) @ slopes + model.intercept_
                np.testing.assert_allclose(
                    np.concatenate(actual), [model.intercept_, *slopes, *predicted], atol=1e-9
                )


def test_screen_preserves_column_order_and_batch_metadata():
    received_batches = []

    class RecordingLearner(NearestNeighbors):
        def fit(self, batch, splits, request):
            received_batches.append(batch)
            return super().fit(batch, splits, request)

    batch, rows = draw_sparse_batch(3, 12, 6), np.arange(36).reshape(3, 12)
    batch = replace(batch, X=batch.X + 100 * np.arange(6), groups=rows // 2, time=rows * 0.5, rows=rows)
    Screen(3, RecordingLearner(1)).fit(batch, make_splits_by_name(batch)["3 folds"], Request(LOSS))
    assert received_batches
    for screened in received_batches:
        assert (np.diff(screened.X) > 0).all()
        for name in "y", "groups", "time", "rows":
            np.testing.assert_array_equal(getattr(screened, name), getattr(batch, name)[screened.keys])


def test_screen_reports_selection_of_its_learner():
    batch, tuned = draw_sparse_batch(1, 60, 20), sk.Tuned(Ridge([1e4, 0.1]), by=sk.LeaveOneOut())
    assert sk.fit(batch.X[0], batch.y[0], Screen(2, tuned)).chosen == 0.1


def test_screen_fit_is_independent_of_other_fits():
    batch = draw_sparse_batch(3, 140, 12)
    assert_fits_are_independent_for_all_splits(
        Screen([2, 5], Ridge(1)), batch, Request(LOSS, batch.X[:1] + 1, True, True)
    )


def test_screen_rejects_invalid_settings():
    batch = replace(make_batch(np.zeros((1, 6, 4)), [[0, 1, 2] * 2]), classes=np.arange(3))
    zero_one = replace(LOSS, needs="label")
    for learner, message in [
        (Screen([2, 5], NEAREST), r"keep=5\) needs at least 5 columns, got p=4"),
        (Screen(2, NEAREST, signed=True), "3 classes"),
        (Screen(2, NearestNeighbors(7)), "at least 7 training rows"),
    ]:
        with pytest.raises(SettingError, match=message):
            learner.check(batch, zero_one)
    with pytest.raises(SettingError, match="True or False; got 'no'"):
        Screen(2, NEAREST, "no")


def draw_ill_conditioned_batch(n, p):
    """Draw datasets with duplicate, constant or nearly duplicate columns, extreme scales, or outliers."""
    batch = draw_sparse_batch(9, n, p)
    X, y = batch.X.copy(), batch.y.copy()
    X[0, :, 2], X[1, :, 2:], X[2, :, 2] = X[0, :, 0], 0.1, X[2, :, 0] + 1e-3 * X[2, :, 2]
    X[3], X[4, :, :2], X[5, 0], X[6, 3] = X[3] + 1e3, X[4, :, :2] * [1e-9, 1e9], 1e3 * X[5, 0], 1e3 * X[6, 3]
    y[7, 5] = 1e12
    return make_batch(X, y)


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("n", "p"), [(9, 6), (24, 9), (70, 20), (40, 50), (140, 150)])
def test_screen_least_squares_without_copy_matches_refits(n, p, intercept):
    batch = draw_ill_conditioned_batch(n, p)
    request = Request(LOSS, batch.X[:, :3] + 1, coef=True, dof=True)
    for name, splits in make_splits_by_name(batch).items():
        splits = splits[:, :6]
        fits = Screen([5, 1], sk.LeastSquares(intercept=intercept)).fit(batch, splits, request)
        ranking = Screen(5, NEAREST).select_columns(batch, splits)
        for b, s, train, test in iter_fit_rows(batch, splits):
            for m, selected in enumerate([ranking[b, s], ranking[b, s, :1]]):
                training_set = make_batch(batch.X[None, b, train][..., selected], batch.y[None, b, train])
                points = np.concatenate([batch.X[b, test], request.new[b]])[None][..., selected].copy()
                refit = sk.LeastSquares(intercept=intercept).fit(
                    training_set, Splits.whole(training_set), replace(request, new=points)
                )
                predicted = np.append(fits.held_out[b, s, : len(test), m], fits.at_new[b, s, :, m])
                coef = fits.coef[b, s, np.append(0, 1 + selected), m]
                rounding_error = 1e-14 * abs(batch.y[b]).max()  # a downdate includes the held-out labels
                for actual, expected in (predicted, refit.at_new.ravel()), (coef, refit.coef.ravel()):
                    assert abs(actual - expected).max() <= 1e-8 * abs(expected).max() + rounding_error, (
                        name,
                        b,
                        s,
                        m,
                    )
                assert np.count_nonzero(fits.coef[b, s, 1:, m]) <= len(selected)
                assert fits.dof[b, s, 0, m] == fits.vc[b, s, 0, m] == refit.dof.item()


@pytest.mark.parametrize(("n", "p"), [(20, 5), (70, 12)])
def test_screen_least_squares_fit_is_independent_of_other_fits(n, p):
    batch = draw_ill_conditioned_batch(n, p)
    assert_fits_are_independent_for_all_splits(
        Screen([2, 4], sk.LeastSquares()), batch, Request(LOSS, batch.X[:1], True, True)
    )


@pytest.mark.parametrize(("n", "p", "keep"), [(24, 3, 3), (40, 150, 12)])
def test_screen_ranks_columns_by_training_variance(n, p, keep):
    batch = draw_sparse_batch(2, n, p)
    batch = replace(batch, X=batch.X + 1e6)
    for splits in make_splits_by_name(batch).values():
        columns = Screen(keep, NEAREST, by="variance").select_columns(batch, splits)
        for b, s, train, _ in iter_fit_rows(batch, splits):
            np.testing.assert_array_equal(columns[b, s], np.argsort(-batch.X[b, train].var(0))[:keep])


def test_screens_with_different_rankings_do_not_share_cached_columns():
    batch, request = draw_sparse_batch(2, 30, 20), Request(LOSS, coef=True, contaminated=True)
    splits = Splits.leave_one_out(batch)
    Screen(1, sk.LeastSquares()).fit(batch, splits, request)
    slopes = Screen(1, sk.LeastSquares(), by="variance").fit(batch, splits, request).coef[:, 0, 1:, 0]
    np.testing.assert_array_equal(abs(slopes).argmax(1), batch.X.var(1).argmax(1))


@pytest.mark.parametrize("options", [{"by": "range"}, {"by": "variance", "signed": True}])
def test_screen_rejects_invalid_ranking(options):
    with pytest.raises(SettingError, match="by"):
        Screen(1, NEAREST, **options)
