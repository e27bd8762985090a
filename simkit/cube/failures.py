"""Group, serialize and format the causes of missing replicate values."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from simkit.cube.blocks import Failure
from simkit.exceptions import SettingError

NAN_CAUSE = "The result was NaN"
SETTING_ERROR_PREFIX = "SettingError: "
_MAX_CAUSE_LENGTH = 1000
_NUMBER_PATTERN = re.compile(r"0x[0-9a-f]+|-?\d[\d.]*(e[-+]?\d+)?")


def format_cause(error: Exception) -> str:
    """Format `error` as the one-line `cause` of a failure.

    Every subclass of `SettingError` gets `SETTING_ERROR_PREFIX`, so that stored causes do not depend on the
    class hierarchy, and an input error can be recognized after the exception itself is gone.
    """
    prefix = SETTING_ERROR_PREFIX if isinstance(error, SettingError) else f"{type(error).__name__}: "
    return f"{prefix}{error}".strip().splitlines()[0][:_MAX_CAUSE_LENGTH]


def group_failures(failures: Iterable[Failure]) -> list[Failure]:
    """Merge failures whose causes differ only in numbers. The result is independent of their order."""
    groups: dict[tuple[str, str, str], list[Failure]] = {}
    for failure in failures:
        key = failure.stage, failure.estimator or "", _NUMBER_PATTERN.sub("#", failure.cause)
        groups.setdefault(key, []).append(failure)
    return [
        replace(
            min(group, key=lambda failure: failure.reps[0]),
            reps=sorted({rep for failure in group for rep in failure.reps}),
        )
        for _, group in sorted(groups.items())
    ]


def filter_failures(failures: Iterable[Failure], labels: list[str], start: int, stop: int) -> list[Failure]:
    """Restrict `failures` to the estimators in `labels` and to replicates `range(start, stop)`."""
    return [
        replace(failure, reps=reps)
        for failure in failures
        if failure.estimator is None or failure.estimator in labels
        if (reps := [rep for rep in failure.reps if start <= rep < stop])
    ]


def make_failure_entry(
    failure: Failure, count: int, cell: tuple[int, int], where: dict[str, Any]
) -> dict[str, Any]:
    """Build an entry of the cube's `failures` attribute."""
    return {"cell": cell, "where": where, "count": count, **serialize_failure(failure)}


def serialize_failure(failure: Failure) -> dict[str, Any]:
    """Convert `failure` to the keys of format 1, which do not follow the names of its fields."""
    return {
        "stage": failure.stage,
        "estimator": failure.estimator,
        "cause": failure.cause,
        "traceback": failure.traceback,
        "reps": failure.reps,
    }


def deserialize_failure(entry: dict[str, Any]) -> Failure:
    return Failure(entry["stage"], entry["estimator"], entry["cause"], entry["traceback"], entry["reps"])


def format_failure_stage(stage: str, estimator: str | None) -> str:
    names = {"distribution": "the distribution", "true_risk": "the true risk"}
    return names.get(stage, f"the estimator {estimator}")


def format_failure(entry: dict[str, Any], reps: int) -> str:
    """Format an entry of the `failures` attribute as one sentence."""
    coordinates = "".join(f", {name}={value}" for name, value in entry["where"].items())
    stage = format_failure_stage(entry["stage"], entry["estimator"])
    location = f"first in rep {entry['reps'][0]}{coordinates}"
    return f"{entry['count']:,} of {reps:,} replicates failed in {stage} ({location}): {entry['cause']}"
