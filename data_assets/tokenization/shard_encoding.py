"""A chunk's documents as a shard of token ids, and the sample that is compared with `tokenizers`."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.errors import UserError
from data_assets.store import tables
from data_assets.store.schema import KEY_COLUMNS
from data_assets.store.tables import take_batch
from data_assets.tokenization.encoding import Encoder
from data_assets.tokenization.report import TokenizerReport

_SAMPLE_SHARE = 0.0005  # `tokenizers` is a hundred times slower, so this costs a twentieth of the encoding.
_LEAST_SAMPLE_BYTES = 4000
_SAMPLE_DOCUMENTS = 64


def id_type(vocab_size: int) -> np.dtype[np.unsignedinteger]:
    return np.min_scalar_type(vocab_size - 1)


def truncate(values: NDArray[Any], lengths: NDArray[np.int64], max_length: int, closing: int) -> NDArray[Any]:
    """Rows cut as `tokenizers` cuts them: to `max_length`, of which the `closing` special tokens stay the last."""
    lost = np.maximum(lengths - max_length, 0)
    runs = np.column_stack([lengths - lost - closing, lost, np.full(len(lengths), closing)])
    kept: NDArray[Any] = values[np.tile([True, False, True], len(lengths)).repeat(runs.ravel())]
    return kept


def encode_shard(
    documents: pa.RecordBatch, encoder: Encoder, vocab_size: int, max_length: int | None
) -> tuple[pa.RecordBatch, int]:
    """The shard, in ascending length, and how many of its documents were cut."""
    if max_length and max_length <= (added := len(encoder.opening + encoder.closing)):
        raise UserError(f"max_length must be above {added}, the number of special tokens that the tokenizer adds")
    encoded, truncated = [], 0
    for ids, lengths in encoder.encode_column(documents["text"]):
        if max_length:
            truncated += int((lengths > max_length).sum())
            ids, lengths = truncate(ids, lengths, max_length, len(encoder.closing)), np.minimum(lengths, max_length)
        if (highest := ids.max(initial=0)) >= vocab_size:  # It would wrap round in the narrower type.
            raise ValueError(f"the encoder gave id {highest}, and the tokenizer has {vocab_size:,}")
        offsets = np.cumulative_sum(lengths, include_initial=True)
        encoded.append(tables.list_column(ids.astype(id_type(vocab_size)), offsets))
    column = pa.concat_arrays(encoded)  # Arrow reuses its memory from unit to unit, where NumPy asks for new pages.
    del encoded
    lengths = np.diff(tables.ragged(column)[1]).astype(np.int64)
    shard = documents.select(KEY_COLUMNS).append_column("input_ids", column)
    shard = shard.append_column("length", pa.array(lengths, pa.int32()))
    return take_batch(shard, np.argsort(lengths, kind="stable")), truncated


def count_special(shard: pa.RecordBatch, report: TokenizerReport) -> dict[str, int]:
    """How many documents have `ended` in the end-of-text id, and how many ids stand for `unknown` text."""
    ids, offsets = tables.ragged(shard["input_ids"])
    last = ids[offsets[1:][np.diff(offsets) > 0] - 1]
    eos, unk = report.eos_id, report.unk_id
    return {
        "ended": 0 if eos is None else int(np.count_nonzero(last == eos)),
        "unknown": 0 if unk in (None, eos, report.bos_id) else int(np.count_nonzero(ids == unk)),
    }


def sample_shard(
    shard: pa.RecordBatch, documents: pa.RecordBatch, encoder: Encoder, max_length: int | None
) -> list[dict[str, Any]]:
    """Stored ids beside those of `tokenizers`, for a few documents drawn across the shard.

    `tokenizers` is too slow for long documents, so of those only the start is compared, short of where the cut
    could change a token.
    """
    rows = []
    budget = sample_bytes = max(int(documents["text"].nbytes * _SAMPLE_SHARE), _LEAST_SAMPLE_BYTES)
    positions = np.searchsorted(documents["row"].to_numpy(), shard["row"].to_numpy())
    for index in np.random.default_rng(len(shard)).permutation(len(shard))[:_SAMPLE_DOCUMENTS]:
        if budget <= 0:
            break
        whole = documents["text"][positions[index]].as_buffer()
        text = whole[:sample_bytes].to_pybytes().decode(errors="ignore")[: sample_bytes // 4]
        budget -= (size := len(text.encode()))
        encoding = encoder.reference.encode(text)
        compared = None if size == len(whole) else encoder.stable_tokens(text, encoding.word_ids)
        expected = encoding.ids
        if max_length and len(expected) > max_length:
            expected = expected[: max_length - len(encoder.closing)] + encoder.closing
        stored = shard["input_ids"][index].values.to_numpy()[:compared]
        own = [token for token, added in zip(encoding.ids, encoding.special_tokens_mask, strict=True) if not added]
        rows.append(
            {name: shard[name][index].as_py() for name in KEY_COLUMNS}
            | {"stored_ids": stored, "reference_ids": expected[:compared], "text": text}
            | {"decoded": encoder.reference.decode(own, skip_special_tokens=False)}
        )
    return rows
