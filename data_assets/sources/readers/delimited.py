"""CSV and TSV files. Every cell is text.

Arrow's parser is fast, but says nothing when a stray quote swallows the rows after it. So it gets only blocks whose
quotes are all in their places, and from the first other one Python's strict parser reads the rest of the file.
"""

import codecs
import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
from numpy.typing import NDArray

from data_assets.sources.readers.columnar import batch_rows
from data_assets.sources.readers.json_columns import BYTES
from data_assets.sources.readers.rows import (
    BLOCK_BYTES,
    MAX_DOCUMENT_BYTES,
    Allowance,
    Rows,
    TextField,
    too_large,
)
from data_assets.sources.readers.streams import whole_lines
from data_assets.store.tables import one_batch

_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}
_QUOTES_TO_JUDGE = 20
_TITLE_LINES = 10


@dataclass
class _Layout:
    names: list[str]
    delimiter: str
    spaced: bool  # A space follows each delimiter.
    quoted: bool | None  # In many TSV files a quote is an ordinary character. None until the first ones are seen.

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))


def read_delimited(stream: io.BufferedReader, kind: str, field: TextField, allowance: Allowance) -> Iterator[Rows]:
    csv.field_size_limit(MAX_DOCUMENT_BYTES)
    while (block := whole_lines(stream)).isspace():
        allowance.spend(len(block), len(block))
    if not block:
        return
    layout, block = _header(block, kind, field)
    field.note(filter(None, layout.names), 0, found=bool(field.among(layout.names)))
    if not field.among(layout.names):
        field.require(" If it has no header, name its columns in `columns`.")
    first = 1
    while block := block or whole_lines(stream):
        if len(block) > MAX_DOCUMENT_BYTES + BLOCK_BYTES:
            raise too_large(first)
        misplaced = _misplaced_quotes(block, layout)
        if layout.quoted is None and len(misplaced):
            layout.quoted = not misplaced[:_QUOTES_TO_JUDGE].any()
        orderly = not layout.spaced and not (layout.quoted and misplaced.any())
        if orderly and layout.quoted and len(misplaced) % 2:
            rest = _rest_of_row(stream, first)
            misplaced = _misplaced_quotes(b'"' + rest, layout)[1:]
            block, orderly = block + rest, len(misplaced) % 2 == 1 and not misplaced.any()
        if not orderly or (batch := _parse_quickly(block, layout)) is None:
            blocks = chain([block], iter(partial(whole_lines, stream), b""))
            yield from _read_strictly(blocks, first, layout, field, allowance)
            return
        allowance.spend(len(block), len(batch) or len(block))
        if len(batch := _without_empty_rows(batch)):
            yield batch_rows(batch, first, field)
        first, block = first + len(batch), b""


def _header(block: bytes, kind: str, field: TextField) -> tuple[_Layout, bytes]:
    """The layout, and the rest of the block. Spreadsheets put a title, empty rows or `sep=;` above the header."""
    lines = block.splitlines(keepends=True)
    filled = (at for at, line in enumerate(lines) if line.strip(b',;"\t\r\n ') and not line.startswith(b"sep="))
    layouts = {at: _layout(lines[at], kind, field) for at in list(islice(filled, _TITLE_LINES)) or [0]}
    chosen = min(layouts)
    for at, layout in layouts.items():
        if field.among(layout.names):
            # Lines that are as full as this one are rows, not titles.
            chosen = at if all(layouts[above].filled < layout.filled for above in layouts if above < at) else chosen
            break
    return layouts[chosen], b"".join(lines[chosen + 1 :])


def _layout(line: bytes, kind: str, field: TextField) -> _Layout:
    """As a header. The delimiter is the one that shows a text column."""
    header = line[:BLOCK_BYTES].decode(errors="replace")
    layouts = []
    for each in _DELIMITERS[kind]:
        names = [name.strip() for name in next(csv.reader([header], delimiter=each, skipinitialspace=True))]
        spaced = each != "\t" and header.count(f"{each} ") == len(names) - 1 == header.count(each) > 0
        layouts.append(_Layout(names, each, spaced, quoted=each != "\t" or None))
    return max(layouts, key=lambda layout: (bool(field.among(layout.names)), len(layout.names)))


