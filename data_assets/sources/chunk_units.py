"""The units that make chunks: of a group of files, or of the ranges of a large one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from data_assets.engine.context import Context
from data_assets.engine.work import Job, Task, Unit, perform, reusable
from data_assets.sources.file_groups import expected_bytes
from data_assets.sources.formats import READER_REVISION, READER_VERSION, Decoding
from data_assets.sources.raw import place_of
from data_assets.store.hashing import digest
from data_assets.store.manifests import Part, SourceFile
from data_assets.store.refs import Node

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_SHARES = 16  # Each goes through the whole file.
_unread: list[int] = []  # The bytes of each partition that is being read.


class Reading(NamedTuple):
    """How a source's files become chunks."""

    key: str  # The partition or, under `partition_by_field`, the source.
    decoding: Decoding
    held_out: float
    root: Path


class LargeFile(NamedTuple):
    key: str
    reading: Reading
    file: SourceFile
    range_bytes: int


def run_all(context: Context, planned: Sequence[Unit | LargeFile], unread_bytes: int) -> list[Part]:
    """Their chunks, in order. `unread_bytes` are those of the units that have not been done.

    A large file has a unit for each worker that shares it. One more then joins their chunks, and its receipt spares
    the next build the ranges, with however many workers.
    """
    units, unread = {}, {}
    for each in planned:
        if isinstance(each, Unit):
            units[each.key] = each
        elif receipt := reusable(context.store, each.key, ()):
            units[each.key] = Unit(each.key, partial(_joined, receipt.parts))
        else:
            unread[each.key] = each
    with _counted(unread_bytes + sum(expected_bytes(each.file) for each in unread.values())) as total:
        shares = {key: _shares(each, context.workers.slots / total) for key, each in unread.items()}
        done = _run(context, [*units.values(), *(unit for own in shares.values() for unit in own)])
    joins = {key: [part for unit in own for part in done[unit.key]] for key, own in shares.items()}
    done |= _run(context, [Unit(key, partial(_joined, parts)) for key, parts in joins.items()])
    return [part for each in planned for part in done[each.key]]


def _run(context: Context, units: Sequence[Unit]) -> dict[str, list[Part]]:
    return dict(zip((unit.key for unit in units), context.run_each(units), strict=True))


@contextmanager
def _counted(size: int) -> Iterator[int]:
    """Gives the bytes that all partitions have to read now. That decides only how many workers share a file."""
    _unread.append(size)
    try:
        yield sum(_unread)
    finally:
        _unread.remove(size)


def _shares(large: LargeFile, workers_a_byte: float) -> list[Unit]:
    """No more than the file's part of the workers, since going through it again pays only on a core that is idle."""
    size = expected_bytes(large.file)
    most = 1 if large.file.take else min(_MOST_SHARES, -(-size // large.range_bytes))
    count = min(max(round(size * workers_a_byte), 1), most)
    return [
        Unit(digest(large.key, index, count), partial(_write_share, large, index, count), size=size // count)
        for index in range(count)
    ]


def _joined(parts: list[Part], task: Task) -> list[Part]:
    in_order = sorted(parts, key=lambda part: part.report.get("range", 0))
    return [replace(part, report={"partition": part.report["partition"]}) for part in in_order]


def write_chunks(reading: Reading, files: Sequence[SourceFile], task: Task) -> list[Part]:
    from data_assets.sources.readers.files import FileReader
    from data_assets.sources.row_batches import batches, read_files

    reader = FileReader(reading.decoding, task.store.scratch)
    placed = [(file, place_of(file, reading.root, task.store.objects)) for file in files]
    found = batches(read_files(reader, placed, reading.decoding.seed, task.progress))
    return _write(reading, files[0].path, found, reader.left_out, task)


def _write_share(large: LargeFile, index: int, count: int, task: Task) -> list[Part]:
    """Goes through a large file, and does one share of its ranges. Each is a unit, keyed by what it holds."""
    from data_assets.sources.ranges import Share
    from data_assets.sources.row_batches import opened

    reading, file = large.reading, large.file
    key, decoding, held_out, root = reading
    settings = "range", READER_VERSION, READER_REVISION, key, decoding, held_out, file.path, file.split, file.rate
    parts = []
    with opened(file, place_of(file, root, task.store.objects)) as stream:
        for each in Share(file, decoding, large.range_bytes, index, count).ranges(stream, task.store.scratch):
            unit = Unit(digest(settings, each.hash), partial(_write, reading, file.path, each.batches, Counter()))
            for part in perform(Job(task.store.root, Node("chunks", key), unit)):
                parts.append(replace(part, report=part.report | {"range": each.first_row}))
            task.progress(stream.tell() / file.size)
    return parts


def _write(
    reading: Reading, path: str, batches: Iterable[tuple["pa.RecordBatch", int]], left_out: Counter[str], task: Task
) -> list[Part]:
    from data_assets.sources.chunking import Chunker, Router
    from data_assets.sources.row_batches import with_starcoder_header_in_meta

    key, decoding, held_out, _ = reading
    chunker = Chunker(task.store.objects, held_out)
    router = Router(key, decoding.partition_by_field) if decoding.partition_by_field else None
    rows_read = 0
    for batch, count in batches:
        rows_read += count
        if decoding.starcoder_header:
            batch = with_starcoder_header_in_meta(batch)
        for partition, rows in router.route(batch) if router else [(key, batch)]:
            chunker.add(partition, rows)
    if left_out and not rows_read and not router:
        chunker.add_empty(key)
    if parts := chunker.finish():
        # The readers' count stands, so a row that went missing on the way fails `rows_add_up`.
        counts = parts[-1].counts
        counts["rows"] += rows_read - sum(part.counts["rows"] for part in parts)
        if left_out:
            counts["left_out"] = left_out.total()
            counts |= {f"left_out:{reason}": count for reason, count in left_out.items()}
    elif rows_read:
        raise RuntimeError(f"{rows_read:,} rows were read from {path}, and none was written")
    return parts
