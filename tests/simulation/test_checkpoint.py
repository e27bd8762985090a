"""Resuming, extending, and refusing to mix two experiments."""

import errno
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from xarray.testing import assert_identical

import simkit as sk
from simkit.cube.blocks import CompletedRanges, ReplicateRange
from simkit.cube.storage import netcdf
from simkit.cube.storage.journal import Journal
from simkit.exceptions import ExperimentMismatchError, IncompleteRunWarning

LINEAR_MODEL = sk.LinearGaussian([1.0, 0.0])
RECOMPUTED_COUNT = 4  # replicates of each stored cell that are computed again


class CallCounter:
    """Estimators that count their calls, and raise KeyboardInterrupt after `max_calls` of them."""

    def __init__(self, max_calls=np.inf, shift=1.0):
        self.calls, self.max_calls, self.shift = Counter(), max_calls, shift

    def run_simulation(
        self, out=None, labels="a", n=12, reps=100, distribution=LINEAR_MODEL, learner=None, **options
    ):
        def make_estimator(label):
            def count_call(X, y):
                if self.calls.total() >= self.max_calls:
                    raise KeyboardInterrupt
                self.calls[label, len(y)] += 1
                return y.var() + ord(label) + self.shift

            return count_call

        estimators, learner = {label: make_estimator(label) for label in labels}, learner or sk.LeastSquares()
        return sk.simulate(distribution, learner, estimators, n=n, reps=reps, out=out, n_jobs=1, **options)


def run_simulation(*arguments, **options):
    return CallCounter().run_simulation(*arguments, **options)


def interrupt_simulation(out, max_calls, shift=1.0, **options):
    with pytest.raises(KeyboardInterrupt, match="same call again to resume"):
        CallCounter(max_calls, shift).run_simulation(out, **options)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "cube.nc"


@pytest.fixture(params=["memory", "disk"])
def buffer_kind(request, monkeypatch):
    if request.param == "disk":
        monkeypatch.setattr(netcdf, "MAX_IN_MEMORY_BYTES", 0)


@pytest.mark.slow
def test_interrupted_run_loads_as_prefix_and_resumes(out, buffer_kind):
    interrupt_simulation(out, 300, reps=400, n=[12, 13])
    assert not out.exists()
    with pytest.warns(IncompleteRunWarning, match="unfinished"):
        partial = sk.load(out)
    assert (partial.complete, partial.reps_requested) == (0, 400) and 0 < partial.reps < 400
    xr.testing.assert_equal(partial, run_simulation(reps=partial.reps, n=[12, 13]))

    resumed = CallCounter()
    assert_identical(resumed.run_simulation(out, reps=400, n=[12, 13]), run_simulation(reps=400, n=[12, 13]))
    assert resumed.calls.total() <= 2 * (400 - partial.reps + RECOMPUTED_COUNT)
    assert os.listdir(out.parent) == ["cube.nc"]


def test_keyboard_interrupt_provides_partial_cube_without_out():
    with pytest.raises(KeyboardInterrupt, match="out=") as caught:
        CallCounter(80).run_simulation(reps=500)
    partial = caught.value.partial()
    assert partial.complete == 0
    xr.testing.assert_equal(partial, run_simulation(reps=partial.reps))


@pytest.mark.slow
def test_extension_computes_only_missing_replicates(out, buffer_kind):
    run_simulation(out)
    steps = [
        ({"reps": 150}, {("a", 12): 50}),
        ({"reps": 150, "labels": "ba"}, {("b", 12): 150}),
        (
            {"reps": 160, "labels": "ab", "n": [9, 12]},
            {("a", 9): 160, ("b", 9): 160, ("a", 12): 10, ("b", 12): 10},
        ),
        ({"reps": 160, "labels": "c", "n": [9, 12]}, {("c", 9): 160, ("c", 12): 160}),
        ({"reps": 160, "labels": "abc", "n": 20}, {("a", 20): 160, ("b", 20): 160, ("c", 20): 160}),
    ]
    for call, new in steps:
        counter = CallCounter()
        assert_identical(counter.run_simulation(out, **call), run_simulation(**call))
        assert all(0 <= count - new.get(key, 0) <= RECOMPUTED_COUNT for key, count in counter.calls.items())
    assert_identical(sk.load(out), run_simulation(reps=160, labels="abc", n=[9, 12, 20]))


def test_smaller_request_leaves_file_unchanged(out):
    run_simulation(out, "ab", [12, 13])
    before = read_directory(out.parent)
    assert_identical(run_simulation(out, "b", 13, 30), run_simulation(None, "b", 13, 30))
    assert_identical(run_simulation(out, "ab", [12, 13]), run_simulation(None, "ab", [12, 13]))
    with pytest.raises(sk.SettingError, match="Ask also for the estimator 'a', n=12"):
        run_simulation(out, "b", 13, 200)
    assert read_directory(out.parent) == before


