"""All that decides which documents a file gives, beside the file itself. It is in the key of each unit that reads."""

from dataclasses import dataclass

from data_assets.config.sources import Source

ALL_FIELDS = "*"  # As `text_field`: each record is all meta, with an empty text.
READER_VERSION = 2  # Raise it when the same file and settings give other chunks.


@dataclass(frozen=True)
class Decoding:
    files: list[str]
    exclude: list[str]
    text_field: str | None
    per_line: bool
    starcoder_header: bool
    split_globs: dict[str, list[str]]
    only_splits: list[str]
    partition_by_folder: bool
    partition_by_field: str | None
    seed: int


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
    )
