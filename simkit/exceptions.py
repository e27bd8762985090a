"""Errors and warnings, with one class for each cause."""


class SettingError(ValueError):
    """An argument is invalid, or conflicts with another. The base class of all errors in the input."""


class DataError(SettingError):
    """The values or the shape of X, y, groups or time cannot be used."""


class TableFormatError(SettingError):
    """A file cannot be read as a table, or its content is ambiguous."""


class UserCodeError(SettingError):
    """A user's function, model or file raised an exception or returned an unusable value."""


class StorageError(SettingError):
    """A stored result cannot be read, or an output path cannot be written."""


class ExperimentMismatchError(StorageError):
    """The output path holds the results of a different experiment."""


class InsufficientResourcesError(SettingError):
    """The request needs more memory or disk space than is available."""


class RunError(RuntimeError):
    """A run had to stop after it began. The message says why, and what was saved."""


class WorkerTerminatedError(RunError):
    """A worker process ended before it returned a result."""


class SerializationError(RunError):
    """A user's component cannot be pickled, or cannot be loaded by a worker."""


class SimkitWarning(UserWarning):
    """The base class of simkit's warnings."""


class FailedReplicateWarning(SimkitWarning):
    """Some replicates raised an exception or gave NaN."""


class PrecisionWarning(SimkitWarning):
    """A run ended before it reached the requested `precision`."""


class IncompleteRunWarning(SimkitWarning):
    """A stored run is unfinished."""


class SerialExecutionWarning(SimkitWarning):
    """A run used one job, because its components cannot be sent to workers."""
