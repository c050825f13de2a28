"""JSON Lines, JSON arrays, and objects printed over many lines."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from data_assets.sources.readers.records import TOO_DEEP, divide, encode_json
from data_assets.sources.readers.rows import (
    BLOCK_BYTES,
    MAX_DOCUMENT_BYTES,
    Allowance,
    BadFileError,
    Rows,
    TextField,
    too_large,
)
from data_assets.sources.readers.streams import numbered_lines

_decode = msgspec.json.Decoder(dict).decode
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# The ending does not tell these from JSON Lines: many a `.json` file has a record on each line.
_ARRAY = re.compile(rb"\s*\[\s*(?:\{|\]\s*\Z)")
_INDENTED = re.compile(rb'\s*\{[ \t\r]*\n\s*"')


def read_json(stream: io.BufferedReader, kind: str, field: TextField, allowance: Allowance) -> Iterator[Rows]:
    start = stream.peek(1)
    is_array = bool(_ARRAY.match(start)) or (kind == "json" and start.lstrip().startswith(b"["))
    if is_array or _INDENTED.match(start):
        for numbers, values, size in _values(stream, is_array, allowance):
            yield _decode_rows(numbers, values, size, field)
        return
    for numbers, lines, size in numbered_lines(stream, allowance):
        if not lines[-1].endswith(b"\n") and _is_cut_short(lines[-1]):
            raise EOFError(f"it stops in the middle of row {numbers[-1]:,}")
        yield _decode_rows(numbers, lines, size, field)


def _is_cut_short(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except _UNDECODABLE as error:
        return "truncated" in str(error)
    return False


def _decode_rows(numbers: Sequence[int], values: list[bytes], size: int, field: TextField) -> Rows:
    refused = {}
    try:
        records = list(map(_decode, values))
    except _UNDECODABLE:
        decoded = list(map(_record_or_reason, values))
        refused = {index: reason for index, reason in enumerate(decoded) if isinstance(reason, str)}
        records = [{} if isinstance(record, str) else record for record in decoded]
    return Rows(numbers, *divide(numbers, records, refused, field), len(values), size)


def _record_or_reason(value: bytes) -> dict[str, Any] | str:
    try:
        return _decode(value)
    except _UNDECODABLE:
        pass
    try:  # Python writes NaN, which is not JSON, and files that were joined keep their byte order marks.
        record = json.loads(value.decode("utf-8-sig"))
        encode_json(record)
    except UnicodeDecodeError:
        return "invalid UTF-8"
    except UnicodeEncodeError:
        return "a lone surrogate"
    except RecursionError:
        return TOO_DEEP
    except ValueError as error:
        return f"malformed JSON: {getattr(error, 'msg', 'a number is too long').removesuffix(' at')}"
    return record if isinstance(record, dict) else "not a JSON object"


class _Nesting:
    """Follows strings and brackets from block to block, without parsing."""

    def __init__(self) -> None:
        self.depth, self.in_string, self._escaping = 0, False, False

    def scan(self, block: bytes) -> tuple[NDArray[np.intp], NDArray[np.int8], NDArray[np.int64]]:
        """Of each bracket and comma outside strings: its place, its change to the depth, and the depth after it."""
        plain = (b"_" + block[1:] if self._escaping else block).replace(b"\\\\", b"__")
        self._escaping = plain.endswith(b"\\")
        data = np.frombuffer(plain, np.uint8)
        quotes = np.flatnonzero(data == ord('"'))
        quotes = quotes[(quotes == 0) | (data[quotes - 1] != ord("\\"))]
        curly = data | 0x20  # Square brackets become curly ones.
        places = np.flatnonzero((curly == ord("{")) | (curly == ord("}")) | (data == ord(",")))
        places = places[np.searchsorted(quotes, places) % 2 == self.in_string]
        steps = (curly[places] == ord("{")).astype(np.int8) - (curly[places] == ord("}"))
        depths = self.depth + np.cumsum(steps, dtype=np.int64)
        self.in_string ^= len(quotes) % 2 == 1
        self.depth = int(depths[-1]) if len(depths) else self.depth
        return places, steps, depths


def _values(
    stream: io.BufferedReader, is_array: bool, allowance: Allowance
) -> Iterator[tuple[list[int] | range, list[bytes], int]]:
    """Blocks of the array's elements, or else of the file's top-level values."""
    nesting, first = _Nesting(), 1
    unfinished = bytearray()
    while block := stream.read(BLOCK_BYTES):
        places, steps, depths = nesting.scan(block)
        if is_array:  # Elements lie between the outer brackets and their commas.
            ends = places[(depths == 0) | ((depths == 1) & (steps >= 0))]
        else:
            ends = places[(depths == 0) & (steps < 0)] + 1
        starts = [0, *(ends + is_array).tolist()]
        values = [block[start:end] for start, end in zip(starts, ends.tolist(), strict=False)]
        if len(unfinished) + len(values[0] if values else block) > MAX_DOCUMENT_BYTES:
            raise too_large(first)
        size = len(block)
        allowance.spend(size, len(values))
        if values:
            size += len(unfinished)
            values[0], unfinished = bytes(unfinished) + values[0], bytearray()
        unfinished += block[starts[-1] :]
        if not is_array:
            values = [value.lstrip(b", \t\r\n") for value in values]
        if values := [value for value in values if value and not value.isspace()]:
            yield range(first, first + len(values)), values, size
            first += len(values)
    if nesting.depth or nesting.in_string or unfinished.strip():
        raise BadFileError(f"is truncated or corrupt: its brackets or quotes do not pair up after row {first - 1:,}")
