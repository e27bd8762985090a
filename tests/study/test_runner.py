import pytest
import xarray as xr

import simkit as sk
from simkit.study.measure_table import build_measure_table


class SmallStudy(sk.Study):
    """Is the training error too low?"""

    n: list[int] = sk.setting([10], "rows", low=3)
    k: int = sk.setting(2, "folds", low=2)
    reps = 200
    extra = 1.0

    def run(self):
        estimators = {"training": sk.TrainingError(), "cv": sk.KFold(self.k)}
        self.simulate(sk.LinearGaussian([1]), sk.LeastSquares(), estimators, n=self.n)
        self.store("extra", xr.Dataset({"x": self.extra}))

    def claims(self, data):
        bias = sk.measure(data["cube"], "bias", estimator="training")
        yield sk.Claim("It is.", bias, "bias", below=0, published="-0.4 (a book)")


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_run_study_without_out_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = sk.run_study(SmallStudy, seed=3)
    direct = sk.simulate(
        sk.LinearGaussian([1]), sk.LeastSquares(), {"cv": sk.KFold(2)}, n=[10], reps=200, seed=3
    )
    assert result.cube.estimate.sel(estimator=["cv"]).equals(direct.estimate)
    assert list(tmp_path.iterdir()) == []
    assert result.finding == "Of 1 claim, 1 holds." and "Is the training error too low?" in str(result)
    assert result.takeaway == "This run confirms 1 claim."
    assert "training" in sk.table(result, format="csv")
    assert "It is." in sk.report(result, tmp_path).read_text()


def test_default_captions_name_datasets_other_than_cube():
    cube, extra = (table.caption for table in sk.run_study(SmallStudy).tables)
    assert cube.startswith("Each estimator") and extra.startswith("Extra.")


def test_published_value_is_shown_only_at_default_settings():
    assert sk.run_study(SmallStudy, reps=50, seed=1).claims[0].published == "-0.4 (a book)"
    assert sk.run_study(SmallStudy, k=3).claims[0].published == ""


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"k": 3}, {"seed": 1}, {"n": 20}])
def test_run_study_requires_overwrite_for_different_experiment(tmp_path, change):
    sk.run_study(SmallStudy, out=tmp_path)
    before = read_directory(tmp_path)
    with pytest.raises(sk.SettingError, match=f"different experiment: {next(iter(change))} is"):
        sk.run_study(SmallStudy, out=tmp_path, **change)
    assert read_directory(tmp_path) == before
    sk.run_study(SmallStudy, out=tmp_path, overwrite=True, **change)
    assert sk.run_study(SmallStudy, out=tmp_path, **change).cube.equals(
        sk.run_study(SmallStudy, **change).cube
    )


def test_run_study_extends_replicates_and_sizes(tmp_path):
    first = sk.run_study(SmallStudy, out=tmp_path).cube
    sk.run_study(SmallStudy, out=tmp_path, reps=300, n=[10, 20])
    stored = xr.load_dataset(tmp_path / "cube.nc")
    assert stored.sizes["rep"] == 300 and stored.estimate.sel(n=[10], rep=range(200)).equals(first.estimate)


def test_store_rejects_changed_dataset(tmp_path, monkeypatch):
    sk.run_study(SmallStudy, out=tmp_path)
    before = read_directory(tmp_path)
    monkeypatch.setattr(SmallStudy, "extra", 2.0)
    with pytest.raises(sk.SettingError, match="contains other values"):
        sk.run_study(SmallStudy, out=tmp_path)
    assert read_directory(tmp_path) == before


def test_run_study_restores_directory_after_invalid_setting(tmp_path):
    with pytest.raises(sk.SettingError, match="k=50"):
        sk.run_study(SmallStudy, out=tmp_path / "run", k=50)
    assert list(tmp_path.iterdir()) == []
    sk.run_study(SmallStudy, out=tmp_path)
    before = read_directory(tmp_path)
    with pytest.raises(sk.SettingError, match="k=50"):
        sk.run_study(SmallStudy, out=tmp_path, k=50, overwrite=True)
    assert read_directory(tmp_path) == before


def test_run_study_passes_precision_to_simulate():
    cube = sk.run_study(SmallStudy, n=50, reps=100_000, precision=0.01).cube
    assert cube.sizes["rep"] < 100_000 and cube.bias_mcse.max() <= 0.01


@pytest.mark.parametrize(
    ("names", "message"), [([], "stored nothing"), (["../x"], "name"), (["a", "a"], "unique")]
)
def test_store_requires_valid_unique_names(names, message):
    class InvalidNameStudy(SmallStudy):
        def run(self):
            for name in names:
                self.store(name, xr.Dataset())

    with pytest.raises(sk.SettingError, match=message):
        sk.run_study(InvalidNameStudy)


def test_measure_table_aligns_labels_and_marks_unreliable_values():
    first = sk.Measure(xr.DataArray([1.0, 2.0], {"n": [10, 20]}), 0.5, xr.DataArray([0, 1], {"n": [10, 20]}))
    table = build_measure_table({"a": first, "b": xr.DataArray([7, 6], {"n": [30, 10]}), "c": 3}, "")
    assert table.groups[0][1] == [
        ["10", "1.0 ± 0.5", "6", "3"],
        ["20", "2†", "n/a", "3"],
        ["30", "n/a", "7", "3"],
    ]
    assert "dominate" in table.notes[-1]
