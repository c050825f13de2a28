"""The documents of shards in a random order, in bounded memory and with no small reads.

Each shard is cut into runs of neighbouring rows. The runs of all shards are shuffled, a buffer takes about a thousand
of them, and its documents are shuffled and handed on in blocks. All of that follows from the sizes and the seed, so
any thread can make any buffer or block. Runs are read and not mapped, which would keep the whole corpus resident.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.errors import TransientError
from data_assets.exports.job import ExportJob
from data_assets.slicing import row_ranges
from data_assets.store import tables
from data_assets.store.objects import File
from data_assets.store.tables import Rows

Result = TypeVar("Result")
Integers = NDArray[np.int64]
Shard = Mapping[str, File]  # The file of each column. They have the same rows.

_RUN_BYTES = 64 << 10
BUFFER_BYTES = 64 << 20
BLOCK_BYTES = 2 << 20  # It stays in the processor's cache until it is written.
_ROW_BYTES = 8  # What a row counts beside its values, so that a run of empty documents ends too.
BLOCKS_AHEAD = 4


def shuffled(
    job: ExportJob, split: str, groups: Mapping[str, Sequence[Shard]], encode: Callable[[dict[str, Rows]], Result]
) -> Iterator[tuple[str, Iterator[Result]]]:
    """Each group's name and its encoded blocks, which hold each of its documents in the split once.

    The threads go on into the next groups, so many small ones keep them as busy as a large one does.
    """

    def cut(entry: tuple[str, Shard]) -> tuple[str, _Runs]:
        return entry[0], _cut(job, split, entry[1])

    def fill(entry: tuple[str, _Plan]) -> tuple[str, _Buffer]:
        return entry[0], _fill(split, entry[1])

    def take(entry: tuple[str, _Buffer, Integers]) -> tuple[str, int, Result]:
        name, buffer, rows = entry
        return name, len(rows), encode(buffer.take(rows))

    def counted(blocks: Iterator[tuple[str, int, Result]]) -> Iterator[Result]:
        for _, documents, result in blocks:
            yield result
            job.advance(documents)

    shards = job.threads.map(cut, ((name, shard) for name, own in groups.items() for shard in own))
    by_group = ((name, [runs for _, runs in own]) for name, own in groupby(shards, itemgetter(0)))
    buffers = job.threads.map(fill, ((name, plan) for name, own in by_group for plan in _plans(own, job.seed)))
    blocks = ((name, buffer, rows) for name, buffer in buffers for rows in buffer.blocks)
    for name, own in groupby(job.threads.map(take, blocks, BLOCKS_AHEAD), itemgetter(0)):
        yield name, counted(own)


class _Column(NamedTuple):
    """Where it lies in its file, in bytes."""

    path: str
    offsets_at: int
    values_at: int
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class _Runs:
    """One shard's, less those with no document of the split."""

    columns: dict[str, _Column]
    rows: NDArray[np.int32]  # The first and the stop of each.
    sizes: Integers
    is_mixed: bool  # Whether it has rows of other splits.


def _cut(job: ExportJob, split: str, shard: Shard) -> _Runs:
    columns, ends = {}, np.zeros(1, np.int64)
    for name, file in {**shard, "split": next(iter(shard.values()))}.items():
        with pa.memory_map(path := str(job.verified(file))) as source:
            whole = source.read_buffer()
        column = pa.ipc.open_stream(whole).read_next_batch()[name]
        values, offsets = tables.ragged(column)
        offsets_at, values_at = (each.ctypes.data - whole.address for each in (offsets, values))
        columns[name] = _Column(path, offsets_at, values_at, values.dtype)
        ends = ends + (_ROW_BYTES * np.arange(len(offsets)) if name == "split" else offsets * np.int64(values.itemsize))
    wanted = _is_in(column, split)
    rows = np.array(list(row_ranges(ends, _RUN_BYTES)), np.int32)
    rows = rows[np.logical_or.reduceat(wanted, rows[:, 0])]
    return _Runs(columns, rows, ends[rows[:, 1]] - ends[rows[:, 0]], not wanted.all())


def _is_in(splits: pa.Array, split: str) -> NDArray[np.bool_]:
    name = np.frombuffer(split.encode(), np.uint8)
    equal = pc.equal(splits.cast(pa.large_binary()), Rows(name, np.array([0, len(name)])).as_binary()[0])
    return np.from_dlpack(equal.cast(pa.uint8())).view(np.bool_)