def test_journal_is_kept_after_smaller_request(out):
    interrupt_simulation(out, 300, reps=5000)
    assert_identical(run_simulation(out, reps=10), run_simulation(reps=10))
    counter = CallCounter()
    assert_identical(counter.run_simulation(out, reps=300), run_simulation(reps=300))
    assert counter.calls.total() < 290


@pytest.mark.slow
@pytest.mark.parametrize(
    ("distribution", "learner"),
    [
        (sk.grid(lambda rho: sk.LinearGaussian([1, 1], rho=rho), rho=[0, 0.5]), sk.Ridge([0.1, 1.0])),
        ({"é/1": LINEAR_MODEL, "two": LINEAR_MODEL}, {"ridge": sk.Ridge([1, 2]), "ols": sk.LeastSquares()}),
        (lambda rng, n: (rng.random((n, 1)), rng.random(n)), sk.Ridge([1.0])),
    ],
)
def test_cube_layouts_round_trip_through_storage(out, buffer_kind, distribution, learner):
    def simulate(reps, out=None):
        estimators = {1: sk.KFold(3), 2.5: sk.WaldInterval(sk.KFold(3))}
        return sk.simulate(
            distribution, learner, estimators, n=12, reps=reps, split_risk=True, test_size=9, out=out
        )

    simulate(5, out)
    expected = simulate(30)
    assert_identical(simulate(30, out), expected)
    with xr.open_dataset(out) as plain:
        assert_identical(plain, expected)


@pytest.mark.slow
@pytest.mark.parametrize("finished", [True, False])
def test_different_experiment_raises_and_leaves_files_unchanged(out, finished):
    run_simulation(out) if finished else interrupt_simulation(out, 70)
    before = read_directory(out.parent)
    changes = {
        "seed is 0, and this call's is 1": {"seed": 1},
        "loss is squared.*absolute": {"loss": "absolute"},
        r"learner is LeastSquares\(\).*Ridge": {"learner": sk.Ridge(1)},
        "distribution is .*noise=2": {"distribution": sk.LinearGaussian([1.0, 0.0], 2)},
        "split_risk": {"split_risk": True},
    }
    for message, change in changes.items():
        with pytest.raises(
            ExperimentMismatchError, match=f"different experiment: its {message}.*overwrite=True"
        ):
            run_simulation(out, **change)
    with pytest.raises(sk.SettingError, match=r"replicate 0 at n=12, the estimate of the estimator a was"):
        CallCounter(shift=1.001).run_simulation(out, reps=200)
    assert read_directory(out.parent) == before
    CallCounter(shift=1 + 1e-12).run_simulation(out)  # rounding is no difference
    assert_identical(run_simulation(out, seed=1, overwrite=True), run_simulation(seed=1))
    assert os.listdir(out.parent) == ["cube.nc"] and sk.load(out).seed == 1


def test_resume_detects_edited_data_at_unrequested_n(out):
    def make_distribution(noise):
        return lambda rng, n: (rng.random((n, 1)), noise * rng.random(n))

    run_simulation(out, distribution=make_distribution(1), reps=5, test_size=5)
    with pytest.raises(sk.SettingError, match="n=12, the true risk was"):
        run_simulation(out, distribution=make_distribution(2), reps=5, test_size=5, n=15)


@pytest.mark.filterwarnings("ignore:.*replicates failed")
def test_resume_detects_edit_that_changes_only_failed_replicates(out):
    def simulate(divisor):
        estimator = {"mine": lambda X, y: 1.0 if y[0] < 3 else 1 / divisor}
        return sk.simulate(LINEAR_MODEL, sk.LeastSquares(), estimator, n=12, reps=300, out=out)

    assert simulate(0).failed > 0
    with pytest.raises(sk.SettingError, match="was nan and is now 1"):
        simulate(1)


def test_interrupted_overwrite_keeps_old_cube_and_resumes(out):
    run_simulation(out)
    old = out.read_bytes()
    interrupt_simulation(out, 80, seed=1, overwrite=True)
    assert out.read_bytes() == old
    resumed = CallCounter()
    assert_identical(resumed.run_simulation(out, seed=1, overwrite=True), run_simulation(seed=1))
    assert resumed.calls.total() < 100


def test_interrupted_overwrite_of_another_experiment_needs_overwrite(out):
    run_simulation(out)
    interrupt_simulation(out, 80, seed=1, overwrite=True)
    with pytest.raises(ExperimentMismatchError, match=r"cube\.nc\.partial.*seed is 1"):
        run_simulation(out, seed=2)
    assert_identical(run_simulation(out, seed=2, overwrite=True), run_simulation(seed=2))


