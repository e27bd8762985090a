"""Convert an `Evaluation` to the record that `simkit estimate --json` prints."""

import math
from typing import Any

from simkit.advisor.presentation.methods import describe_methods
from simkit.advisor.result import Evaluation
from simkit.advisor.scoring import LEVEL
from simkit.estimators.intervals.bounds import HEAVY_TAIL_REASON

_ERROR_VARIABLES = ["bias", "bias_mcse", "rmse", "rmse_mcse", "heavy_tailed", "failed"]


def serialize_evaluation(result: Evaluation) -> dict[str, Any]:
    risk, first = result.risk, result.score_records[0]
    record = {
        "learner": first.learner,
        "loss": risk.loss_name,
        "n": result.scorer.batch.n,
        "estimates": risk.results.estimates,
        "interval": _serialize_interval(result),
        "max_fits": risk.max_fits,
        "left_out": risk.results.skipped,
        "notes": [*result.notes, *result.safeguards.actions],
        "question": result.question,
        "positive_label": result.positive_label,
        "scores": result.scores.to_dict("records"),
        "differences": result.differences.to_dict("records"),
        "winner": _serialize_winner(result),
        "calibration": [
            row | {"curve": {"predicted": record.predicted.tolist(), "observed": record.observed.tolist()}}
            for row, record in zip(
                result.calibration.to_dict("records"), result.calibration_records, strict=True
            )
        ],
        "alternatives": [
            {"question": item.question, "learner": first.learner, "metric": first.metric.name}
            | item.score._asdict()
            for item in result.alternatives
        ],
        "features": result.features,
        "excluded": result.excluded,
        "findings": [finding.to_dict() for finding in result.safeguards.findings],
        "methods": describe_methods(result),
    }
    if (ranking := result.ranking) is not None:
        errors = ranking.cube[_ERROR_VARIABLES].reset_coords(drop=True)
        record["advice"] = {
            "ranking": ranking.labels,
            "as_good": ranking.tied_labels,
            "assumptions": ranking.assumptions,
            "errors": errors.to_dataframe().reset_index().to_dict("records"),
        }
    return record


def _serialize_interval(result: Evaluation) -> dict[str, Any]:
    design, (value, lower, upper) = result.scorer.design, result.risk.interval
    if design.interval is None:
        return {"method": None, "note": design.interval_note}
    note = HEAVY_TAIL_REASON if upper == math.inf else design.interval_note
    return {
        "method": repr(design.interval),
        "level": LEVEL,
        "estimate": value,
        "lower": lower,
        "upper": upper,
        "note": note,
    }


def _serialize_winner(result: Evaluation) -> dict[str, Any] | None:
    if result.winner is None:
        return None
    learner, metric, uncorrected, (corrected, lower, upper) = result.winner
    return {
        "learner": learner,
        "metric": metric.name,
        "value": uncorrected,
        "corrected": corrected,
        "lower": lower,
        "upper": upper,
    }