class _Plan(NamedTuple):
    """Of one buffer."""

    runs: list[tuple[_Runs, list[list[int]]]]  # The first row and the stop of each, by shard.
    seed: list[int]


def _plans(shards: Sequence[_Runs], seed: int) -> Iterator[_Plan]:
    sizes = np.concatenate([shard.sizes for shard in shards])
    firsts = np.cumulative_sum([len(shard.sizes) for shard in shards], include_initial=True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    ends = np.cumulative_sum(sizes[order], include_initial=True)
    count = -(-int(ends[-1]) // BUFFER_BYTES)  # Of equal size: a small last one would be poorly mixed.
    for number, (first, stop) in enumerate(row_ranges(ends, int(ends[-1]) // count + 1)):
        drawn = np.sort(order[first:stop])
        owners, starts = np.unique(firsts.searchsorted(drawn, "right") - 1, return_index=True)
        runs = [
            (shards[owner], shards[owner].rows[drawn[start:end] - firsts[owner]].tolist())
            for owner, (start, end) in zip(owners, pairwise([*starts, len(drawn)]), strict=True)
        ]
        yield _Plan(runs, [seed, number + 1])


@dataclass(frozen=True)
class _Buffer:
    columns: dict[str, tuple[pa.Array, np.dtype[Any]]]
    blocks: list[Integers]  # The rows of each.

    def take(self, rows: Integers) -> dict[str, Rows]:
        indices = pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)])
        return {name: Rows.from_binary(column.take(indices), dtype) for name, (column, dtype) in self.columns.items()}


def _fill(split: str, plan: _Plan) -> _Buffer:
    columns = {name: _read(plan, name) for name in plan.runs[0][0].columns if name != "split"}
    sizes = sum((np.diff(each.offsets) * each.values.itemsize for each in columns.values()), np.array(_ROW_BYTES))
    rows = np.arange(len(sizes))
    if any(shard.is_mixed for shard, _ in plan.runs):
        rows = rows[_is_in(_read(plan, "split").as_binary(), split)]
    np.random.default_rng(plan.seed).shuffle(rows)
    ends = np.cumulative_sum(sizes[rows], include_initial=True)
    blocks = [rows[first:stop] for first, stop in row_ranges(ends, BLOCK_BYTES)]
    return _Buffer({name: (each.as_binary(), each.values.dtype) for name, each in columns.items()}, blocks)


def _read(plan: _Plan, name: str) -> Rows:
    """One column of the plan's runs, end to end."""
    runs = [(shard.columns[name], first, stop) for shard, own in plan.runs for first, stop in own]
    stored = _read_ranges([(at.path, at.offsets_at + 4 * first, 4 * (stop - first + 1)) for at, first, stop in runs])
    offsets, dtype = stored.view("<i4"), runs[0][0].dtype
    lasts = np.cumsum([stop - first + 1 for _, first, stop in runs]) - 1
    starts, stops = (offsets[at] * np.int64(dtype.itemsize) for at in (np.append(0, lasts[:-1] + 1), lasts))
    ranges = zip(map(itemgetter(0), runs), starts.tolist(), stops.tolist(), strict=True)
    values = _read_ranges([(at.path, at.values_at + start, stop - start) for at, start, stop in ranges])
    lengths = np.delete(np.diff(offsets), lasts[:-1])
    return Rows(values.view(dtype), np.cumulative_sum(lengths, dtype=np.int64, include_initial=True))


def _read_ranges(ranges: Sequence[tuple[str, int, int]]) -> NDArray[np.uint8]:
    """Each is a path, a position and a size."""
    data = np.empty(sum(map(itemgetter(2), ranges)), np.uint8)
    rest = data.data
    for path, own in groupby(ranges, itemgetter(0)):
        with open(path, "rb", buffering=0) as file:
            for _, position, size in own:
                stop = position + size
                while position < stop:  # One call reads at most 2 GB.
                    if not (count := os.preadv(file.fileno(), [rest[: stop - position]], position)):
                        raise TransientError(f"{path} has been cut short. Run `data-assets verify`, and build again.")
                    rest, position = rest[count:], position + count
    return data
