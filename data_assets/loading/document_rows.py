"""Rows for `document_batches`: one document each, with rows of like length side by side.

A fixed block of the mixed sequence is sorted by length and cut into groups, which are then shuffled. The batch size
plays no part in that, and any batch size that divides the group size gets batches from one group.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from data_assets.loading.documents import open_tokens
from data_assets.loading.samples import IGNORED, Order, Samples
from data_assets.loading.shuffle import Integers, Pieces, permutation, shuffle_key
from data_assets.loading.snapshot import Snapshot

_BLOCK_GROUPS = 256
_DRIFT_ROWS = 40  # How far the shuffle of groups may lead any partition from its share, where it has the choice.


class DocumentRows(Samples):
    packed = False

    def __init__(
        self, snapshot: Snapshot, order: Order, *, max_length: int, padding: str, truncation: bool, group_size: int
    ) -> None:
        self._tokens = tokens = open_tokens(snapshot, order.split, order.documents)
        self._max_length, self._fixed, self._group = max_length, padding == "max_length", group_size
        # A row that continues a document repeats the token before it, since a row's first token is never a target.
        rows = np.int32(1) if truncation else np.maximum(1, -((1 - tokens.lengths) // (max_length - 1)))
        super().__init__(tokens.documents, np.minimum(rows, tokens.lengths), order)
        self.per_epoch = self.whole.size
        names = ("ast_types", "ast_depths") if snapshot.has("structure") else ()
        self._structure = {name: tokens.documents.column("structure", name) for name in names}
        self._block, self._pieces = range(0), np.empty((0, 3), np.int64)

    def read(self, first: int, count: int, rows: int) -> dict[str, Any]:
        pieces = self._arranged(first, count, rows)
        width = self._max_length if self._fixed else _longest(pieces)
        ids = self._tokens.column.read(own := pieces[:count])
        mask, input_ids, labels = _with_mask_and_labels(ids, pieces, width, self._tokens.pad_id)
        more = {name: _padded(column.read(own), pieces, width, 0) for name, column in self._structure.items()}
        return {"attention_mask": mask, "input_ids": input_ids, **more, "labels": labels}

    def partition_ids(self, first: int, count: int) -> Integers:
        ends = [self._tokens.documents.partitions[name].stop for name in self.partitions]
        return np.searchsorted(ends, self._arranged(first, count, count)[:, 0], side="right")

    def _arranged(self, first: int, count: int, rows: int) -> Pieces:
        if count == rows and first in self._block and first + count <= self._block.stop:
            return self._pieces[first - self._block.start :][:count]
        pieces = np.zeros((rows, 3), np.int64)
        done = 0
        while done < count:
            if first + done not in self._block:
                self._arrange(first + done)
            taken = self._pieces[first + done - self._block.start :][: count - done]
            pieces[done : done + len(taken)] = taken
            done += len(taken)
        return pieces

    def _arrange(self, position: int) -> None:
        """Order the block that holds this position. Blocks and groups lie on one grid, and end with their epoch."""
        size = _BLOCK_GROUPS * self._group
        grid, epoch = position // size * size, position // self.per_epoch * self.per_epoch
        block = range(max(grid, epoch), min(grid + size, epoch + self.per_epoch))
        pieces, streams = self._rows_of(block)
        key = shuffle_key(self.key, "block", block.start)
        shuffled = permutation(len(block), key)
        longest_first = shuffled[np.argsort((pieces[:, 1] - pieces[:, 2])[shuffled], kind="stable")]

        # The odd groups at an epoch's ends share batches with other rows, so they get those most alike: the longest.
        odd = min(-block.start % self._group, len(block))
        head, tail, groups = np.split(longest_first, [odd, odd + (len(block) - odd) % self._group])
        groups = groups.reshape(-1, self._group)
        groups = groups[permutation(len(groups), key + 1)]
        if len(self.streams) > 1:
            groups = groups[self._in_balance(streams[head], streams[groups])]
        flips = permutation(2 * max(_BLOCK_GROUPS, self._group), key + 2)
        groups = np.take_along_axis(groups, _flipped(self._group, flips[: len(groups), None]), axis=1)
        head, tail = head[_flipped(len(head), flips[-1])][::-1], tail[_flipped(len(tail), flips[-2])]
        self._block, self._pieces = block, pieces[np.concatenate([head, groups.ravel(), tail])]

    def _rows_of(self, block: range) -> tuple[Pieces, Integers]:
        """Each sample's tokens and stream, before sorting."""
        pieces, streams = np.empty((len(block), 3), np.int64), np.empty(len(block), np.int64)
        for stream, cycle, row, places in self.spans(block.start, len(block), [s.size for s in self.streams]):
            documents, begins, ends = self.streams[stream].cut(cycle, row, row + len(places)).T
            counts = ends - begins
            pieces[places, 0] = np.repeat(documents, counts)
            pieces[places, 1] = np.arange(len(places)) - np.repeat(np.cumsum(counts) - ends, counts)
            streams[places] = stream
        pieces[:, 1] *= self._max_length - 1
        pieces[:, 2] = np.minimum(pieces[:, 1] + self._max_length, self._tokens.lengths[pieces[:, 0]])
        return pieces, streams

    def _in_balance(self, head: Integers, groups: Integers) -> list[int]:
        """An order of the groups that keeps to the weights, although length goes with partition."""

        def excess(streams: Integers) -> Any:
            return np.bincount(streams, minlength=len(self.streams)) - len(streams) * self.mix.shares

        drift, excesses = excess(head), np.array([excess(group) for group in groups])
        waiting, order = list(range(len(groups))), []
        while waiting:
            best = np.maximum(np.abs(drift + excesses[waiting]).max(axis=1), _DRIFT_ROWS).argmin()
            order.append(waiting.pop(best))
            drift += excesses[order[-1]]
        return order


@njit(cache=True)
def _longest(pieces: Pieces) -> int:
    longest = 1
    for row in range(len(pieces)):
        longest = max(longest, pieces[row, 2] - pieces[row, 1])
    return longest


@njit(cache=True)
def _padded(values: NDArray[np.int32], pieces: Pieces, width: int, pad: int) -> Integers:
    """A row for each piece, from their values end to end."""
    rows, at = np.empty((len(pieces), width), np.int64), 0
    for row in range(len(pieces)):
        own = values[at : at + pieces[row, 2] - pieces[row, 1]]
        into, rest = rows[row], rows[row][len(own) :]
        for index in range(len(own)):
            into[index] = own[index]
        for index in range(len(rest)):
            rest[index] = pad
        at += len(own)
    return rows


@njit(cache=True)
def _with_mask_and_labels(ids: NDArray[np.int32], pieces: Pieces, width: int, pad: int) -> tuple[Integers, ...]:
    mask = _padded(np.ones(len(ids), np.int32), pieces, width, 0)
    return mask, _padded(ids, pieces, width, pad), _padded(ids, pieces, width, IGNORED)


def _flipped(count: int, flips: Integers) -> Integers:
    """An order of `count` rows in which halves, quarters and so on may trade places, and each stays together."""
    rows = np.arange(count)
    # `count` as a sum of powers of two: a row moves only within its own term.
    within: Integers = (1 << np.frexp(rows ^ count)[1] - 1) - 1
    return rows ^ flips & within
