"""Which source files are read together, and which are read in ranges.

A large file is read alone. Small ones are split by the bits of their paths' hashes until each group fits a chunk,
so adding, editing or removing a file disturbs only the group it falls in.
"""

from collections.abc import Iterator, Sequence

from xxhash import xxh3_128_intdigest

from data_assets.sources.formats import Decoding, format_of
from data_assets.store.manifests import SourceFile

ALONE_BYTES = 1 << 20
GROUP_BYTES = 32 << 20
GROUP_FILES = 20_000
RANGE_BYTES = 32 << 20
_USUAL_COMPRESSION = 4


def expected_bytes(file: SourceFile) -> int:
    kind, compression = format_of(file.path)
    return file.size * (_USUAL_COMPRESSION if compression or kind in ("parquet", "zip") else 1)


def range_bytes(file: SourceFile, decoding: Decoding) -> int | None:
    """The size of the file's ranges, or None if it is read whole."""
    size = RANGE_BYTES * (4 if decoding.partition_by_field else 1)  # Each partition gets a chunk of each range.
    kind, compression = format_of(file.path, decoding.format)
    if expected_bytes(file) <= size or kind in ("tar", "zip"):
        return None
    if decoding.files or kind == "text":
        return size if decoding.per_line else None
    return (
        size if kind in ("jsonl", "json", "csv", "tsv") or (kind in ("parquet", "arrow") and not compression) else None
    )


def group_files(files: Sequence[SourceFile]) -> list[list[SourceFile]]:
    sized = [(expected_bytes(file), file) for file in files]
    alone = [[file] for size, file in sized if size >= ALONE_BYTES]
    small = [(xxh3_128_intdigest(file.path.encode()), size, file) for size, file in sized if size < ALONE_BYTES]
    return sorted([*alone, *_split(small, bit=0)], key=lambda group: group[0].path)


def _split(hashed: list[tuple[int, int, SourceFile]], bit: int) -> Iterator[list[SourceFile]]:
    if len(hashed) > GROUP_FILES or sum(size for _, size, _ in hashed) > GROUP_BYTES:
        for side in (0, 1):
            yield from _split([entry for entry in hashed if entry[0] >> bit & 1 == side], bit + 1)
    elif hashed:
        yield [file for _, _, file in hashed]
