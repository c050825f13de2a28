"""Reading and writing data files, and their columns as NumPy arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from data_assets.errors import TransientError
from data_assets.store.objects import File
from data_assets.store.side_files import role_of

PARQUET_OPTIONS = {
    "compression": "zstd",
    "compression_level": 1,
    "write_statistics": False,
    "write_page_checksum": True,
}


def write_parquet(table: pa.Table, path: Path) -> None:
    repetitive = [
        name for name in ("partition", "split", "source_file", "reason", "step", "flaw") if name in table.column_names
    ]
    pq.write_table(table, path, use_dictionary=repetitive, **PARQUET_OPTIONS)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        raise TransientError(f"{path} cannot be read ({error}). Run `data-assets verify`, and build again.") from None


def read_parquet(path: Path, columns: list[str] | None = None) -> pa.Table:
    with _reading(path):
        return pq.ParquetFile(path, page_checksum_verification=True).read(columns, use_threads=False)


def write_arrow(batch: pa.RecordBatch, path: Path) -> None:
    # A stream, not a file: it is the only kind that `datasets` can map.
    with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)


def map_arrow(path: Path) -> pa.RecordBatch:
    """The file's one batch, memory-mapped."""
    with _reading(path), pa.memory_map(str(path)) as source:
        return pa.ipc.open_stream(source).read_next_batch()


def parquet_rows(path: Path) -> int:
    with _reading(path):
        return int(pq.read_metadata(path).num_rows)


def read_kept(files: Mapping[str, File], locate: Callable[[File], Path], columns: Sequence[str]) -> pa.RecordBatch:
    """The documents of a chunk that were kept, as its side files leave them. `row` is a column too."""
    by_role: dict[str, dict[str, str]] = {}
    for name in (name for name in columns if name != "row"):
        by_role.setdefault(role_of(name, files), {})[name] = "text" if name == "original_text" else name
    found: dict[str, pa.ChunkedArray] = {}
    for role, names in by_role.items():
        read = read_parquet(locate(files[role]), list(dict.fromkeys(names.values())))
        found |= {name: read[stored] for name, stored in names.items()}
    rows = pa.array(np.arange(len(read) if found else parquet_rows(locate(files["documents"])), dtype=np.int32))
    table = pa.table({name: found.get(name, rows) for name in columns})
    if "omitted" in files:
        table = table.filter(pc.invert(pc.is_in(rows, read_parquet(locate(files["omitted"]), ["row"])["row"])))
    return one_batch(table)


def one_batch(table: pa.Table) -> pa.RecordBatch:
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    return pa.RecordBatch.from_arrays(columns, schema=table.schema)


def ragged(column: pa.Array) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """A list or string column as NumPy views: row `i` is `values[offsets[i]:offsets[i + 1]]`."""
    if not len(column):
        offsets = np.zeros(1, np.int32)
    else:
        width: Any = np.int64 if pa.types.is_large_string(column.type) else np.int32
        offsets = np.frombuffer(column.buffers()[1], width)[column.offset : column.offset + len(column) + 1]
    if pa.types.is_list(column.type):
        return np.from_dlpack(column.values), offsets
    return np.frombuffer(column.buffers()[2] or b"", np.uint8), offsets


def reduce_rows(operation: np.ufunc, values: NDArray[Any], offsets: NDArray[np.int32]) -> NDArray[Any]:
    """Reduce each row; an empty one gives 0."""
    filled = offsets[1:] > offsets[:-1]
    reduced = operation.reduceat(values[: offsets[-1]], offsets[:-1][filled])
    result = np.zeros(len(filled), reduced.dtype)
    result[filled] = reduced
    return result


def list_column(values: NDArray[Any], offsets: NDArray[np.integer[Any]]) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(values))


def split_counts(splits: pa.Array, **sizes: Any) -> dict[str, int]:
    """A part's counts: `documents` and the sum of each named column, in all and as `name:split` for each split."""
    counts = {"documents": len(splits)} | {name: int(np.sum(size, dtype=np.int64)) for name, size in sizes.items()}
    encoded = splits.dictionary_encode()
    for index, split in enumerate(encoded.dictionary.to_pylist()):
        inside = encoded.indices.to_numpy() == index
        counts[f"documents:{split}"] = int(inside.sum())
        for name, size in sizes.items():
            counts[f"{name}:{split}"] = int(np.asarray(size)[inside].sum(dtype=np.int64))
    return counts


def text_hashes(batch: pa.RecordBatch) -> NDArray[np.uint64]:
    """The `text_hash` column as two numbers a row."""
    column = batch["text_hash"]
    return np.frombuffer(column.buffers()[1] or b"", "<u8").reshape(-1, 2)[column.offset : column.offset + len(column)]


class Rows(NamedTuple):
    """A list or string column: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: NDArray[Any]
    offsets: NDArray[Any]

    def as_binary(self) -> pa.Array:
        """Arrow copies a list number by number, but a string at once."""
        buffers = [None, pa.py_buffer(self.offsets * np.int64(self.values.itemsize)), pa.py_buffer(self.values)]
        return pa.Array.from_buffers(pa.large_binary(), len(self.offsets) - 1, buffers)

    @staticmethod
    def from_binary(column: pa.Array, dtype: np.dtype[Any]) -> "Rows":
        _, ends, data = column.buffers()
        offsets = np.frombuffer(ends, np.int64, len(column) + 1) // dtype.itemsize
        return Rows(np.frombuffer(data or b"", dtype, offsets[-1]), offsets)


def take_rows(column: pa.Array, rows: Any) -> pa.Array:
    """As `column.take(rows)`, for a column with no nulls, and faster for lists."""
    if not pa.types.is_list(column.type):
        return column.take(rows)
    listed = Rows(*ragged(column))
    return list_column(*Rows.from_binary(listed.as_binary().take(rows), listed.values.dtype))


def take_batch(batch: pa.RecordBatch, rows: Any) -> pa.RecordBatch:
    return pa.record_batch([take_rows(column, rows) for column in batch.columns], schema=batch.schema)


def row_with_id(batch: pa.RecordBatch | pa.Table, document_id: str) -> Any:
    """A slice of one row, or of none."""
    row = pc.index(batch["id"], document_id).as_py()
    return batch[row : row + 1] if row >= 0 else batch[:0]
