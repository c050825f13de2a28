"""What a file's ending says it is."""

from typing import NamedTuple

_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "xz"}
_COMPRESSED_TARS = {"tgz": "gzip", "tzst": "zstd", "tbz2": "bz2", "txz": "xz"}
_KINDS = {
    **dict.fromkeys(["jsonl", "ndjson", "jsonlines"], "jsonl"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["arrow", "arrows", "feather"], "arrow"),
    **dict.fromkeys(["txt", "text"], "text"),
    **{kind: kind for kind in ("json", "csv", "tsv", "tar", "zip")},
}
KNOWN_ENDINGS = ".jsonl, .json, .parquet, .arrow, .csv, .tsv, .txt, .tar or .zip, perhaps with .gz, .zst, .bz2 or .xz"


class Format(NamedTuple):
    kind: str | None
    compression: str | None

    @property
    def is_archive(self) -> bool:
        return self.kind in ("tar", "zip")

    @property
    def may_be_empty(self) -> bool:
        """Whether 0 bytes are a whole file. The other formats write a header even for no data."""
        return not self.compression and self.kind not in ("parquet", "arrow", "tar", "zip")

    @property
    def holds_records(self) -> bool:
        return self.kind not in (None, "text", "tar", "zip")


def format_of(path: str, kind: str | None = None) -> Format:
    """`kind` is the source's `format`. The ending still tells a compressed file, and an archive."""
    stem, dot, ending = path.lower().rpartition(".")
    if ending in _COMPRESSED_TARS:
        return Format("tar", _COMPRESSED_TARS[ending])
    if compression := _COMPRESSIONS.get(ending):
        stem, dot, ending = stem.rpartition(".")
    found = Format(_KINDS.get(ending) if dot else None, compression)
    return Format(kind, compression) if kind and not found.is_archive else found
