"""CSV and TSV files. Every cell is text.

Arrow's parser is fast, but says nothing when a stray quote swallows the rows after it. So it gets only blocks whose
quotes are all in their places, and from the first other one Python's strict parser reads the rest of the file.
"""

import codecs
import csv
import io
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from data_assets.sources.readers.columnar import batch_rows
from data_assets.sources.readers.dialects import Dialect, find_dialect, merged_row, misplaced_quotes
from data_assets.sources.readers.rows import (
    BLOCK_BYTES,
    BYTES,
    MAX_DOCUMENT_BYTES,
    MAX_VALUES,
    BadFileError,
    ExpansionBudget,
    Rows,
    TextField,
    too_large,
    too_many_values,
)
from data_assets.sources.readers.streams import blocks_of, whole_lines
from data_assets.store.tables import one_batch

_QUOTES_TO_JUDGE = 20


def read_delimited(
    stream: io.BufferedReader, kind: str, columns: Sequence[str] | None, field: TextField, budget: ExpansionBudget
) -> Iterator[Rows]:
    csv.field_size_limit(MAX_DOCUMENT_BYTES)
    while (block := whole_lines(stream)).isspace():
        budget.spend(len(block), len(block))
    if not block:
        return
    dialect, block = find_dialect(block, kind, field, columns)
    field.note(filter(None, dialect.names), 0, found=bool(field.among(dialect.names)))
    if not field.among(dialect.names):
        field.require(" If it has no header, name its columns in `columns`.")
    first = 1
    while block := block or whole_lines(stream):
        if len(block) > MAX_DOCUMENT_BYTES + BLOCK_BYTES:
            raise too_large(first)
        misplaced = misplaced_quotes(block, dialect)
        if len(block) > MAX_VALUES and _cells(block, dialect) > MAX_VALUES:
            raise too_many_values(first)
        if first_quotes := dialect.quoted is None and len(misplaced):
            dialect.quoted = not misplaced[:_QUOTES_TO_JUDGE].any()
        orderly = not dialect.spaced and not (dialect.quoted and misplaced.any())
        if orderly and dialect.quoted and len(misplaced) % 2:
            rest = _rest_of_row(stream, first)
            misplaced = misplaced_quotes(b'"' + rest, dialect)[1:]
            block, orderly = block + rest, len(misplaced) % 2 == 1 and not misplaced.any()
            del rest
        if not orderly or (batch := _parse_quickly(block, dialect)) is None:
            blocks = chain([block], iter(partial(whole_lines, stream), b""))
            yield from _read_strictly(blocks, first, dialect, field, budget)
            return
        if dialect.quoted and b'"' in block and (merged := merged_row(batch, dialect)) is not None:
            if not first_quotes or dialect.needed_quotes:
                raise _stray_quotes(first + merged)
            dialect.quoted = False  # These are a TSV file's only quotes so far, so they are text.
            continue
        budget.spend(len(block), len(batch) or len(block))
        block, batch = b"", _without_empty_rows(batch)
        if len(batch):
            yield batch_rows(_without_empty_columns(batch), first, field)
        first += len(batch)


def _cells(block: bytes, dialect: Dialect) -> int:
    cells = inside = 0
    for part in blocks_of(io.BytesIO(block)):
        pieces = [part] if dialect.quoted is False else part.split(b'"')
        cells += b"".join(pieces[inside::2]).count(dialect.delimiter.encode())
        inside = (inside + len(pieces) - 1) % 2
    return cells


def _stray_quotes(row: int) -> BadFileError:
    return BadFileError(
        f"has a quote that opens in row {row:,} and closes lines later, though each of those lines looks like a row. "
        "If they are rows, quote the two cells and double the quotes in them. If not, save the file as JSON Lines."
    )


