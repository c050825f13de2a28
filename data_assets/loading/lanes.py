"""Samples under the block shuffle, such that each machine needs only its own share of the blocks.

A stream is cut into stretches, its lanes, which are read side by side. A step's samples are sorted by lane before they
are dealt to the ranks, so neighbouring ranks keep to the same few lanes. Which samples a step has does not depend on
the ranks, so one number is still the whole job's position.

A rank plans many steps at a time, with one cut for each lane, so that a batch costs no Python for each of its rows.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np
from numba import njit
from numpy.typing import NDArray

from data_assets.loading.blocks import BlockStream, Cut
from data_assets.loading.distributed import Sharding
from data_assets.loading.documents import Tokens, size_of
from data_assets.loading.lane_schedule import LaneSchedule, own_samples
from data_assets.loading.mix import quotas
from data_assets.loading.mixture_windows import MixtureWindows
from data_assets.loading.phases import MixtureSnapshot
from data_assets.loading.records import Records
from data_assets.loading.samples import IGNORED, Order, Samples
from data_assets.loading.shuffle import Integers, Pieces, last_at_most
from data_assets.loading.snapshot import Snapshot
from data_assets.loading.windows import Windows, fill_rows

# A plan's blocks are all held at once. With a small cache, it covers at most a quarter of a block to a lane.
_PLANS_PER_EPOCH = 128
_MOST_PLANNED_ROWS = 1024


class Run(NamedTuple):
    """Samples that lie close together in one lane."""

    places: Integers  # Among those that were asked for.
    partition: int
    stream: BlockStream
    lane: int
    cuts: Sequence[Cut]
    starts: Integers  # Of each sample, in these cuts end to end.
    length: int


@dataclass(frozen=True)
class Plan:
    """One rank's rows of some steps."""

    steps: range  # Their first samples.
    pieces: Pieces
    firsts: Integers  # Each row's first piece, and then the end.
    lengths: list[int]
    partitions: Integers


