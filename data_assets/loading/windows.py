"""Packed rows for `token_batches` and `byte_batches`: a stream of tokens cut every `seq_len`."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from data_assets.loading.documents import open_tokens
from data_assets.loading.samples import IGNORED, Order, Samples
from data_assets.loading.shuffling import Integers, Pieces
from data_assets.loading.snapshot import Snapshot


class Windows(Samples):
    def __init__(self, snapshot: Snapshot, order: Order, *, seq_len: int) -> None:
        self.tokens, self._seq_len = open_tokens(snapshot, order.split, order.documents), seq_len
        super().__init__(self.tokens.documents, self.tokens.by_file, order)
        # A stream's last token needs no row of its own: it is only ever a target.
        self.per_epoch, *self._rows = (max(1, -((1 - s.size) // seq_len)) for s in [self.whole, *self.streams])

    def read(self, first: int, count: int, rows: int) -> dict[str, Any]:
        width, tokens = self._seq_len, self.tokens
        batch = np.empty((3, rows, width), np.int64)
        for stream, cycle, row, places in self.spans(first, count, self._rows):
            pieces = self.streams[stream].cut(cycle, row * width, (row + len(places)) * width + 1)
            fill_rows(tokens.column.read(pieces), pieces, places, tokens.pad_id, batch)
        if count < rows:
            batch[0, count:], batch[1, count:], batch[2, count:] = tokens.pad_id, IGNORED, np.arange(width)
        return {"inputs": batch[0], "targets": batch[1], "position_ids": batch[2]}


@njit(cache=True)
def fill_rows(tokens: NDArray[np.int32], pieces: Pieces, places: Integers, pad_id: int, batch: Integers) -> None:
    """Lay consecutive tokens into the rows at `places`, a stretch of one document at a time."""
    width = batch.shape[2]
    piece, at, piece_end = 0, 0, pieces[0, 2] - pieces[0, 1]
    for row in places:
        column = 0
        while column < width:
            inputs, targets, positions = batch[0, row][column:], batch[1, row][column:], batch[2, row][column:]
            if piece == len(pieces):
                for index in range(len(inputs)):
                    inputs[index], targets[index], positions[index] = pad_id, IGNORED, index
                break
            ends = piece_end - at <= len(inputs)
            count = piece_end - at if ends else len(inputs)
            own, following = tokens[at:], tokens[at + 1 :]
            for index in range(count):
                inputs[index] = own[index]
            for index in range(count - ends):
                targets[index] = following[index]
            for index in range(count):
                positions[index] = index
            at, column = at + count, column + count
            if ends:
                targets[count - 1] = IGNORED
                piece += 1
                if piece < len(pieces):
                    piece_end += pieces[piece, 2] - pieces[piece, 1]