def _rest_of_row(stream: io.BufferedReader, first: int) -> bytearray:
    """For a block that ends inside a quoted cell."""
    rest, quotes = bytearray(), 1
    while ahead := stream.peek(1):
        data = np.frombuffer(ahead, np.uint8)
        places, newlines = np.flatnonzero(data == ord('"')), np.flatnonzero((data == 10) | (data == 13))
        row_ends = newlines[(quotes + np.searchsorted(places, newlines)) % 2 == 0]
        rest += stream.read(row_ends[0] + 1 if len(row_ends) else len(ahead))
        quotes += len(places)
        if len(rest) > MAX_DOCUMENT_BYTES:
            raise too_large(first)
        if len(row_ends):
            break
    return rest


def _parse_quickly(block: bytes, dialect: Dialect) -> pa.RecordBatch | None:
    columns = [str(index) for index in range(len(dialect.names))]
    try:
        table = arrow_csv.read_csv(
            # Arrow would take a first cell's U+FEFF for a byte order mark.
            pa.BufferReader(b"\n" + block if block.startswith(codecs.BOM_UTF8) else block),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(block) + 2, column_names=columns),
            arrow_csv.ParseOptions(
                delimiter=dialect.delimiter, quote_char='"' if dialect.quoted else False, newlines_in_values=True
            ),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(columns, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    return one_batch(table).rename_columns(dialect.names)


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A row of nothing but delimiters is a blank line."""
    filled = pc.greater(reduce(pc.add, map(pc.binary_length, batch.columns)), 0)
    return batch if batch.num_columns == 1 or not filled.false_count else batch.filter(filled)


def _without_empty_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A delimiter at the end of each line makes a column with no name and no values."""
    names = batch.schema.names
    return batch.select([at for at, name in enumerate(names) if name or pc.max(pc.binary_length(batch[at])).as_py()])


def _read_strictly(
    blocks: Iterator[bytes], first: int, dialect: Dialect, field: TextField, budget: ExpansionBudget
) -> Iterator[Rows]:
    held: list[list[str] | str] = []
    size = 0
    for row in _strict_rows(blocks, first, dialect, budget):
        held.append(row)
        size += sum(map(len, row)) + 1
        if size >= BLOCK_BYTES:
            yield _strict_batch(held, first, dialect, field)
            first, held, size = first + len(held), [], 0
    if held:
        yield _strict_batch(held, first, dialect, field)


def _strict_rows(
    blocks: Iterator[bytes], number: int, dialect: Dialect, budget: ExpansionBudget
) -> Iterator[list[str] | str]:
    """Each row's cells, in Latin-1 so that they keep their bytes, or why it is rejected."""

    def lines() -> Iterator[str]:
        for block in blocks:
            budget.spend(len(block), len(split := block.splitlines(keepends=True)))
            if max(map(len, split)) > MAX_DOCUMENT_BYTES:
                raise too_large(number)
            yield from (line.decode("latin-1") for line in split)

    quote = None if dialect.quoted is False else '"'
    reader = csv.reader(
        lines(), delimiter=dialect.delimiter, quotechar=quote, skipinitialspace=dialect.spaced, strict=True
    )
    width = len(dialect.names)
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


def _strict_batch(held: list[list[str] | str], first: int, dialect: Dialect, field: TextField) -> Rows:
    cells = [
        [None] * len(dialect.names) if isinstance(row, str) else [c.encode("latin-1") for c in row] for row in held
    ]
    columns = [pa.array(column, BYTES).view(pa.large_string()) for column in zip(*cells, strict=True)]
    batch = pa.RecordBatch.from_arrays(columns, dialect.names)
    if dialect.quoted and (merged := merged_row(batch, dialect)) is not None:
        raise _stray_quotes(first + merged)
    rows = batch_rows(_without_empty_columns(batch), first, field)
    reasons = pa.array([row if isinstance(row, str) else None for row in held], BYTES)
    rows.texts, rows.metas = pc.if_else(reasons.is_null(), rows.texts, None), pc.coalesce(reasons, rows.metas)
    return rows
