"""Writing an Arrow file while its largest column is still being computed, so that the disk and the GPU work at once."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

_SYNC_BYTES = 8 << 20


class _Sink(io.BufferedWriter):
    """Arrow hands over each buffer whole and uncopied. For the stand-in, this writes the pieces as they come."""

    def __init__(self, path: Path, stand_in: NDArray[Any], pieces: Iterable[NDArray[Any]]) -> None:
        super().__init__(io.FileIO(path, "wb"))
        self._stand_in, self._pieces = stand_in, pieces
        self.missing_bytes = stand_in.nbytes

    def write(self, data: Any) -> int:
        if not isinstance(data, pa.Buffer) or data.address != self._stand_in.ctypes.data:
            return super().write(data)
        synced = self.tell()
        for piece in self._pieces:
            self.missing_bytes -= super().write(piece.data)
            if self.missing_bytes and self.tell() - synced > _SYNC_BYTES:
                os.fsync(self.fileno())
                synced = self.tell()
        return len(data)


def write_arrow_in_pieces(
    batch: pa.RecordBatch, stand_in: NDArray[Any], pieces: Iterable[NDArray[Any]], path: Path
) -> None:
    """As `write_arrow`, with `pieces` in place of `stand_in`: an unfilled array that holds a column's values."""
    with _Sink(path, stand_in, pieces) as sink, pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    if sink.missing_bytes:
        raise RuntimeError(f"the pieces of a column were {sink.missing_bytes:,} bytes short")
