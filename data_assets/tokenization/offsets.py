"""Where in its document each token begins."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.store import tables
from data_assets.tokenization.encoding import Encoder, text_slices
from data_assets.tokenization.pieces import encode_pieces


def token_starts(encoder: Encoder, text: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Byte offsets for a column of documents: those of document `i` are `starts[offsets[i]:offsets[i + 1]]`.

    There is one for each id of `Encoder.encode`, counted from the document's first byte. Special tokens added before
    the text begin at 0, and those added after it at its size. Offsets never fall, but may repeat.
    """
    starts, counts = map(np.concatenate, zip(*(_of_slice(encoder, texts) for texts in text_slices(text)), strict=True))
    return starts, np.cumulative_sum(counts, include_initial=True)


def _of_slice(encoder: Encoder, text: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    if (token_sizes := _token_sizes(encoder)) is None:
        return _ask_tokenizers(encoder, text.to_pylist())
    ids, counts = encoder.encode(text)
    bounds = np.cumulative_sum(counts, include_initial=True)
    passed = np.cumulative_sum(token_sizes[ids], dtype=np.int32, include_initial=True)
    starts = passed[:-1] - passed[bounds[:-1]].repeat(counts)
    # Where the tokens do not add up to the document, the tokenizer has changed or dropped some of it.
    altered = np.diff(passed[bounds]) != np.diff(tables.ragged(text)[1])
    if altered.any():
        starts[altered.repeat(counts)] = _ask_tokenizers(encoder, text.filter(altered).to_pylist())[0]
    return starts, counts


@lru_cache(maxsize=4)
def _token_sizes(encoder: Encoder) -> NDArray[np.int32] | None:
    """How many bytes of text each id stands for, if the tokenizer is byte-level."""
    tokenizer = encoder.reference
    if not tokenizer.decoder or json.loads(tokenizer.decoder.__getstate__())["type"] != "ByteLevel":
        return None
    vocabulary = tokenizer.get_vocab()
    sizes = np.zeros(max(vocabulary.values()) + 1, np.int32)
    sizes[list(vocabulary.values())] = list(map(len, vocabulary))  # Each byte is written as one character.
    for token_id, token in tokenizer.get_added_tokens_decoder().items():
        sizes[token_id] = 0 if token.special else len(token.content.encode())
    return sizes


def _ask_tokenizers(encoder: Encoder, texts: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    rows: list[list[NDArray[Any]]] = [[np.zeros(len(encoder.opening), np.int32)] for _ in texts]
    sizes = [0] * len(texts)
    for number, piece, encoding in encode_pieces(encoder.reference, texts, with_offsets=True):
        starts = np.fromiter([start for start, _ in encoding.offsets], np.int32)  # In characters.
        data = np.frombuffer(piece.encode() + b" ", np.uint8)
        if not piece.isascii():
            starts = np.flatnonzero(data & 0xC0 != 0x80)[starts].astype(np.int32)
        rows[number].append(np.maximum.accumulate(starts) + sizes[number])
        sizes[number] += len(data) - 1
    for row, size in zip(rows, sizes, strict=True):
        row.append(np.full(len(encoder.closing), size, np.int32))
    counts = np.array([sum(map(len, row)) for row in rows], np.int64)
    return np.concatenate([np.zeros(0, np.int32), *(part for row in rows for part in row)]), counts
