"""How a CSV or TSV file is written: its header, its delimiter, and whether its quotes enclose cells."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.sources.readers.rows import BLOCK_BYTES, BYTES, TextField
from data_assets.store.tables import ragged

Lines = list[list[bytes]]  # Those of one quoted cell, each divided as a row is.

_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}
_TITLE_LINES = 10
_JUDGED_LINES, _JUDGED_BYTES = 20, 1 << 20
_NUMBER = re.compile(rb"-?[0-9.]+")


@dataclass
class Dialect:
    names: list[str]
    delimiter: str
    spaced: bool  # A space follows each delimiter.
    quoted: bool | None  # In many TSV files a quote is an ordinary character. None until the first ones are seen.
    needed_quotes: bool = False  # Some cell has shown that the file's writer knows how to quote.

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))


def find_dialect(block: bytes, kind: str, field: TextField, columns: Sequence[str] | None) -> tuple[Dialect, bytes]:
    """The dialect, and the rest of the block. Spreadsheets put a title, empty rows or `sep=;` above the header."""
    lines = block.splitlines(keepends=True)
    filled = (at for at, line in enumerate(lines) if line.strip(b',;"\t\r\n ') and not line.startswith(b"sep="))
    places = list(islice(filled, _TITLE_LINES)) or [0]
    if columns:
        dialect, has_header = _with_columns([lines[at] for at in places], kind, columns)
        return dialect, b"".join(lines[places[0] + has_header :])
    headers = {at: _as_header(lines[at], kind, field) for at in places}
    chosen = places[0]
    for at, header in headers.items():
        if field.among(header.names):
            # Lines that are as full as this one are rows, not titles.
            chosen = at if all(headers[above].filled < header.filled for above in headers if above < at) else chosen
            break
    return headers[chosen], b"".join(lines[chosen + 1 :])


def _divided(line: bytes, delimiter: str) -> Dialect:
    text = line[:BLOCK_BYTES].decode(errors="replace")
    names = [name.strip() for name in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
    bare = "_".join(text.split('"')[::2])
    spaced = delimiter != "\t" and bare.count(f"{delimiter} ") == len(names) - 1 == bare.count(delimiter) > 0
    return Dialect(names, delimiter, spaced, quoted=delimiter != "\t" or None)


def _as_header(line: bytes, kind: str, field: TextField) -> Dialect:
    """The delimiter is the one that shows a text column."""
    choices = [_divided(line, delimiter) for delimiter in _DELIMITERS[kind]]
    dialect = max(choices, key=lambda each: (bool(field.among(each.names)), len(each.names)))
    dialect.needed_quotes = line.startswith(b'"')
    return dialect


def _with_columns(lines: list[bytes], kind: str, columns: Sequence[str]) -> tuple[Dialect, bool]:
    """The delimiter is the one that gives most lines these columns. Also whether the first line repeats their names."""

    def is_row(line: Dialect) -> bool:
        return len(line.names) == len(columns) or line.names[len(columns) :] == [""]

    delimiters = _DELIMITERS[kind] if len(columns) > 1 else _DELIMITERS[kind][0]
    divided = max(
        ([_divided(line, each) for line in lines] for each in delimiters), key=lambda it: sum(map(is_row, it))
    )
    first, rows = divided[0], list(filter(is_row, divided))
    names = [*columns, ""] if rows and all(len(row.names) > len(columns) for row in rows) else list(columns)
    has_header = [name.casefold() for name in first.names] == [name.casefold() for name in names]
    return Dialect(names, first.delimiter, bool(rows) and all(row.spaced for row in rows), first.quoted), has_header


def misplaced_quotes(block: bytes, dialect: Dialect) -> NDArray[np.bool_]:
    """Quotes open and close in turn. One opens only after, and closes only before, a cell's edge or another quote."""
    data = np.frombuffer(block, np.uint8)
    neighbours = np.flatnonzero(data == ord('"'))
    neighbours[0::2] -= 1
    neighbours[1::2] += 1
    misplaced = np.ones(256, np.bool_)
    misplaced[list(f'"\r\n{dialect.delimiter}'.encode())] = False
    return misplaced[data.take(neighbours, mode="clip")]  # At either end of the block, a quote is its own neighbour.


def merged_row(batch: pa.RecordBatch, dialect: Dialect) -> int | None:
    """The first row that two stray quotes seem to have made of several: each of its lines is a row in itself.

    A cell may look so by chance. So once the file has needed its quotes elsewhere, the lines must also be three or
    more, with numbers in all their other columns.
    """
    width, mark = batch.num_columns, rf"\x{ord(dialect.delimiter):02x}"
    if width == 1:
        return None
    # The patterns are slow, and most columns have no delimiter or line end in any cell.
    columns = {at: column.cast(BYTES) for at, column in enumerate(batch.columns) if _may_be_divided(column, dialect)}
    if not dialect.needed_quotes:
        found = _find_merged(columns, width, rf'^[^"]*{mark}[^"]*$', _look_like_rows, dialect)
        needing = sum(pc.match_substring_regex(column, rf"[{mark}\r\n]").true_count for column in columns.values())
        if needing == len(found):
            return min(found, default=None)
        dialect.needed_quotes = True
    pattern = rf"^[^\r\n]*[\r\n]+(?:[0-9.-]+{mark}|[^\r\n]*{mark} ?[0-9.-]+[\r\n])"
    return min(_find_merged(columns, width, pattern, _are_numbered_rows, dialect), default=None)


def _may_be_divided(column: pa.Array, dialect: Dialect) -> bool:
    content = ragged(column)[0]
    return len(content) > 0 and bool(content.min() <= ord("\r") or (content == ord(dialect.delimiter)).any())


def _find_merged(
    columns: dict[int, pa.Array],
    width: int,
    pattern: str,
    is_merged: Callable[[Lines, int, int], bool],
    dialect: Dialect,
) -> list[int]:
    """The row of each cell whose lines pass `is_merged`. `pattern` rules most cells out quickly."""
    # In prose, a space follows a comma.
    after = " " if dialect.spaced else "" if dialect.delimiter == "\t" else "(?! )"
    divide, found = re.compile((re.escape(dialect.delimiter) + after).encode()).split, []
    for index, column in columns.items():
        for row in pc.indices_nonzero(pc.match_substring_regex(column, pattern)).to_pylist():
            cell = column[row].as_buffer()
            start, end = cell[:_JUDGED_BYTES].to_pybytes(), cell[-_JUDGED_BYTES:].to_pybytes()
            lines = [*(start + b".").splitlines()[:-1][:_JUDGED_LINES], end.rpartition(b"\n")[2].rpartition(b"\r")[2]]
            if is_merged(
                [divide(line) for at, line in enumerate(lines, 1) if line or at in (1, len(lines))], index, width
            ):
                found.append(row)
    return found


def _look_like_rows(lines: Lines, column: int, width: int) -> bool:
    """Whether the first line has the cells from `column` on, and the last those up to it."""
    return len(lines) > 1 and (len(lines[0]), len(lines[-1])) == (width - column, column + 1)


def _are_numbered_rows(lines: Lines, column: int, width: int) -> bool:
    return (
        len(lines) > 2
        and _look_like_rows(lines, column, width)
        and all(len(cells) == width for cells in lines[1:-1])
        and all(_NUMBER.fullmatch(cell) for cells in lines[1:-1] for cell in cells[:column] + cells[column + 1 :])
        and all(map(_NUMBER.fullmatch, lines[0][1:] + lines[-1][:-1]))
    )