@pytest.mark.slow
def test_resume_recomputes_truncated_or_corrupt_records(out):
    interrupt_simulation(out, 299, reps=300, n=[12, 13])
    path, expected = Path(f"{out}.partial"), run_simulation(reps=300, n=[12, 13])
    original = path.read_bytes()
    flipped = bytearray(original)
    flipped[-3] ^= 1
    for damaged in [
        b"",
        original[:10],
        original[: len(original) // 2],
        original[:-1],
        flipped,
        original + bytes(99),
    ]:
        out.unlink(missing_ok=True)
        path.write_bytes(damaged)
        assert_identical(run_simulation(out, reps=300, n=[12, 13]), expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["truncated", "text", "selection", "other"])
def test_invalid_cube_file_raises_and_is_unchanged(out, kind):
    cube = run_simulation(out, "ab")
    if kind == "selection":
        netcdf.save_result(cube.isel(estimator=[0]), out)
    elif kind == "other":
        netcdf.save_result(xr.Dataset({"x": ("t", [1.0])}), out)
    else:
        out.write_bytes(out.read_bytes()[:5000] if kind == "truncated" else b"notes")
    before = read_directory(out.parent)
    with pytest.raises(sk.SettingError, match=r"cube\.nc.*overwrite=True"):
        run_simulation(out, "ab")
    assert read_directory(out.parent) == before
    assert_identical(run_simulation(out, "ab", overwrite=True), cube)


def test_unwritable_path_raises_before_computing(tmp_path):
    (tmp_path / "file").touch()
    counter = CallCounter()
    for path, message in [(tmp_path / "file" / "cube.nc", "Cannot write"), (tmp_path, "got a directory")]:
        with pytest.raises(sk.SettingError, match=message):
            counter.run_simulation(path)
    assert not counter.calls


def test_read_only_directory_can_be_read_but_not_extended(out, monkeypatch):
    expected, original_open = run_simulation(out), os.open

    def open_read_only(path, flags, *arguments, **options):
        if flags & os.O_CREAT and str(path).startswith(str(out.parent)):
            raise PermissionError(errno.EACCES, "Permission denied")
        return original_open(path, flags, *arguments, **options)

    monkeypatch.setattr(os, "open", open_read_only)
    assert_identical(run_simulation(out), expected)
    counter = CallCounter()
    with pytest.raises(sk.SettingError, match=r"Cannot write to .*Permission denied"):
        counter.run_simulation(out, reps=200)
    assert counter.calls.total() <= RECOMPUTED_COUNT


def test_simulate_raises_when_cube_exceeds_disk_space(out):
    with pytest.raises(sk.SettingError, match="PB of disk space"):
        run_simulation(out, reps=10**14)
    assert not os.listdir(out.parent)


def test_large_cube_is_loaded_lazily(out, monkeypatch):
    monkeypatch.setattr(netcdf, "MAX_IN_MEMORY_BYTES", 1000)
    for cube in (run_simulation(out), sk.load(out)):
        assert not cube.estimate.variable._in_memory and cube.bias.variable._in_memory
        np.testing.assert_array_equal(cube.estimate[0, 3:9], run_simulation(None, reps=9).estimate[0, 3:])


def test_load_reads_format_1():
    path = Path(__file__).parents[1] / "fixtures" / "format-1.nc"
    cube = sk.load(path)
    assert dict(cube.sizes) == {"n": 2, "estimator": 2, "model": 2, "rep": 12}
    assert (cube.format_version, cube.loss, cube.complete) == (1, "squared", 1)
    np.testing.assert_allclose(cube.bias, (cube.estimate - cube.true_risk).mean("rep"), rtol=1e-12)
    assert cube.heavy_tailed.dtype == bool and cube.failed.sum() > 0
    assert sk.selection(cube).frequency.sizes["model"] == 2 and "cv" in str(sk.table(cube))


def test_newer_format_raises(out):
    netcdf.save_result(run_simulation().assign_attrs(format_version=2), out)
    for use in (sk.load, run_simulation):
        with pytest.raises(sk.SettingError, match=r"has format 2.*upgrade"):
            use(out)


def test_journal_can_be_moved(out, tmp_path):
    interrupt_simulation(out, 80)
    moved = tmp_path / "moved.nc"
    shutil.move(f"{out}.partial", f"{moved}.partial")
    journal = Journal(moved)
    journal.close()
    assert journal.block_offsets
    assert_identical(run_simulation(moved), run_simulation())


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["a", "b", "ab"]), st.integers(0, 30), st.integers(1, 9))))
def test_completed_ranges_match_set_operations(added):
    completed_ranges = CompletedRanges(
        [ReplicateRange((0, 1), tuple(outputs), start, start + size, ("",)) for outputs, start, size in added]
    )
    completed = {
        (output, rep)
        for outputs, start, size in added
        for output in outputs
        for rep in range(start, start + size)
    }
    missing_ranges = list(completed_ranges.iter_missing([ReplicateRange((0, 1), ("a", "b"), 2, 35, ("",))]))
    missing = [
        (output, rep)
        for replicates in missing_ranges
        for output in replicates.outputs
        for rep in range(replicates.start, replicates.stop)
    ]
    assert sorted(missing) == sorted({(output, rep) for output in "ab" for rep in range(2, 35)} - completed)
