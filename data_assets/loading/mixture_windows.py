"""The packed rows of a mixture.

Each partition is one endless stream of tokens, which every phase reads on from where the one before stopped. Rows are
numbered through the phases. Only a phase's last row can be short, so that its budget is met to the token.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from data_assets.loading.documents import open_tokens
from data_assets.loading.phases import MixtureSnapshot, Phase
from data_assets.loading.samples import IGNORED, Order, Samples
from data_assets.loading.shuffle import Integers
from data_assets.loading.snapshot import Snapshot
from data_assets.loading.windows import fill_rows
from data_assets.mixtures.schedule import Schedule


class MixtureWindows(Samples):
    def __init__(self, snapshot: Snapshot, order: Order) -> None:
        assert isinstance(snapshot, MixtureSnapshot)
        every = replace(order, weights=dict.fromkeys(snapshot.available, 1.0))
        self.tokens, self._phases = open_tokens(snapshot, order.split, every.documents), snapshot.phases
        super().__init__(self.tokens.documents, self.tokens.by_file, every)
        self.stream_of = dict(zip(self.partitions, self.streams, strict=True))
        self.partitions = list(snapshot.available)
        self._ids = {name: index for index, name in enumerate(self.partitions)}
        self._schedules = list(map(Schedule, snapshot.shares))
        *self._first_rows, self.per_epoch = 0, *accumulate(phase.rows for phase in self._phases)
        self._starts = [dict.fromkeys(self.partitions, 0)]  # Where each phase finds each stream.
        for phase, schedule in zip(self._phases, self._schedules, strict=True):
            whole, rest = divmod(phase.tokens, phase.seq_len)
            self._starts.append(ends := self._starts[-1].copy())
            for name, rows in schedule.taken(whole).items():
                ends[name] += rows * phase.seq_len
            ((last, _, _),) = schedule.runs(whole, [0])
            ends[last] += rest

    def read(self, first: int, count: int, rows: int) -> dict[str, Any]:
        runs, tokens = list(self._runs(first, count)), self.tokens
        width = max((phase.seq_len for phase, *_ in runs), default=self._phases[-1].seq_len)
        batch = np.empty((3, rows, width), np.int64)
        if count < rows or any(length < width for *_, length, _ in runs):
            batch[0], batch[1], batch[2] = tokens.pad_id, IGNORED, np.arange(width)
        for _, name, start, length, places in runs:
            pieces = self.stream_of[name].cut_across(start, start + len(places) * length + 1)
            values = tokens.column.read(pieces)
            if length == width:
                fill_rows(values, pieces, np.array(places), tokens.pad_id, batch)
            else:
                short = np.empty((3, len(places), length), np.int64)
                fill_rows(values, pieces, np.arange(len(places)), tokens.pad_id, short)
                batch[:, places, :length] = short
                batch[2, places, length:] -= length  # Padding counts from 0, as a document of its own.
        return {"inputs": batch[0], "targets": batch[1], "position_ids": batch[2]}

    def partition_ids(self, first: int, count: int) -> Integers:
        ids = np.empty(count, np.int64)
        for _, name, _, _, places in self._runs(first, count):
            ids[places] = self._ids[name]
        return ids

    def _runs(self, first: int, count: int) -> Iterator[tuple[Phase, str, int, int, Sequence[int]]]:
        """Rows that follow one another in a stream: their phase, partition, first token, length and places."""
        for number, (phase, schedule, base) in enumerate(
            zip(self._phases, self._schedules, self._first_rows, strict=True)
        ):
            whole, rest = divmod(phase.tokens, phase.seq_len)
            for low, high, length in ((base, base + whole, phase.seq_len), (base + whole, base + phase.rows, rest)):
                low, high = max(low, first), min(high, first + count)
                for name, row, places in schedule.runs(low - base, range(low - first, high - first)):
                    yield phase, name, self._starts[number][name] + row * phase.seq_len, length, places
