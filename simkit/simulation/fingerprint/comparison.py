"""Compare fingerprints, ignoring the values that the components themselves modify, such as call counters."""

import re

from simkit.simulation.fingerprint.digests import Digests

_MUTABLE = ""
"""The digest of a value that changed while replicates were computed."""


def merge_digests(earlier: Digests, later: Digests) -> Digests:
    """Combine digests from before and after a computation, and mark those that it changed as mutable."""
    return earlier | {
        path: digest if earlier.get(path, digest) == digest else _MUTABLE for path, digest in later.items()
    }


def find_changed_path(stored: Digests, current: Digests) -> str | None:
    """Return the path of the first value that has different digests, unless it or its container is mutable.

    A path that only one side has belongs to an added component, or to another version of a library.
    """
    mutable_paths = {
        path for digests in (stored, current) for path, digest in digests.items() if digest == _MUTABLE
    }
    # In a dict of counts, the other items are counts too, even if this run did not increment them.
    mutable_paths |= {
        path.rpartition("[")[0] for path in mutable_paths if path.endswith("]")
    } & current.keys()
    for path, digest in current.items():
        if stored.get(path, digest) != digest:
            prefixes = (path[: separator.start()] for separator in re.finditer(r"[\[.]| >|$", path))
            if mutable_paths.isdisjoint(prefixes):
                return path
    return None
