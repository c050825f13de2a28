"""Reading the files of one unit of work: the rows that each one's subset has, and proof that it did not change."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from data_assets.errors import TransientError, UserError
from data_assets.sources.readers.files import FileReader, FileRows
from data_assets.sources.readers.rows import Rows
from data_assets.sources.readers.streams import BUFFER_BYTES
from data_assets.store.fingerprints import stamp
from data_assets.store.hashing import hash_bytes, hash_file
from data_assets.store.origins import SourceFile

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
            found = reader.read(file, stream)
            for each in _subset(found, file, seed) if file.rate < 1 or file.skip or file.take else found:
                yield each
                progress((done + (file.size if stream.closed else stream.tell())) / total)
        done += file.size


@contextmanager
def opened(file: SourceFile, place: str) -> Iterator[IO[bytes]]:
    """Raises `TransientError` unless what was read is what `raw` recorded."""
    try:
        stream = open(place, "rb", buffering=BUFFER_BYTES)  # noqa: SIM115
    except FileNotFoundError:
        raise _changed(file) from None
    with stream:
        if file.size < _READ_WHOLE_BYTES:
            data = stream.read(file.size + 1)
            if hash_bytes(data) != file.hash:
                raise _changed(file)
            yield io.BytesIO(data)
            return
        before = stamp(os.fstat(stream.fileno()))
        if before[0] != file.size:
            raise _changed(file)

        def require_unchanged() -> None:
            if not os.path.exists(place) or hash_file(place) != file.hash or stamp(os.stat(place)) != before:
                raise _changed(file) from None

        try:
            yield stream
        except UserError:  # A file that is being rewritten looks truncated.
            require_unchanged()
            raise
        require_unchanged()


def _changed(file: SourceFile) -> UserError:
    if file.downloaded:
        return UserError(f"the store's copy of {file.path} is damaged. Run `data-assets verify`, and build again.")
    return TransientError(f"{file.path} changed while it was being read. Build again once it is complete.")


def _subset(found: Iterator[FileRows], file: SourceFile, seed: int) -> Iterator[FileRows]:
    skip, take = file.skip, file.take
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
