"""A chunk's documents as a shard of token ids, and the sample that is compared with `tokenizers`."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_assets.store import tables
from data_assets.tokenization.encoding import Encoder

_SLICE_BYTES = 2 << 20  # Encoded at a time: little enough to stay in the processor's cache.
_SAMPLE_BYTES = 24_000
_SAMPLE_DOCUMENTS = 64


def id_type(vocab_size: int) -> np.dtype[np.unsignedinteger]:
    return np.min_scalar_type(vocab_size - 1)


def text_slices(text: pa.Array) -> Iterator[list[str]]:
    offsets = tables.ragged(text)[1]
    starts = np.unique(np.searchsorted(offsets[:-1], np.arange(offsets[0], offsets[-1] + 1, _SLICE_BYTES)))
    for start, stop in pairwise([*starts, len(text)]):
        yield text[start:stop].to_pylist()


def encode_shard(
    documents: pa.RecordBatch, encoder: Encoder, vocab_size: int, max_length: int | None
) -> tuple[pa.RecordBatch, int]:
    """The shard, in ascending length, and how many of its documents were cut."""
    dtype = id_type(vocab_size)
    encoded = [
        (ids.astype(dtype, casting="same_value"), lengths)
        for ids, lengths in map(encoder.encode, text_slices(documents["text"]))
    ]
    ids, lengths = map(np.concatenate, zip(*encoded, strict=True))
    del encoded
    column = tables.list_column(ids, np.concatenate([[0], np.cumsum(lengths)]))
    truncated = 0
    if max_length and (truncated := int((lengths > max_length).sum())):
        column, lengths = pc.list_slice(column, 0, max_length), np.minimum(lengths, max_length)
    shard = documents.select(tables.KEY_COLUMNS).append_column("input_ids", column)
    shard = shard.append_column("length", pa.array(lengths, pa.int32()))
    return shard.take(np.argsort(lengths, kind="stable")), truncated


def sample_shard(
    shard: pa.RecordBatch, documents: pa.RecordBatch, encoder: Encoder, max_length: int | None
) -> pa.RecordBatch:
    """Stored ids beside those of `tokenizers`, for a few documents drawn across the shard.

    `tokenizers` is too slow for long documents, so of those only the start is compared, short of where the cut
    could change a token.
    """
    rows = []
    budget = _SAMPLE_BYTES
    positions = np.searchsorted(documents["row"].to_numpy(), shard["row"].to_numpy())
    for index in np.random.default_rng(len(shard)).permutation(len(shard))[:_SAMPLE_DOCUMENTS]:
        if budget <= 0:
            break
        whole = documents["text"][positions[index]].as_py()
        text = whole[: _SAMPLE_BYTES // 4]
        budget -= len(text.encode())
        encoding = encoder.reference.encode(text)
        compared = None if text == whole else _settled_tokens(encoding.word_ids)
        stored = shard["input_ids"][index].values.to_numpy()[:compared]
        own = [token for token, added in zip(encoding.ids, encoding.special_tokens_mask, strict=True) if not added]
        rows.append(
            {name: shard[name][index].as_py() for name in tables.KEY_COLUMNS}
            | {"stored_ids": stored, "reference_ids": encoding.ids[:compared][:max_length], "text": text}
            | {"decoded": encoder.reference.decode(own, skip_special_tokens=False)}
        )
    return pa.RecordBatch.from_pylist(rows, tables.TOKEN_SAMPLES)


def _settled_tokens(word_ids: list[int | None]) -> int:
    """How many tokens of a cut text are those of the whole text: all before its last two words."""
    last = max(filter(None, word_ids), default=0)
    return next((index for index, word in enumerate(word_ids) if word is not None and word >= last - 1), 0)