def _misplaced_quotes(block: bytes, layout: _Layout) -> NDArray[np.bool_]:
    """Quotes open and close in turn. One opens only after, and closes only before, a cell's edge or another quote."""
    data = np.frombuffer(block, np.uint8)
    neighbours = np.flatnonzero(data == ord('"'))
    neighbours[0::2] -= 1
    neighbours[1::2] += 1
    misplaced = np.ones(256, np.bool_)
    misplaced[list(f'"\r\n{layout.delimiter}'.encode())] = False
    return misplaced[data.take(neighbours, mode="clip")]  # At either end of the block, a quote is its own neighbour.


def _rest_of_row(stream: io.BufferedReader, first: int) -> bytearray:
    """For a block that ends inside a quoted cell."""
    rest, quotes = bytearray(), 1
    while ahead := stream.peek(1):
        data = np.frombuffer(ahead, np.uint8)
        places, newlines = np.flatnonzero(data == ord('"')), np.flatnonzero(data == ord("\n"))
        row_ends = newlines[(quotes + np.searchsorted(places, newlines)) % 2 == 0]
        rest += stream.read(row_ends[0] + 1 if len(row_ends) else len(ahead))
        quotes += len(places)
        if len(rest) > MAX_DOCUMENT_BYTES:
            raise too_large(first)
        if len(row_ends):
            break
    return rest


def _parse_quickly(block: bytes, layout: _Layout) -> pa.RecordBatch | None:
    columns = [str(index) for index in range(len(layout.names))]
    try:
        table = arrow_csv.read_csv(
            # Arrow would take a first cell's U+FEFF for a byte order mark.
            pa.BufferReader(b"\n" + block if block.startswith(codecs.BOM_UTF8) else block),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(block) + 2, column_names=columns),
            arrow_csv.ParseOptions(
                delimiter=layout.delimiter, quote_char='"' if layout.quoted else False, newlines_in_values=True
            ),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(columns, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    return one_batch(table).rename_columns(layout.names)


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A row of nothing but delimiters is a blank line."""
    filled = pc.greater(reduce(pc.add, map(pc.binary_length, batch.columns)), 0)
    return batch if batch.num_columns == 1 or not filled.false_count else batch.filter(filled)


def _read_strictly(
    blocks: Iterator[bytes], first: int, layout: _Layout, field: TextField, allowance: Allowance
) -> Iterator[Rows]:
    held: list[list[str] | str] = []
    size = 0
    for row in _strict_rows(blocks, first, layout, allowance):
        held.append(row)
        size += sum(map(len, row)) + 1
        if size >= BLOCK_BYTES:
            yield _strict_batch(held, first, layout, field)
            first, held, size = first + len(held), [], 0
    if held:
        yield _strict_batch(held, first, layout, field)


def _strict_rows(
    blocks: Iterator[bytes], number: int, layout: _Layout, allowance: Allowance
) -> Iterator[list[str] | str]:
    """Each row's cells, in Latin-1 so that they keep their bytes, or why it is rejected."""

    def lines() -> Iterator[str]:
        for block in blocks:
            allowance.spend(len(block), len(split := block.splitlines(keepends=True)))
            if max(map(len, split)) > MAX_DOCUMENT_BYTES:
                raise too_large(number)
            yield from (line.decode("latin-1") for line in split)

    quote = None if layout.quoted is False else '"'
    reader = csv.reader(
        lines(), delimiter=layout.delimiter, quotechar=quote, skipinitialspace=layout.spaced, strict=True
    )
    width = len(layout.names)
    while True:
        line = reader.line_num
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if "limit" in str(error):
                raise too_large(number) from None
            if reader.line_num > line + 1 or "end of data" in str(error):
                raise EOFError(f"a quote that opens in row {number:,} is not closed where its cell ends") from None
            yield "a quote in the middle of a quoted cell"
        else:
            if cells is None:
                return
            if not cells or (width > 1 and not "".join(cells).strip() and (len(cells) != width or not any(cells))):
                continue
            yield cells if len(cells) == width else f"{len(cells)} cells, where the header has {width}"
        number += 1


def _strict_batch(held: list[list[str] | str], first: int, layout: _Layout, field: TextField) -> Rows:
    cells = [[None] * len(layout.names) if isinstance(row, str) else [c.encode("latin-1") for c in row] for row in held]
    columns = [pa.array(column, BYTES).view(pa.large_string()) for column in zip(*cells, strict=True)]
    rows = batch_rows(pa.RecordBatch.from_arrays(columns, layout.names), first, field)
    reasons = pa.array([row if isinstance(row, str) else None for row in held], BYTES)
    rows.texts, rows.metas = pc.if_else(reasons.is_null(), rows.texts, None), pc.coalesce(reasons, rows.metas)
    return rows
