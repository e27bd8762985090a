"""A buffer of the nearest rows seen so far, with one query point in each SIMD lane.

The buffer has more slots than the number of rows requested. When it is full, a sorting network keeps the
nearest rows, and from then on a row is appended only if it is nearer than the last of those. Rows are
ordered by distance, and then by index.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel
from simkit.kernels.simd.sort_keys import INDEX_MASK, fast_maximum, fast_minimum, make_sort_key
from simkit.kernels.simd.vector import (
    LANES,
    allocate_vectors,
    any_lane,
    broadcast,
    load_vector,
    store_vector,
    where,
)

MAX_DISTANCE = np.finfo(float).max


class TopKBuffer(NamedTuple):
    """The candidate rows of LANES query points."""

    distances: np.ndarray  # (slots, LANES): squared
    rows: np.ndarray  # (slots, LANES): row indices, as floats
    keys: np.ndarray  # (slots, LANES): `make_sort_key(distance, slot)`
    key_bits: np.ndarray  # `keys` viewed as int64
    flat_keys: np.ndarray  # `keys` flattened
    sizes: np.ndarray  # (LANES,): the number of occupied slots
    network: np.ndarray  # (comparators, 2)

    @classmethod
    def allocate(cls, size: int) -> TopKBuffer:
        distances, rows, keys = allocate_vectors(3, size)
        return cls(
            distances,
            rows,
            keys,
            keys.view(np.int64),
            keys.ravel(),
            allocate_vectors(),
            _make_sorting_network(size),
        )


@lru_cache(maxsize=8)
def _make_sorting_network(size: int) -> np.ndarray:
    """Return the comparators of Batcher's merge exchange, as pairs of offsets into `flat_keys`."""
    slots, pairs = np.arange(size, dtype=np.uint32), [np.empty((0, 2), np.uint32)]
    powers = [2**power for power in reversed(range((size - 1).bit_length()))]
    for bit in powers:
        for stride, expected_bit in [(bit, 0), *((larger - bit, bit) for larger in powers if larger > bit)]:
            first = slots[(slots & bit == expected_bit) & (slots + stride < size)]
            pairs.append(np.column_stack([first, first + stride]))
    return np.concatenate(pairs) * LANES


@inline_kernel
def is_nearer(distance: Any, row: Any, bound: tuple) -> Any:
    """Return the mask of the lanes where (distance, row) < `bound` in lexicographic order."""
    return (distance < bound[0]) | ((distance == bound[0]) & (row < bound[1]))


@inline_kernel
def append_row(buffer: TopKBuffer, distances: np.ndarray, row: float, mask: Any) -> None:
    """Append `row`, at `distances` (LANES,), in the lanes of `mask`. Every lane must have a free slot."""
    for lane in range(LANES):
        slot = np.uint32(buffer.sizes[lane])
        buffer.distances[slot, lane], buffer.rows[slot, lane] = distances[lane], row
    store_vector(buffer.sizes, (0,), load_vector(buffer.sizes, (0,)) + where(mask, 1.0, 0.0))


@inline_kernel
def sort_slots(buffer: TopKBuffer) -> None:
    """Sort `keys`, so that their low bits list each lane's slots by distance, with empty slots last."""
    distances, rows, keys, bits, flat_keys, sizes, network = buffer
    lane_sizes, slot_vector = load_vector(sizes, (0,)), broadcast(0.0)
    for slot in range(len(keys)):
        store_vector(
            keys,
            (slot, 0),
            make_sort_key(
                where(lane_sizes > slot_vector, load_vector(distances, (slot, 0)), MAX_DISTANCE), slot_vector
            ),
        )
        slot_vector += 1.0
    for pair in range(len(network)):
        i, j = network[pair, 0], network[pair, 1]
        a, b = load_vector(flat_keys, (i,)), load_vector(flat_keys, (j,))
        store_vector(flat_keys, (i,), fast_minimum(a, b))
        store_vector(flat_keys, (j,), fast_maximum(a, b))
    truncated, slot_vector = make_sort_key(load_vector(keys, (0, 0)), 0), broadcast(0.0)
    for slot in range(1, len(keys)):
        previous = truncated
        truncated = make_sort_key(load_vector(keys, (slot, 0)), 0)
        slot_vector = slot_vector + 1.0
        if not any_lane((truncated == previous) & (lane_sizes > slot_vector)):
            continue
        for lane in range(LANES):  # equal truncated distances: insertion sort on the exact (distance, row)
            key, i = bits[slot, lane], slot
            distance, row = distances[key & INDEX_MASK, lane], rows[key & INDEX_MASK, lane]
            while i and slot < sizes[lane]:
                other = bits[i - 1, lane] & INDEX_MASK
                if not is_nearer(distance, row, (distances[other, lane], rows[other, lane])):
                    break
                bits[i, lane] = bits[i - 1, lane]
                i -= 1
            bits[i, lane] = key


@inline_kernel
def get_sorted_row(buffer: TopKBuffer, rank: int, lane: int) -> float:
    """Return the row at `rank` in `lane`, after `sort_slots`."""
    return buffer.rows[buffer.key_bits[rank, lane] & INDEX_MASK, lane]


@inline_kernel
def truncate_buffer(buffer: TopKBuffer, depth: int) -> tuple:
    """Keep the `depth` nearest rows of a sorted buffer, which must have at least 2 `depth` slots.

    Returns the (distance, row) of the last one, which bounds the rows that can still be appended.
    """
    distances, rows, keys = buffer.distances, buffer.rows, buffer.keys
    for r in range(np.uint32(depth)):
        for lane in range(LANES):
            keys[np.uint32(depth + r), lane] = get_sorted_row(buffer, r, lane)
            keys[r, lane] = distances[buffer.key_bits[r, lane] & INDEX_MASK, lane]
    for r in range(depth):
        store_vector(distances, (r, 0), load_vector(keys, (r, 0)))
        store_vector(rows, (r, 0), load_vector(keys, (depth + r, 0)))
    store_vector(buffer.sizes, (0,), broadcast(depth))
    return load_vector(distances, (depth - 1, 0)), load_vector(rows, (depth - 1, 0))
