"""The append-only file that holds the blocks of an unfinished run. docs/cube.md specifies its format."""

import json
import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from simkit.cube.blocks import Block, ReplicateRange
from simkit.cube.failures import deserialize_failure, serialize_failure
from simkit.cube.metadata import CubeMetadata
from simkit.cube.storage.netcdf import require_known_format
from simkit.utils.ownership import make_foreign_file_error

_HEADER = struct.Struct("<4sQQII")  # the magic bytes, then the lengths and CRC-32s of the JSON and the values
_MAGIC = b"SIMK"


@dataclass(frozen=True)
class RunRequest:
    """What one call of `simulate` requested, and whether its result is to replace the finished cube."""

    metadata: CubeMetadata
    reps: int
    replaces_cube: bool
    fingerprint: dict[str, str]


class Journal:
    """A sequence of request and block records. Truncated or corrupt ones are ignored, so writes are atomic.

    The attributes describe the file as it was when opened.

    Attributes
    ----------
    requests : list of RunRequest
    block_offsets : dict
        The byte offset of each range's block.
    failed_reps : dict
        One replicate that raised an exception, for each range that has any.
    """

    def __init__(self, cube_path: Path) -> None:
        self.path = cube_path.with_name(f"{cube_path.name}.partial")
        self.requests: list[RunRequest] = []
        self.block_offsets: dict[ReplicateRange, int] = {}
        self.failed_reps: dict[ReplicateRange, int] = {}
        self._valid_size = 0  # the end of the last complete record
        self._writer: BinaryIO | None = None
        try:
            # Stays open, so that it remains readable if a concurrent run finishes and deletes it.
            self._reader: BinaryIO = self.path.open("rb")
        except FileNotFoundError, NotADirectoryError:
            self._reader = BytesIO()
        # A power failure can leave zeros in place of the first record.
        if not _MAGIC.startswith(self._reader.read(len(_MAGIC)).rstrip(b"\0")):
            self.close()
            raise make_foreign_file_error(self.path)
        while record := self._read_record(self._valid_size):
            self._index_record(*record)
            self._valid_size = self._reader.tell()
        if not self.block_offsets:
            self.discard_records()

    def _index_record(self, fields: dict[str, Any], values: bytes | None) -> None:
        if "frame" in fields:
            require_known_format(fields["frame"]["attrs"]["format_version"], self.path)
            metadata = CubeMetadata.from_record(fields["frame"])
            fingerprint = fields.get("fingerprint", {})
            self.requests.append(RunRequest(metadata, fields["reps"], fields["replaces"], fingerprint))
        elif values is not None:
            metadata = self.requests[-1].metadata
            cell, models = (
                metadata.deserialize_cell(fields["cell"]),
                fields.get("models", metadata.model_keys),
            )
            replicates = ReplicateRange(
                cell, tuple(fields["parts"]), fields["start"], fields["stop"], tuple(models)
            )
            self.block_offsets[replicates] = self._valid_size
            if fields["failures"]:
                self.failed_reps[replicates] = fields["failures"][0]["reps"][0]

    def _read_record(self, offset: int) -> tuple[dict[str, Any], bytes | None] | None:
        """Return the JSON fields and the values, which are None if corrupt. Return None at the valid end."""
        available_size = self._reader.seek(0, os.SEEK_END) - self._reader.seek(offset) - _HEADER.size
        if available_size < 0:
            return None
        magic, json_size, values_size, json_crc, values_crc = _HEADER.unpack(self._reader.read(_HEADER.size))
        if magic != _MAGIC or json_size + values_size > available_size:
            return None
        json_bytes, values = self._reader.read(json_size), self._reader.read(values_size)
        if not json_bytes or zlib.crc32(json_bytes) != json_crc:
            return None
        return json.loads(json_bytes), values if zlib.crc32(values) == values_crc else None

    def read_block(self, replicates: ReplicateRange) -> Block:
        record = self._read_record(self.block_offsets[replicates])
        if record is None or record[1] is None:
            raise OSError(f"{self.path} changed while it was being read")
        fields, remaining, variables = record[0], np.frombuffer(record[1], "<f8"), {}
        for name, shape in fields["shapes"].items():
            values, remaining = np.split(remaining, [np.prod(shape)])
            variables[name] = values.reshape(shape)
        return Block(replicates, variables, [deserialize_failure(entry) for entry in fields["failures"]])

    def iter_blocks(self, requested_ranges: Sequence[ReplicateRange]) -> Iterator[Block]:
        """Yield the blocks that begin within one of `requested_ranges`."""
        stops = {requested.cell: requested.stop for requested in requested_ranges}
        for replicates in self.block_offsets:
            if replicates.start < stops.get(replicates.cell, 0):
                yield self.read_block(replicates)

    def discard_records(self) -> None:
        """Treat the journal as empty. The file is truncated only at the next append."""
        self.requests, self.block_offsets, self._valid_size = [], {}, 0

    def append_request(self, request: RunRequest) -> None:
        if self._writer is None:
            self._writer = self.path.open("ab", buffering=0)
            self._writer.truncate(self._valid_size)
        fields = {
            "frame": request.metadata.to_record(),
            "reps": request.reps,
            "replaces": request.replaces_cube,
            "fingerprint": request.fingerprint,
        }
        self._write_record(fields, [])

    def append_block(self, request: RunRequest, block: Block) -> None:
        """Append `block`, preceded by `request` if this is the first append."""
        if self._writer is None:
            self.append_request(request)
        fields: dict[str, Any] = {
            "cell": request.metadata.serialize_cell(block.replicates.cell),
            "parts": block.replicates.outputs,
            "start": block.replicates.start,
            "stop": block.replicates.stop,
            "shapes": {name: values.shape for name, values in block.variables.items()},
            "failures": [serialize_failure(failure) for failure in block.failures],
        }
        if block.replicates.models != request.metadata.model_keys:
            fields["models"] = block.replicates.models
        arrays = [np.ascontiguousarray(values, "<f8").reshape(-1) for values in block.variables.values()]
        self._write_record(fields, arrays)

    def _write_record(self, fields: dict[str, Any], arrays: list[np.ndarray]) -> None:
        assert self._writer is not None
        json_bytes, values_crc = json.dumps(fields).encode(), 0
        for array in arrays:
            values_crc = zlib.crc32(array.data, values_crc)
        values_size = sum(array.nbytes for array in arrays)
        header = _HEADER.pack(_MAGIC, len(json_bytes), values_size, zlib.crc32(json_bytes), values_crc)
        for remaining in [memoryview(header + json_bytes), *(array.view(np.uint8).data for array in arrays)]:
            while len(remaining):
                remaining = remaining[self._writer.write(remaining) :]

    @property
    def has_appended_records(self) -> bool:
        """Whether this object has appended records that are still in the file."""
        return (
            self._writer is not None
            and not self._writer.closed
            and self._writer.seek(0, os.SEEK_END) > self._valid_size
        )

    def rollback(self) -> None:
        """Remove the records that were appended since the journal was opened."""
        if self._writer is not None:
            self._writer.truncate(self._valid_size)
            if not self._valid_size:
                self.delete_file()

    def delete_file(self) -> None:
        self.close()
        self.path.unlink(missing_ok=True)

    def close(self) -> None:
        self._reader.close()
        if self._writer is not None:
            self._writer.close()
