"""What every reader yields, and the limits that it keeps to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from data_assets.sources.formats import ALL_FIELDS

BLOCK_BYTES = 1 << 20
MAX_DOCUMENT_BYTES = 256_000_000
MAX_VALUES = 5_000_000  # In one row. Each may become a Python object of 100 bytes.
BYTES = pa.large_binary()
TEXT_FIELDS = ("text", "content", "code")

# A file may hold this much whatever its size, and beyond that so much for each of its bytes.
FREE_BYTES, BYTES_PER_BYTE = 4_000_000_000, 1000
FREE_ROWS, ROWS_PER_BYTE = 2_000_000, 10
_ROWS_TO_FIND_TEXT = 10_000
_FIELDS_SHOWN = 30


class BadFileError(Exception):
    """The file cannot be read on. The message follows its name."""


@dataclass(slots=True)
class Rows:
    """Rows of one file. Lists cost least for a few rows, and Arrow arrays (of `large_binary`) for many."""

    numbers: Sequence[int]  # From 1. In JSON Lines and text files, the line.
    texts: list[Any] | pa.Array  # Text or its bytes, not yet known to be UTF-8. None for a reject.
    metas: list[Any] | pa.Array  # JSON; for a reject, the reason.
    read: int  # How many rows the file has here, counted before any was decoded.
    size: int  # In bytes, roughly.


def too_large(row: int) -> BadFileError:
    return BadFileError(
        f"has a document of over {MAX_DOCUMENT_BYTES // 10**6} MB, the limit, at or soon after row {row:,}. "
        "Divide or remove it. If it is a text file with a document on each line, set `per_line: true`."
    )


def too_many_values(row: int) -> BadFileError:
    return BadFileError(
        f"has a row of over {MAX_VALUES:,} values, the limit, at or soon after row {row:,}. Divide or remove it."
    )


class ExpansionBudget:
    """How many bytes and rows a file may expand to. It stops a decompression bomb."""

    def __init__(self, file_bytes: int) -> None:
        self._bytes = max(FREE_BYTES, BYTES_PER_BYTE * file_bytes)
        self._rows = max(FREE_ROWS, ROWS_PER_BYTE * file_bytes)

    def spend(self, size: int, rows: int = 0) -> None:
        self._bytes -= size
        self._rows -= rows
        if self._bytes < 0 or self._rows < 0:
            raise BadFileError(
                f"looks like a decompression bomb: each of its bytes gives over {BYTES_PER_BYTE:,} bytes or "
                f"{ROWS_PER_BYTE} rows. If it is sound, store it uncompressed."
            )


class TextField:
    """Finds the text among a file's fields. A row without it is a reject; a file without it is a mistake."""

    def __init__(self, wanted: str | list[str] | None, *, found: bool = False) -> None:
        """`found` says that the file is already known to have it."""
        self.paths = [wanted] if isinstance(wanted, str) and wanted else list(wanted or ())
        self.wanted = self.paths[0] if len(self.paths) == 1 else None
        self.description = " or ".join(self.paths) or "text, content or code"
        # Of several, those that no row has had yet.
        self.unseen = set(self.paths if len(self.paths) > 1 and not found else ())
        self.is_all_meta = wanted == ALL_FIELDS
        self._found = found or self.is_all_meta
        self._seen: set[str] = set()
        self._rows = 0

    @property
    def is_found(self) -> bool:
        return self._found and not self.unseen

    def among(self, names: Iterable[str]) -> list[str]:
        """In any case, though the exact name that the user gave has no rivals."""
        names = list(names)
        if self.wanted in names:
            return [name for name in names if name == self.wanted]
        wanted = [path.casefold() for path in self.paths] or TEXT_FIELDS
        return sorted(name for name in names if name.strip().casefold() in wanted)

    def note(self, names: Iterable[str], rows: int, found: bool) -> None:
        self._found |= found
        if not self.is_found:
            self._seen.update(names)
            self._rows += rows
            if self._rows > _ROWS_TO_FIND_TEXT and not self._found:
                self.require()

    def require(self, advice: str = "") -> None:
        """Each of several fields must be in some row, or a misspelt one would drop its part of every text."""
        if self._seen and not self.is_found:
            fields = ", ".join(name[:80] for name in sorted(self._seen)[:_FIELDS_SHOWN])
            raise BadFileError(
                f"has no field {' or '.join(sorted(self.unseen)) or self.description}. Its fields are: {fields}. "
                f"Name the one with the text in `text_field`, or leave the file out with `exclude`.{advice}"
            )


def two_texts(row: int, names: Sequence[str]) -> BadFileError:
    return BadFileError(f"has both {' and '.join(names)} in row {row:,}. Choose one with `text_field`.")
