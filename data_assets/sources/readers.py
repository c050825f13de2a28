"""Decoding one source file into rows."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from data_assets.config.sources import Source

TEXT_FIELDS = ("text", "content", "code")


class Row(NamedTuple):
    number: int  # From 1. In JSON Lines it is the line.
    text: str | None  # None for a reject.
    meta: str  # For a reject, the reason.


def read_rows(path: Path, source: Source) -> Iterator[Row]:
    if source.files:
        try:
            yield Row(1, path.read_bytes().decode(), "{}")
        except UnicodeDecodeError:
            yield Row(1, None, "invalid UTF-8")
    elif path.suffix.lower() == ".parquet":
        records = (record for batch in pq.ParquetFile(path).iter_batches(1000) for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            yield _row(number, record, source)
    else:
        for number, line in enumerate(io.BufferedReader(pa.input_stream(path), 1 << 20), 1):
            if not line.isspace():
                try:
                    yield _row(number, msgspec.json.decode(line, type=dict), source)
                except (msgspec.DecodeError, UnicodeDecodeError) as error:
                    yield Row(number, None, str(error))


def _row(number: int, record: dict[str, Any], source: Source) -> Row:
    fields = [name for name in ([source.text_field] if source.text_field else TEXT_FIELDS) if name in record]
    if len(fields) != 1 or not isinstance(text := record.pop(fields[0]), str):
        return Row(number, None, "no single text field")
    return Row(number, text, msgspec.json.encode(record).decode())
