"""The rows of many files, gathered into Arrow batches of valid text, so that a tiny file costs no Arrow call."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.sources.readers.files import FileRows
from data_assets.sources.readers.rows import BYTES

TEXT = pa.large_string()
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 16_384
_STARCODER_HEADER = re.compile(
    r"(?=<(?:reponame|filename|gh_stars)>)"
    r"(?:<reponame>(?P<reponame>.*?))?(?:<filename>(?P<filename>.*?))?(?:<gh_stars>(?P<gh_stars>.*?))?\n"
)


def batches(found: Iterable[FileRows]) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Each with the readers' own count of its rows. A reject has no `text`, and its reason as `meta`."""
    held: list[FileRows] = []
    size = count = 0
    for each in found:
        held.append(each)
        size, count = size + each.rows.size, count + each.rows.read
        if size >= _BATCH_BYTES or count >= _BATCH_ROWS:
            yield _batch(held), count
            held, size, count = [], 0, 0
    if held:
        yield _batch(held), count


def _batch(held: list[FileRows]) -> pa.RecordBatch:
    paths, splits, rows = zip(*held, strict=True)
    counts = [len(each.numbers) for each in rows]
    owners = pa.array(np.repeat(np.arange(len(held)), counts))
    text, meta = _valid(_column([each.texts for each in rows]), _column([each.metas for each in rows]))
    return pa.record_batch(
        {
            "split": pa.array(splits, pa.string()).take(owners),
            "text": text,
            "meta": meta,
            "source_file": pa.array(paths, pa.string()).take(owners),
            "source_row": np.concatenate([_numbers(each.numbers) for each in rows]),
        }
    )


def _numbers(numbers: Sequence[int]) -> NDArray[np.int64]:
    return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else np.array(numbers, np.int64)


def _column(pieces: list[Any]) -> pa.Array:
    arrays: list[pa.Array] = []
    for are_lists, group in groupby(pieces, key=lambda piece: isinstance(piece, list)):
        run = list(group)
        arrays += [pa.array(list(chain.from_iterable(run)), BYTES)] if are_lists else run
        for piece in run if are_lists else ():
            piece.clear()  # The readers still hold these lists, and one document may be 256 MB.
    # A copy also frees a slice from its parent, whose offsets may be too large for a chunk.
    return arrays[0] if len(arrays) == 1 and not arrays[0].offset else pa.concat_arrays(arrays)


def _valid(text: pa.Array, meta: pa.Array) -> tuple[pa.Array, pa.Array]:
    try:
        return text.cast(TEXT), meta.cast(TEXT)
    except pa.ArrowInvalid:
        pairs = [_valid_row(*pair) for pair in zip(text.to_pylist(), meta.to_pylist(), strict=True)]
        return pa.array([text for text, _ in pairs], TEXT), pa.array([meta for _, meta in pairs], TEXT)


def _valid_row(text: bytes | None, meta: bytes) -> tuple[str | None, str]:
    try:
        return None if text is None else text.decode(), meta.decode()
    except UnicodeDecodeError:
        return None, "invalid UTF-8"


def with_starcoder_header_in_meta(batch: pa.RecordBatch) -> pa.RecordBatch:
    """StarCoderData starts some files with a line such as `<reponame>R<filename>P<gh_stars>B`."""
    marked = pc.starts_with(batch["text"], "<").fill_null(False)
    texts, metas = (batch[name].filter(marked).to_pylist() for name in ("text", "meta"))
    for index, text in enumerate(texts):
        if header := _STARCODER_HEADER.match(text):
            fields = {name: value for name, value in header.groupdict().items() if value is not None}
            texts[index] = text[header.end() :]
            metas[index] = msgspec.json.encode(msgspec.json.decode(metas[index]) | fields)
    for name, values in (("text", texts), ("meta", metas)):
        column = pc.replace_with_mask(batch[name], marked, pa.array(values, TEXT))
        batch = batch.set_column(batch.schema.get_field_index(name), name, column)
    return batch
