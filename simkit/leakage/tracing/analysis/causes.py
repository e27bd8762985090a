"""The causes of a leak: the text of each finding, and the method that corrects it."""

from dataclasses import dataclass
from enum import Enum

from simkit.leakage.tracing.analysis.folds import Fold, is_in
from simkit.leakage.tracing.events import Fit, Trace
from simkit.leakage.tracing.records import Location, TracedFinding


class Method(Enum):
    """A correction. The value is its description for the user."""

    REFIT_STEP = "the step was refitted on the training rows"
    DEFER_SAMPLER = "the rows were resampled after the split"
    DROP_TEST_ROWS = "the model was refitted without the test rows"
    SPLIT_COPIES = "copies of a row were kept on one side of the split"
    SPLIT_GROUPS = "each group was kept on one side of the split"
    SPLIT_TIME = "the model was trained on earlier rows only"
    CROSS_FIT_CHOICE = "the choice was made on some test rows and scored on the others"
    AVERAGE_SPLITS = "the splits were averaged instead of chosen"
    NEST_SEARCH = "the search was repeated inside each fold"
    CROSS_FIT_STOPPING = "training was stopped by half of the test rows and scored on the other half"
    MASK_LABELS = "the test labels were masked, and the predictions were scored against the real ones"
    MASK_HALF_LABELS = (
        "the labels of each half of the test rows were masked in turn, and that half was scored"
    )
    MASK_HALF_FEATURES = (
        "the features of each half of the test rows were masked in turn, and the other half was scored"
    )
    NONE = "no method applies"


@dataclass(frozen=True)
class Cause:
    """A finding with its correction. `step_site` is the site of the fit for `REFIT_STEP`."""

    finding: TracedFinding
    method: Method
    step_site: int | None = None

    @property
    def is_leak(self) -> bool:
        return self.finding.severity == "leak"


def locate_split(trace: Trace, fold: Fold) -> Location:
    inputs = [prediction.features for prediction in fold.predictions] + [fit.features for fit in fold.fits]
    sites = [model_input.split_site for model_input in inputs if model_input.split_site is not None]
    return trace.sites[sites[0] if sites else fold.evaluation.key.site].location


def describe_step(trace: Trace, fold: Fold, step: Fit, uses_labels: bool) -> Cause:
    """Describe a library step that was fitted on test rows."""
    assert step.features.row_ids is not None
    location = trace.sites[step.key.site].location
    test_count = is_in(fold.row_ids, step.features.row_ids).sum()
    seen = "labels" if uses_labels else "features"
    row_count = len(step.features.row_ids)
    evidence = (
        f"{step.name} was fitted on {row_count:,} rows, including the {seen} of {test_count:,} test rows."
    )
    split = locate_split(trace, fold)
    remedy = (
        f"Move it into a Pipeline with the model, or fit it on the training rows of the split at {split}."
    )
    if step.role == "search":
        remedy = "Search on the training rows only, or pass the search itself to cross_val_score."
        finding = TracedFinding("choice", "The test rows chose the model", evidence, remedy, location)
    elif step.role != "estimator":
        remedy = f"Resample only the training rows of the split at {split}, as in an imblearn Pipeline."
        if step.role == "oversampler":
            finding = TracedFinding(
                "overlap", "Copies or blends of test rows are trained on", evidence, remedy, location
            )
        else:
            finding = TracedFinding("test labels", "Test labels select the rows", evidence, remedy, location)
        return Cause(finding, Method.DEFER_SAMPLER, step.key.site)
    elif uses_labels:
        finding = TracedFinding(
            "test labels", "Test labels reach the predictions", evidence, remedy, location
        )
    else:
        finding = TracedFinding("test features", "Test features reach the fit", evidence, remedy, location)
    return Cause(finding, Method.REFIT_STEP, step.key.site)


def describe_choice(location: Location, evidence: str, method: Method) -> Cause:
    remedy = "Choose on a validation set or by inner cross-validation, and score the test rows once."
    return Cause(TracedFinding("choice", "The test rows chose the model", evidence, remedy, location), method)
