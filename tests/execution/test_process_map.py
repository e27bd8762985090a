"""The ordered map on worker processes."""

import multiprocessing
import os
import threading
import time
import warnings

import joblib
import numpy as np
import pytest
import sklearn

from simkit.exceptions import SerializationError, WorkerTerminatedError
from simkit.execution import dispatcher, process_backend
from simkit.execution.process_map import ProcessMap


@pytest.mark.slow
def test_process_map_preserves_order_and_sends_large_payloads():
    values = np.arange(100_000)

    def get_value(index):
        time.sleep(0.05 if index == 0 else 0)
        return values[index], os.getpid()

    process_map = ProcessMap(get_value, job_count=2)
    for count in (7, 0, 3):
        results = process_map.map_items(range(count))
        assert [value for value, _ in results] == list(range(count))
        assert len({pid for _, pid in results} - {os.getpid()}) == min(count, 2)


@pytest.mark.slow
def test_process_map_applies_caller_settings():
    def get_settings(_):
        with pytest.raises(UserWarning):
            warnings.warn("promoted to an error", stacklevel=1)
        return sklearn.get_config()["working_memory"], joblib.effective_n_jobs(2)

    with sklearn.config_context(working_memory=77), warnings.catch_warnings(action="error"):
        process_map = ProcessMap(get_settings, job_count=2)
    assert process_map.map_items([0]) == [(77, 1)]


def test_process_map_raises_when_function_cannot_be_pickled():
    lock = threading.Lock()
    with pytest.raises(SerializationError, match="lock"):
        ProcessMap(lambda _: lock.locked(), job_count=2).map_items([0])


@pytest.mark.slow
def test_process_map_raises_after_repeated_crashes(monkeypatch):
    monkeypatch.setattr(dispatcher, "MAX_ATTEMPTS", 2)
    with pytest.raises(WorkerTerminatedError, match="died 2 times on item 0"):
        ProcessMap(os._exit, job_count=2).map_items([9])
    assert not process_backend._executors


def test_process_backend_keeps_joblib_start_method():
    assert type(multiprocessing.get_context("loky")).__module__.startswith("joblib.")
