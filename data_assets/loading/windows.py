"""Packed rows for `token_batches` and `byte_batches`: a stream of tokens cut every `seq_len`."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from data_assets.loading.documents import open_tokens
from data_assets.loading.samples import IGNORED, Order, Samples
from data_assets.loading.shuffle import Integers, Pieces
from data_assets.loading.snapshot import Snapshot

_STRETCH = 64  # Positions are written so many at a time: a loop whose length keeps changing is mispredicted.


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
    """Lay consecutive tokens into the rows at `places`."""
    width = batch.shape[2]
    piece, at, piece_end = 0, 0, pieces[0, 2] - pieces[0, 1]
    for row in places:
        inputs, targets, positions = batch[0, row], batch[1, row], batch[2, row]
        own, following = tokens[at : at + width], tokens[at + 1 : at + width + 1]
        for index in range(len(own)):
            inputs[index] = own[index]
        for index in range(len(following)):
            targets[index] = following[index]
        column = 0
        while column < len(own):
            ends = piece_end - at <= width
            stop = piece_end - at if ends else width
            rounded = -((column - stop) // _STRETCH) * _STRETCH  # The next document overwrites the excess.
            for index in range(rounded if column + rounded <= width else stop - column):
                positions[np.uint64(column + index)] = index
            column = stop
            if ends:
                targets[stop - 1] = IGNORED
                piece += 1
                if piece < len(pieces):
                    piece_end += pieces[piece, 2] - pieces[piece, 1]
        for index in range(column, width):
            inputs[index], targets[index], positions[index] = pad_id, IGNORED, index - column
        at += width
