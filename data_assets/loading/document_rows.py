"""Rows for `document_batches`: one document each, with rows of like length side by side.

A fixed block of the mixed sequence is sorted by length and cut into groups, which are then shuffled. The batch size
plays no part in that, and any batch size that divides the group size gets batches from one group.
"""

from typing import Any

import numpy as np

from data_assets.loading.documents import open_tokens
from data_assets.loading.samples import IGNORED, Order, Samples
from data_assets.loading.shuffling import Integers, Pieces, permutation, shuffle_key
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
        self._columns = {"input_ids": (tokens.column, tokens.pad_id)}
        if snapshot.has("structure"):
            for name in ("ast_types", "ast_depths"):
                self._columns[name] = tokens.documents.column("structure", name), 0
        self._block, self._pieces = range(0), np.empty((0, 3), np.int64)

    def read(self, first: int, count: int, rows: int) -> dict[str, Any]:
        pieces = self._arranged(first, count, rows)
        lengths = pieces[:, 2] - pieces[:, 1]
        width = self._max_length if self._fixed else max(1, lengths.max())
        filled = np.arange(width) < lengths[:, None]
        batch = {"attention_mask": filled.astype(np.int64)}
        for name, (column, pad) in self._columns.items():
            batch[name] = np.full((rows, width), pad, np.int64)
            batch[name][filled] = column.read(pieces[:count])
        return batch | {"labels": np.where(filled, batch["input_ids"], IGNORED)}

    def partition_ids(self, first: int, count: int) -> Integers:
        ends = [self._tokens.documents.partitions[name].stop for name in self.partitions]
        return np.searchsorted(ends, self._arranged(first, count, count)[:, 0], side="right")

    def _arranged(self, first: int, count: int, rows: int) -> Pieces:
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


def _flipped(count: int, flips: Integers) -> Integers:
    """An order of `count` rows in which halves, quarters and so on may trade places, and each stays together."""
    rows = np.arange(count)
    # `count` as a sum of powers of two: a row moves only within its own term.
    within: Integers = (1 << np.frexp(rows ^ count)[1] - 1) - 1
    return rows ^ flips & within
