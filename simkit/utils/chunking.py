"""Split a range into slices, so that a loop's temporary arrays stay within a memory budget."""

from collections.abc import Iterator


def iter_slices(count: int, size: int) -> Iterator[slice]:
    """Yield consecutive slices of `range(count)`, each with at most `size` items, and at least one.

    Pass `budget // values_per_item` as `size`: an item that exceeds the budget gets a slice of its own.

    >>> [(chunk.start, chunk.stop) for chunk in iter_slices(5, 2)]
    [(0, 2), (2, 4), (4, 5)]
    """
    size = max(1, size)
    for start in range(0, count, size):
        yield slice(start, min(start + size, count))
