"""Packed rows under the block shuffle, such that each machine needs only its own share of the blocks.

A stream is cut into equal stretches, its lanes, and its rows come from each in turn. A step's rows are sorted by lane
before they are dealt to the ranks, so neighbouring ranks keep to the same few lanes. Which rows a step has does not
depend on the ranks, so one number is still the whole job's position.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from data_assets.loading.blocks import BlockStream
from data_assets.loading.documents import Tokens
from data_assets.loading.mixture_windows import MixtureWindows
from data_assets.loading.samples import IGNORED, Samples
from data_assets.loading.shuffling import Integers, Pieces
from data_assets.loading.windows import Windows, fill_rows


class Row(NamedTuple):
    place: int  # Among the samples that were asked for.
    partition: int
    stream: BlockStream
    lane: int
    length: int
    cuts: Sequence[tuple[int, int, int]]  # Each a cycle, a start and a stop. They end with the last target.
    lane_end: int


class Lanes(Samples):
    in_lanes = True
    tokens: Tokens

    @abstractmethod
    def _rows_from(self, first: int, count: int) -> Iterator[Row]: ...

    @abstractmethod
    def _width(self, first: int, count: int) -> int: ...

    def read(self, first: int, count: int, rows: int) -> dict[str, Any]:
        return self.share(first, count, rows, 0, 1)[0]

    def share(self, first: int, count: int, rows: int, rank: int, world_size: int) -> tuple[dict[str, Any], Integers]:
        """One rank's batch of a step's samples, and its rows' partitions."""
        own, tokens, width = sorted(self._rows_from(first, count)), self.tokens, self._width(first, count)
        if world_size > 1:
            tokens.documents.is_divided = True
            own.sort(key=lambda row: (row.lane + 0.5) / row.stream.lanes)
            own = own[-(-rank * count // world_size) : -(-(rank + 1) * count // world_size)]
        batch, places = np.empty((3, rows, width), np.int64), np.arange(rows)
        if len(own) < rows or any(row.length < width for row in own):
            batch[0], batch[1], batch[2] = tokens.pad_id, IGNORED, np.arange(width)
        for place, (row, pieces) in enumerate(zip(own, _pieces_of(own), strict=True)):
            if row.length == width:
                fill_rows(tokens.column.read(pieces), pieces, places[place : place + 1], tokens.pad_id, batch)
            else:
                short = np.empty((3, 1, row.length), np.int64)
                fill_rows(tokens.column.read(pieces), pieces, places[:1], tokens.pad_id, short)
                batch[:, place, : row.length] = short[:, 0]
                batch[2, place, row.length :] -= row.length  # Padding counts from 0, as a document of its own.
        ids = np.array([row.partition for row in own], np.int64)
        return {"inputs": batch[0], "targets": batch[1], "position_ids": batch[2]}, ids


def _pieces_of(rows: Sequence[Row]) -> Iterator[Pieces]:
    """Each row is cut just before it is read, since a cut lets go of its lane's earlier blocks.

    But lanes that are new are all opened first, so that their requests overlap.
    """
    new = {(row.stream, row.lane): row for row in reversed(rows) if not row.stream.is_open(row.lane)}
    for row in new.values():
        row.stream.approach(*row.cuts[0][:2])
    opened = {row.place: _cut(row) for row in new.values()}
    return (opened[row.place] if row.place in opened else _cut(row) for row in rows)


def _cut(row: Row) -> Pieces:
    pieces = [row.stream.cut(*cut, row.lane, row.lane_end) for cut in row.cuts]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


class LaneWindows(Lanes, Windows):
    """A lane is a stretch of a cycle's rows, so the rows are those of the stream read from end to end."""

    def _width(self, first: int, count: int) -> int:
        return self._seq_len

    def _rows_from(self, first: int, count: int) -> Iterator[Row]:
        width = self._seq_len
        for index, cycle, first_turn, places in self.spans(first, count, self._rows):
            stream = cast(BlockStream, self.streams[index])
            each, longer = divmod(self._rows[index], stream.lanes)  # The first lanes have a row more.
            for turn, place in enumerate(places.tolist(), first_turn):
                row, lane = divmod(turn, stream.lanes)
                base = lane * each + min(lane, longer)
                start, end = (base + row) * width, min((base + each + (lane < longer)) * width + 1, stream.size)
                yield Row(place, index, stream, lane, width, ((cycle, start, start + width + 1),), end)


class LaneMixture(Lanes, MixtureWindows):
    """Phases may differ in `seq_len`, so a lane is a stretch of tokens, and goes on into that of the next cycle."""

    _phase = 0

    @cached_property
    def _lane_starts(self) -> list[dict[str, tuple[int, list[int]]]]:
        """For each phase and partition: the rows before it, and the tokens that each lane has given by then."""
        starts = [{name: (0, [0] * cast(BlockStream, stream).lanes) for name, stream in self.stream_of.items()}]
        for phase, schedule in zip(self._phases, self._schedules, strict=True):
            whole, rest = divmod(phase.tokens, phase.seq_len)
            starts.append(ends := starts[-1].copy())
            for name, rows in schedule.taken(whole).items():
                ends[name] = _advanced(*ends[name], rows, phase.seq_len)
            ((last, _, _),) = schedule.runs(whole, [0])
            ends[last] = _advanced(*ends[last], bool(rest), rest)
        return starts

    def _width(self, first: int, count: int) -> int:
        phases = zip(self._phases, self._first_rows, strict=True)
        own = (phase.seq_len for phase, base in phases if base < first + count and first < base + phase.rows)
        return max(own, default=self._phases[-1].seq_len)

    def _rows_from(self, first: int, count: int) -> Iterator[Row]:
        for number, name, first_turn, length, places in self._turns(first, count):
            if number != self._phase:  # Or the cache would keep the blocks of partitions that are done with.
                self._phase = number
                for other in self.stream_of.keys() - self._schedules[number].taken(0):
                    self.stream_of[other].close()
            stream, (before, given) = cast(BlockStream, self.stream_of[name]), self._lane_starts[number][name]
            for turn, place in enumerate(places, first_turn):
                lane = (before + turn) % stream.lanes
                low, high = lane * stream.size // stream.lanes, (lane + 1) * stream.size // stream.lanes
                start, size = given[lane] + turn // stream.lanes * self._phases[number].seq_len, high - low
                cuts = [
                    (cycle, low + max(start - cycle * size, 0), min(low + start + length + 1 - cycle * size, high))
                    for cycle in range(start // size, (start + length) // size + 1)
                ]
                yield Row(place, self._ids[name], stream, lane, length, cuts, high)


def _advanced(before: int, given: list[int], rows: int, length: int) -> tuple[int, list[int]]:
    lanes = len(given)
    return before + rows, [
        n + length * len(range((lane - before) % lanes, rows, lanes)) for lane, n in enumerate(given)
    ]