class Lanes(Samples):
    in_lanes = True
    _overlap = 1  # A packed row also needs the token after it, as its last target.
    _plan: Plan | None = None

    @abstractmethod
    def _runs_of(self, samples: Integers) -> Iterator[Run]: ...

    @abstractmethod
    def _batch(self, plan: Plan, own: slice, step: range, rows: int) -> dict[str, Any] | None: ...

    def share(self, first: int, stop: int, sharding: Sharding) -> tuple[dict[str, Any] | None, Integers]:
        """One rank's batch of the step at `first`, and its rows' partitions. The pass ends at `stop`."""
        plan, count = self._plan, min(sharding.step, stop - first)
        if not (plan and first in plan.steps and plan.steps.step == count):
            most = _MOST_PLANNED_ROWS // sharding.batch_size
            steps = min(
                2 * len(plan.steps) if plan else 1,  # The first batch waits for no other.
                (stop - first) // count,
                most if self.documents.has_room else min(most, self.per_epoch // (_PLANS_PER_EPOCH * count)),
            )
            self._plan = None  # If this fails, the old plan's blocks may be gone.
            plan = self._plan = self._make_plan(first, count, max(steps, 1), sharding, read_ahead=bool(plan))
        rows, step = len(plan.lengths) // len(plan.steps), plan.steps.index(first)
        own = slice(step * rows, (step + 1) * rows)
        return self._batch(plan, own, range(first, first + count), sharding.batch_size), plan.partitions[own]

    def _make_plan(self, first: int, count: int, steps: int, sharding: Sharding, *, read_ahead: bool) -> Plan:
        self.documents.is_divided = sharding.world_size > 1
        samples = own_samples(first, count, steps, sharding.rank, sharding.world_size).ravel()
        lanes: defaultdict[tuple[BlockStream, int], list[Run]] = defaultdict(list)
        for run in self._runs_of(samples):
            lanes[run.stream, run.lane].append(run)
        for (stream, lane), runs in lanes.items():
            if not stream.is_open(lane):  # All at once, so that their requests overlap.
                stream.approach(*runs[0].cuts[0][:2])

        starts, sizes, lengths, partitions = np.empty((4, len(samples)), np.int64)
        pieces, at = [np.empty((0, 3), np.int64)], 0
        for (stream, lane), runs in lanes.items():
            pieces += stream.cut_lane(lane, [cut for run in runs for cut in run.cuts], read_ahead=read_ahead)
            for run in runs:
                size = sum(cut.stop - cut.start for cut in run.cuts)
                starts[run.places], sizes[run.places] = at + run.starts, size - run.starts
                lengths[run.places], partitions[run.places] = run.length, run.partition
                at += size
        by_row = _by_row(np.concatenate(pieces), starts, np.minimum(sizes, lengths + self._overlap))
        return Plan(range(first, first + steps * count, count), *by_row, lengths.tolist(), partitions)


class EpochLanes(Lanes):
    """A cycle's samples are those of the stream read from end to end. A lane has as many as fall to it in the cycle."""

    _rows: list[int]  # Of a cycle, by stream.
    _seq_len = 1

    @cached_property
    def _schedule(self) -> LaneSchedule:
        lanes = [cast(BlockStream, stream).lanes for stream in self.streams]
        return LaneSchedule(quotas(list(self._weights.values()) or [1]), lanes)

    @cached_property
    def _cycles(self) -> dict[int, tuple[int, list[int], list[int]]]:
        """By stream: its latest cycle, each lane's samples before that, and the sample at which each lane starts."""
        return {}

    def _runs_of(self, samples: Integers) -> Iterator[Run]:
        streams, lanes, in_lane, in_stream = self._schedule.turns(samples)
        width = self._seq_len
        for (index, cycle, lane), places in _grouped(streams, in_stream // np.take(self._rows, streams), lanes):
            if self._cycles.get(index, [None])[0] != cycle:
                before, after = (self._schedule.taken_of(index, n * self._rows[index]) for n in (cycle, cycle + 1))
                self._cycles[index] = cycle, before.tolist(), [0, *np.cumsum(after - before).tolist()]
            _, given, bounds = self._cycles[index]
            stream, starts = (
                cast(BlockStream, self.streams[index]),
                (in_lane[places] - given[lane] + bounds[lane]) * width,
            )
            start, stops = int(starts.min()), (int(starts.max()) + width, bounds[lane + 1] * width)
            cut = Cut(cycle, start, *(min(stop + self._overlap, stream.size) for stop in stops))
            yield Run(places, index, stream, lane, [cut], starts - start, width)


class PackedLanes(Lanes):
    tokens: Tokens

    @abstractmethod
    def _width(self, step: range) -> int: ...

    def _batch(self, plan: Plan, own: slice, step: range, rows: int) -> dict[str, Any]:
        width, pad_id, lengths = self._width(step), self.tokens.pad_id, plan.lengths[own]
        batch, firsts = np.empty((3, rows, width), np.int64), plan.firsts[own.start : own.stop + 1]
        _fill_each(self.tokens.column.read(plan.pieces[firsts[0] : firsts[-1]]), plan.pieces, firsts, pad_id, batch)
        if sum(lengths) < rows * width:
            for row, length in enumerate(lengths + [0] * (rows - len(lengths))):
                batch[0, row, length:], batch[1, row, length:] = pad_id, IGNORED
                batch[2, row, length:] = np.arange(width - length)  # Padding counts as a document of its own.
        return {"inputs": batch[0], "targets": batch[1], "position_ids": batch[2]}


class LaneWindows(EpochLanes, PackedLanes, Windows):
    def _width(self, step: range) -> int:
        return self._seq_len


class LaneRecords(EpochLanes, Records):
    _overlap = 0

    def _batch(self, plan: Plan, own: slice, step: range, rows: int) -> dict[str, Any] | None:
        return self.record(plan.pieces.item(own.start, 0)) if own.stop > own.start else None


class LaneMixture(PackedLanes, MixtureWindows):
    """Later phases may be edited, so a lane is an equal stretch of tokens, and goes on into that of the next cycle."""

    def __init__(self, snapshot: Snapshot, order: Order) -> None:
        super().__init__(snapshot, order)
        assert isinstance(snapshot, MixtureSnapshot)
        self._phase, self._names = 0, [sorted(shares) for shares in snapshot.shares]
        self._lane_schedules = [
            LaneSchedule([shares[name] for name in names], [self._stream_of(name).lanes for name in names], first)
            for shares, names, first in zip(snapshot.shares, self._names, self._first_rows, strict=True)
        ]
        self._given: dict[tuple[int, str], Integers] = {}

    def _stream_of(self, name: str) -> BlockStream:
        return cast(BlockStream, self.stream_of[name])

    def _given_before(self, number: int, name: str) -> Integers:
        """The tokens that each of a partition's lanes has given before a phase."""
        if (number, name) not in self._given:
            given = np.zeros(self._stream_of(name).lanes, np.int64)
            for phase, first, names, schedule in zip(
                self._phases[:number], self._first_rows, self._names, self._lane_schedules, strict=False
            ):
                if name in names:
                    whole, rest = divmod(phase.tokens, phase.seq_len)
                    rows, with_last = (schedule.taken(names.index(name), first + whole + more) for more in (0, 1))
                    given += rows * phase.seq_len + (with_last - rows) * rest
            self._given[number, name] = given
        return self._given[number, name]

    def _width(self, step: range) -> int:
        phases = zip(self._phases, self._first_rows, strict=True)
        return max(phase.seq_len for phase, first in phases if first < step.stop and step.start < first + phase.rows)

    def _runs_of(self, samples: Integers) -> Iterator[Run]:
        numbers = np.searchsorted(self._first_rows, samples, "right") - 1
        if len(numbers) and numbers.min() != self._phase:  # Or the cache would keep the blocks of finished partitions.
            self._phase = int(numbers.min())
            for name in self.stream_of.keys() - self._names[self._phase]:
                self.stream_of[name].close()
        for (number,), inside in _grouped(numbers):
            phase, names = self._phases[number], self._names[number]
            streams, lanes, in_lane, _ = self._lane_schedules[number].turns(samples[inside])
            lengths = np.minimum(
                phase.tokens - (samples[inside] - self._first_rows[number]) * phase.seq_len, phase.seq_len
            )
            for (index, lane, length), places in _grouped(streams, lanes, lengths):
                stream = self._stream_of(name := names[index])
                starts = self._given_before(number, name)[lane] + in_lane[places] * phase.seq_len
                start, stop = int(starts.min()), int(starts.max()) + length + 1
                low, high = lane * stream.size // stream.lanes, (lane + 1) * stream.size // stream.lanes
                size = high - low
                cuts = [
                    Cut(cycle, low + max(start - cycle * size, 0), min(low + stop - cycle * size, high), high)
                    for cycle in range(start // size, (stop - 1) // size + 1)
                ]
                yield Run(inside[places], self._ids[name], stream, lane, cuts, starts - start, length)


def _grouped(*keys: Integers) -> Iterator[tuple[list[int], Integers]]:
    """Each combination of the keys that occurs, in order, and its places."""
    order = np.lexsort(keys[::-1])
    table = np.column_stack(keys)[order]
    starts = np.flatnonzero(np.diff(table, axis=0, prepend=-1).any(axis=1))
    return zip(table[starts].tolist(), (order[a:b] for a, b in pairwise([*starts.tolist(), len(order)])), strict=True)


@njit(cache=True)
def _by_row(pieces: Pieces, starts: Integers, sizes: Integers) -> tuple[Pieces, Integers]:
    """The pieces of each row, given where it lies in `pieces` end to end, and the number of each row's first."""
    places = np.zeros(len(pieces) + 1, np.int64)
    for piece in range(len(pieces)):
        places[piece + 1] = places[piece] + pieces[piece, 2] - pieces[piece, 1]
    # Rows overlap by a token at most.
    own, firsts, found = np.empty((len(pieces) + 2 * len(starts), 3), np.int64), np.zeros(len(starts) + 1, np.int64), 0
    for row in range(len(starts)):
        at, stop = starts[row], starts[row] + sizes[row]
        piece = last_at_most(places, at)
        while at < stop:
            end, shift = min(stop, places[piece + 1]), pieces[piece, 1] - places[piece]
            own[found, 0], own[found, 1], own[found, 2] = pieces[piece, 0], at + shift, end + shift
            at, piece, found = end, piece + 1, found + 1
        firsts[row + 1] = found
    return own[:found], firsts


@njit(cache=True, nogil=True)
def _fill_each(tokens: NDArray[np.int32], pieces: Pieces, firsts: Integers, pad_id: int, batch: Integers) -> None:
    """Rows that do not follow one another, each with pieces of its own."""
    place, at = np.empty(1, np.int64), 0
    for row in range(len(firsts) - 1):
        place[0] = row
        own = pieces[firsts[row] : firsts[row + 1]]
        size = size_of(own)
        fill_rows(tokens[at : at + size], own, place, pad_id, batch)
        at += size
