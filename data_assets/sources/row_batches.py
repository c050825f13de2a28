"""Reading the files of one unit of work: the rows that each one's subset has, and proof that it did not change."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from data_assets.errors import TransientError, UserError
from data_assets.sources.readers.files import FileReader, FileRows
from data_assets.sources.readers.rows import BYTES, Rows
from data_assets.sources.readers.streams import BUFFER_BYTES
from data_assets.store.fingerprints import stamp
from data_assets.store.hashing import hash_bytes, hash_file
from data_assets.store.manifests import SourceFile

_READ_WHOLE_BYTES = 1 << 20


def sampled(path: str, numbers: Sequence[int], rate: float, seed: int) -> NDArray[np.bool_]:
    """Which of these rows the sample holds. A row's lot follows from the seed, its file and its number alone."""
    lots = np.array(numbers, np.uint64) * np.uint64(0x9E3779B97F4A7C15)  # SplitMix64
    lots += np.uint64(xxh3_64_intdigest(f"{seed}:{path}".encode()))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        lots = (lots ^ (lots >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray((lots ^ (lots >> np.uint64(31))) >> np.uint64(11) < rate * 2**53)


def read_files(
    reader: FileReader, files: Sequence[tuple[SourceFile, str]], seed: int, progress: Callable[[float], None]
) -> Iterator[FileRows]:
    """Each file comes with the place where it lies."""
    total, done = sum(file.size for file, _ in files) + 1, 0
    for file, place in files:
        with opened(file, place) as stream:
            for each in subset(reader.read(file, stream), file, seed):
                yield each
                progress((done + stream.tell()) / total)
        done += file.size


@contextmanager
def opened(file: SourceFile, place: str) -> Iterator[IO[bytes]]:
    """Raises `TransientError` unless what was read is what `raw` recorded."""
    try:
        stream = open(place, "rb", buffering=BUFFER_BYTES)  # noqa: SIM115
    except FileNotFoundError:
        raise changed(file) from None
    with stream:
        if file.size < _READ_WHOLE_BYTES:
            data = stream.read(file.size + 1)
            if hash_bytes(data) != file.hash:
                raise changed(file)
            yield io.BufferedReader(io.BytesIO(data), BUFFER_BYTES)
            return
        before = stamp(os.fstat(stream.fileno()))
        if before[0] != file.size:
            raise changed(file)

        def require_unchanged() -> None:
            if not os.path.exists(place) or hash_file(place) != file.hash or stamp(os.stat(place)) != before:
                raise changed(file) from None

        try:
            yield stream
        except UserError:  # A file that is being rewritten looks truncated.
            require_unchanged()
            raise
        require_unchanged()


def changed(file: SourceFile) -> UserError:
    if file.downloaded:
        return UserError(f"the store's copy of {file.path} is damaged. Run `data-assets verify`, and build again.")
    return TransientError(f"{file.path} changed while it was being read. Build again once it is complete.")


def subset(found: Iterator[FileRows], file: SourceFile, seed: int) -> Iterator[FileRows]:
    skip, take = file.skip, file.take
    if file.rate == 1 and not skip and not take:
        yield from found
        return
    for path, split, rows in found:
        candidates = np.flatnonzero(sampled(path, rows.numbers, file.rate, seed))
        kept = candidates[skip:][:take]
        skip = max(skip - len(candidates), 0)
        if len(kept):
            yield FileRows(path, split, _only(rows, kept.tolist()))
        if take is not None and not (take := take - len(kept)):
            return


def _only(rows: Rows, kept: list[int]) -> Rows:
    texts, metas = (
        [column[index] for index in kept] if isinstance(column, list) else column.take(kept)
        for column in (rows.texts, rows.metas)
    )
    read = rows.read - (len(rows.numbers) - len(kept))
    return Rows([rows.numbers[index] for index in kept], texts, metas, read, rows.size * len(kept) // len(rows.numbers))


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


def row_bytes(batch: pa.RecordBatch) -> NDArray[np.int64]:
    """Of each row's text and meta."""
    return np.asarray(pc.add(pc.binary_length(batch["text"]).fill_null(0), pc.binary_length(batch["meta"])))


def _batch(held: list[FileRows]) -> pa.RecordBatch:
    paths, splits, rows = zip(*held, strict=True)
    counts = [len(each.numbers) for each in rows]

    def repeated(values: Sequence[str]) -> pa.Array:
        if len(set(values)) == 1:
            return pa.repeat(values[0], sum(counts))
        return pa.array(values, pa.string()).take(np.repeat(np.arange(len(held)), counts))

    text, meta = _valid(_column([each.texts for each in rows]), _column([each.metas for each in rows]))
    return pa.record_batch(
        {
            "split": repeated(splits),
            "text": text,
            "meta": meta,
            "source_file": repeated(paths),
            "source_row": np.concatenate([_numbers(each.numbers) for each in rows]),
        }
    )


def _numbers(numbers: Sequence[int]) -> NDArray[np.int64]:
    return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else np.array(numbers, np.int64)


def _column(pieces: list[Any]) -> pa.Array:
    """As text if all of it is known to be UTF-8, and else as bytes."""
    arrays: list[pa.Array] = []
    for are_lists, group in groupby(pieces, key=lambda piece: isinstance(piece, list)):
        run = list(group)
        arrays += [_array(list(chain.from_iterable(run)))] if are_lists else run
        for piece in run if are_lists else ():
            piece.clear()  # The readers still hold these lists, and one document may be 256 MB.
    if any(array.type == BYTES for array in arrays):
        arrays = [array.view(BYTES) for array in arrays]
    # A copy also frees a slice from its parent, whose offsets may be too large for a chunk.
    return arrays[0] if len(arrays) == 1 and not arrays[0].offset else pa.concat_arrays(arrays)


def _array(values: list[Any]) -> pa.Array:
    """What has been a `str` need not be validated again."""
    return pa.array(values, TEXT if set(map(type, values)) == {str} else BYTES)


def _valid(text: pa.Array, meta: pa.Array) -> tuple[pa.Array, pa.Array]:
    try:
        return text.cast(TEXT), meta.cast(TEXT)
    except pa.ArrowInvalid:
        texts, metas = text.view(BYTES).to_pylist(), meta.view(BYTES).to_pylist()
        pairs = [_valid_row(*pair) for pair in zip(texts, metas, strict=True)]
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
