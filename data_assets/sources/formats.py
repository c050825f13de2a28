"""A file's format, and all else that decides which documents it gives. That is in the key of each unit that reads."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from data_assets.config.sources import Source
from data_assets.store.manifests import Part, SourceFile
from data_assets.store.objects import Objects

_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "xz"}
_COMPRESSED_TARS = {"tgz": "gzip", "tzst": "zstd", "tbz2": "bz2", "txz": "xz"}
_KINDS = {
    **dict.fromkeys(["jsonl", "ndjson", "jsonlines"], "jsonl"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["arrow", "arrows", "feather"], "arrow"),
    **dict.fromkeys(["txt", "text"], "text"),
    **{kind: kind for kind in ("json", "csv", "tsv", "warc", "wet", "tar", "zip")},
}
KNOWN_ENDINGS = (
    ".jsonl, .json, .parquet, .arrow, .csv, .tsv, .txt, .warc, .wet, .tar or .zip, perhaps with .gz, .zst, .bz2 or .xz"
)


class Format(NamedTuple):
    kind: str | None
    compression: str | None

    @property
    def is_archive(self) -> bool:
        return self.kind in ("tar", "zip")

    @property
    def may_be_empty(self) -> bool:
        """Whether 0 bytes are a whole file. The other formats write a header even for no data."""
        return not self.compression and self.kind not in ("parquet", "arrow", "warc", "wet", "tar", "zip")


def format_of(path: str, kind: str | None = None) -> Format:
    """`kind` is the source's `format`. The ending still tells a compressed file, and an archive."""
    stem, dot, ending = path.lower().rpartition(".")
    if ending in _COMPRESSED_TARS:
        return Format("tar", _COMPRESSED_TARS[ending])
    if compression := _COMPRESSIONS.get(ending):
        stem, dot, ending = stem.rpartition(".")
    found = Format(_KINDS.get(ending) if dot else None, compression)
    return Format(kind, compression) if kind and not found.is_archive else found


ALL_FIELDS = "*"  # As `text_field`: each record is all meta, with an empty text.
READER_VERSION = 2  # Raise it when the same file and settings give other chunks.
READER_REVISION = 1  # A smaller step, after which only the files that `read_differently` names are read again.


class Decoding(msgspec.Struct, frozen=True, omit_defaults=True):
    """A new field goes last and has a default, so that the keys of sources that do not set it stay as they are."""

    files: list[str]
    exclude: list[str]
    text_field: str | list[str] | None
    per_line: bool
    starcoder_header: bool
    split_globs: dict[str, list[str]]
    only_splits: list[str]
    partition_by_folder: bool
    partition_by_field: str | None
    seed: int
    format: str | None = None
    columns: list[str] | None = None


def decoding_of(source: Source, *, archives: bool = True) -> Decoding:
    """Without `archives`, the rules for their members are dropped, so that changing those rereads nothing."""
    return Decoding(
        source.files if archives or not source.files else ["**"],
        source.exclude if archives else [],
        source.text_field,
        source.per_line,
        source.starcoder_header,
        source.split_globs if archives else {},
        source.splits if archives and isinstance(source.splits, list) else [],
        source.partition_by_folder,
        source.partition_by_field,
        source.seed,
        source.format,
        source.columns or None,
    )


def read_differently(
    files: Sequence[SourceFile], decoding: Decoding, parts: Sequence[Part], objects: Objects
) -> str | None:
    """The path of a file that may now give other rows than `parts`, which are from before `READER_REVISION`."""
    for file in files:
        form = format_of(file.path)
        if not file.size:
            differs = not form.may_be_empty
        elif decoding.files or form.kind == "text":
            differs = decoding.per_line or form.is_archive  # Secrets among its members are now left out.
        else:
            differs = form.is_archive or form.kind in ("csv", "tsv")
        if differs and file.take != 0:
            return file.path
    # Other formats differ only in rows that were rejected: lines that end in CR, and lists of strings.
    reasons = {"malformed JSON: Extra data", "not a JSON object"}
    reasons |= {"the text is not a string"} if decoding.text_field else set()
    for part in parts:
        if (rejects := part.files.get("rejects")) and objects.holds(rejects):
            from data_assets.store.tables import read_parquet

            for row in read_parquet(objects.path(rejects), ["source_file", "reason"]).to_pylist():
                if row["reason"] in reasons:
                    return str(row["source_file"])
    return None
