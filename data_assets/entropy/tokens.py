"""Byte tokens. A document is BOS, its UTF-8 bytes, EOS.

A column of documents is its `text` bytes and `offsets`: document `i` is `text[offsets[i]:offsets[i + 1]]`.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

PAD, BOS, EOS = 0, 1, 2
BYTE_OFFSET = 4
VOCAB_SIZE = 260

Text = NDArray[np.uint8]
Offsets = NDArray[np.integer[Any]]
Column = tuple[Text, Offsets]


def token_offsets(offsets: Offsets) -> NDArray[np.int64]:
    """Where each document's tokens lie, from 0."""
    return offsets.astype(np.int64) - int(offsets[0]) + 2 * np.arange(len(offsets))


def byte_tokens(text: Text, offsets: Offsets) -> NDArray[np.int16]:
    """The documents' tokens, end to end."""
    bounds = token_offsets(offsets)
    is_byte = np.ones(bounds[-1], np.bool_)
    is_byte[bounds[:-1]] = is_byte[bounds[1:] - 1] = False
    tokens = np.empty(bounds[-1], np.int16)
    tokens[is_byte] = np.add(text[offsets[0] : offsets[-1]], BYTE_OFFSET, dtype=np.int16)
    tokens[bounds[:-1]], tokens[bounds[1:] - 1] = BOS, EOS
    return tokens


def column_of(documents: list[bytes]) -> Column:
    return np.frombuffer(b"".join(documents), np.uint8), np.cumsum([0, *map(len, documents)])


def join_columns(columns: Collection[Column]) -> Column:
    text = np.concatenate([text[offsets[0] : offsets[-1]] for text, offsets in columns])
    return text, np.cumsum(np.concatenate([[0], *(np.diff(offsets) for _, offsets in columns)]))
