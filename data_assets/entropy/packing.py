"""Laying a column's documents end to end as a transformer's input.

Beside each token goes its position in its segment. That alone says what it may attend to, so documents need no padding
between them and never see each other.
"""

import numpy as np
from numpy.typing import NDArray

from data_assets.entropy.sizes import SEGMENT
from data_assets.entropy.tokens import BOS, BYTE_OFFSET, EOS, Offsets, Text, token_offsets

_NEWLINE = ord("\n") + BYTE_OFFSET

Packed = NDArray[np.int32]  # Two rows: tokens and positions.


class TokenStream:
    """The tokens are made a range at a time, so that a mapped file is read as it is scored."""

    def __init__(self, text: Text, offsets: Offsets, reset_at_newline: bool = False) -> None:
        self._text = text[offsets[0] : offsets[-1]]
        self._bounds = token_offsets(offsets)
        self._reset_at_newline = reset_at_newline

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def segment_start(self, index: int) -> int:
        """The last place, up to `index`, where a batch may end."""
        if index >= len(self):
            return len(self)
        return index - (index - int(self._bounds[self._row(index)])) % SEGMENT

    def pack(self, start: int, stop: int, width: int | None = None) -> Packed:
        """The range, with no context before it, padded to `width` with tokens that stand alone."""
        first, last = self._row(start), self._row(stop - 1)
        bounds = self._bounds[first : last + 2] - start
        rows = np.repeat(np.arange(last + 1 - first), np.diff(bounds.clip(0, stop - start)))
        places = np.arange(stop - start)
        packed = np.zeros((2, width or stop - start), np.int32)
        tokens, positions = packed[:, : stop - start]
        if len(self._text):
            tokens[:] = self._text.take(places - 2 * rows + (start - 2 * first - 1), mode="clip")
        tokens += BYTE_OFFSET
        tokens[bounds[:-1][bounds[:-1] >= 0]] = BOS
        tokens[bounds[1:][bounds[1:] <= len(tokens)] - 1] = EOS
        positions[:] = np.minimum((places - bounds[rows]) % SEGMENT, places)
        if self._reset_at_newline:
            positions[:] = np.minimum(positions, places - np.maximum.accumulate(places * (tokens == _NEWLINE)))
        return packed

    def _row(self, index: int) -> int:
        return int(np.searchsorted(self._bounds, index, side="right")) - 1
