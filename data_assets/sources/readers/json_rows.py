"""JSON Lines, JSON arrays (bare, or wrapped in an object), and objects printed over many lines."""

import io
import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, islice
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from data_assets.sources.readers.records import TOO_DEEP, divide, encode_json
from data_assets.sources.readers.rows import (
    BLOCK_BYTES,
    MAX_DOCUMENT_BYTES,
    MAX_VALUES,
    TEXT_FIELDS,
    BadFileError,
    ExpansionBudget,
    Rows,
    TextField,
    too_large,
    too_many_values,
)
from data_assets.sources.readers.streams import Lines, blocks_of, concatenated, line_blocks

_decode = msgspec.json.Decoder(dict).decode
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# The ending does not tell these from JSON Lines: many a `.json` file has a record on each line.
_ARRAY = re.compile(rb"\s*\[\s*(?:\{|\]\s*\Z)")
_INDENTED = re.compile(rb'\s*\{[ \t]*[\r\n]\s*"')
_STRINGS = re.compile(rb'\s*\[\s*"')
_OBJECT = re.compile(rb"\s*\{")
_SECOND_LINE = re.compile(rb"\s*\{.*\}\r*\n\{")
_WRAPPED_LIST = re.compile(rb'"(?i:data|rows|records|items|results|documents|examples)"\s*:\s*(?=\[\s*[{"\]])')
_WRAPPER_LOOKAHEAD_BYTES = 16 << 20
_LARGE_BYTES = MAX_VALUES
# In a JSON string: before an escape that is not a surrogate pair's second half, or well after the last escape.
_BETWEEN_CHARACTERS = re.compile(rb"(?<!\\)(?=\\(?!u[dD][c-fC-F]))|(?<=[^\\]{6})(?=[^\\\x80-\xbf])")


def read_json(
    stream: io.BufferedReader, kind: str, field: TextField, budget: ExpansionBudget
) -> Iterator[Rows | Lines]:
    """JSON Lines come as blocks, for `decode_lines`."""
    stream, unwrapped = _without_wrapper(stream, field)
    start = stream.peek(1)
    is_array = bool(_ARRAY.match(start)) or ((kind == "json" or unwrapped) and start.lstrip().startswith(b"["))
    if is_array or _INDENTED.match(start):
        of_strings = is_array and bool(_STRINGS.match(start))
        key = encode_json((field.paths or TEXT_FIELDS)[0])
        for numbers, values, size in _values(stream, is_array, of_strings, budget):
            if of_strings:
                values[:] = [each if _OBJECT.match(each) else b"{%s:%s}" % (key, each) for each in values]
            yield _decode_rows(numbers, values, size, field)
    else:
        yield from line_blocks(stream, budget)


def decode_lines(block: Lines, field: TextField) -> Rows:
    numbers, lines, size = block.take()
    if lines and not lines[-1].endswith((b"\n", b"\r")) and _is_cut_short(lines[-1]):
        raise EOFError(f"it stops in the middle of row {numbers[-1]:,}")
    return _decode_rows(numbers, lines, size, field)


def _without_wrapper(stream: io.BufferedReader, field: TextField) -> tuple[io.BufferedReader, bool]:
    """The list alone, and True, if the file is one object such as `{"version": 1, "data": [...]}`."""
    start = stream.peek(1)
    if field.is_all_meta or _SECOND_LINE.match(start):
        return stream, False
    openings = (found.end() for found in islice(_WRAPPED_LIST.finditer(start), 10))
    if not (opening := next((at for at in openings if _only_describes(start[:at] + b"[]}", field)), 0)):
        return stream, False
    ahead = stream.read(_WRAPPER_LOOKAHEAD_BYTES)
    try:  # What follows the list may show it to be a field of a record.
        deque(_wrapped_list(blocks_of(io.BytesIO(ahead[opening:])), field), maxlen=0)
    except BadFileError:
        return concatenated(blocks_of(stream, ahead)), False
    return concatenated(_wrapped_list(blocks_of(stream, ahead[opening:]), field)), True


def _wrapped_list(blocks: Iterator[bytes], field: TextField) -> Iterator[bytes]:
    """The list that the blocks start with. Raises unless only the end of its wrapper follows."""
    nesting = _Nesting()
    for block in blocks:
        places, _, depths = nesting.scan(block)
        if len(ends := places[depths == 0] + 1):
            yield block[: ends[0]]
            if not _only_describes(b'{"":0' + block[ends[0] :] + next(blocks, b""), field) or next(blocks, b""):
                raise BadFileError("has more data after its list of records. Save the records as JSON Lines.")
            return
        yield block


def _only_describes(value: bytes, field: TextField) -> bool:
    """Whether this is one object, with no text and no records of its own."""
    try:
        members = _decode(value)
    except _UNDECODABLE:
        return False
    steps = {path.casefold().partition(".")[0] for path in field.paths}
    return not field.among(members) and not any(
        name.casefold() in steps or (isinstance(each, list) and any(isinstance(item, dict) for item in each))
        for name, each in members.items()
    )


def _is_cut_short(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except _UNDECODABLE as error:
        return "truncated" in str(error)
    return False


def _decode_rows(numbers: Sequence[int], values: list[bytes], size: int, field: TextField) -> Rows:
    """Empties `values`, which may hold a very large one."""
    long_texts = {}
    for index in range(len(values) if size > _LARGE_BYTES else 0):
        if len(values[index]) > _LARGE_BYTES:
            if _has_too_many_values(values[index]):
                raise too_many_values(numbers[index])
            with suppress(*_UNDECODABLE):
                values[index], long_texts[index] = _without_text(values[index], field)
    refused, count = {}, len(values)
    try:
        records = list(map(_decode, values))
    except _UNDECODABLE:
        decoded = list(map(record_or_reason, values))
        refused = {index: reason for index, reason in enumerate(decoded) if isinstance(reason, str)}
        records = [{} if isinstance(record, str) else record for record in decoded]
    values.clear()
    texts, metas = divide(numbers, records, refused, field)
    for index, text in long_texts.items():
        if text is not None and texts[index] is not None:
            texts[index] = text
    return Rows(numbers, texts, metas, count, size)


def _has_too_many_values(value: bytes) -> bool:
    if sum(map(value.count, b",[{")) <= MAX_VALUES:
        return False
    nesting = _Nesting()
    counts = (np.count_nonzero(nesting.scan(block)[1] >= 0) for block in blocks_of(io.BytesIO(value)))
    return any(total > MAX_VALUES for total in accumulate(counts))


def _without_text(value: bytes, field: TextField) -> tuple[bytes, bytes | None]:
    """The record with an empty text, and the text as UTF-8. As a `str`, one emoji would make it four times as large."""
    members = msgspec.json.decode(value, type=dict[str, msgspec.Raw])
    names = [name for name in field.among(members) if memoryview(members[name])[0] == ord('"')]
    if len(names) != 1 or len(field.paths) > 1 or field.is_all_meta:
        return value, None
    escaped, text, start = memoryview(members[names[0]])[1:-1], io.BytesIO(), 0
    while start < len(escaped):
        cut = _BETWEEN_CHARACTERS.search(escaped, start + BLOCK_BYTES)
        end = cut.start() if cut else len(escaped)
        text.write(msgspec.json.decode(b'"%s"' % escaped[start:end]).encode())
        start = end
    return encode_json(members | {names[0]: ""}), text.getvalue()


def record_or_reason(value: bytes) -> dict[str, Any] | str:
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
        plain = b"_" + block[1:] if self._escaping else block
        data = np.frombuffer(plain, np.uint8)
        quotes = np.flatnonzero(data == ord('"'))
        suspects = quotes[data[quotes - 1] == ord("\\")]
        if plain.endswith(b"\\") or (data[suspects - 2] == ord("\\")).any():
            data = np.frombuffer(plain := plain.replace(b"\\\\", b"__"), np.uint8)  # Slow, and seldom needed.
        self._escaping = plain.endswith(b"\\")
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
    stream: io.BufferedReader, is_array: bool, of_strings: bool, budget: ExpansionBudget
) -> Iterator[tuple[range, list[bytes], int]]:
    """Blocks of the array's elements, or else of the file's top-level values."""
    nesting, first, arrays = _Nesting(), 1, 0
    unfinished = bytearray()
    while block := stream.read(BLOCK_BYTES):
        places, steps, depths = nesting.scan(block)
        if is_array:  # Elements lie between the outer brackets and their commas.
            ends = places[(depths == 0) | ((depths == 1) & (steps >= 0))]
            arrays += int(np.count_nonzero((depths == 1) & (steps > 0)))
            if of_strings and arrays > 1:  # Each may be one record, of which only some strings are text.
                raise BadFileError("has more than one list of strings. Make each row an object with a text field.")
        else:
            ends = places[(depths == 0) & (steps < 0)] + 1
        starts = [0, *(ends + is_array).tolist()]
        values = [block[start:end] for start, end in zip(starts, ends.tolist(), strict=False)]
        if len(unfinished) + len(values[0] if values else block) > MAX_DOCUMENT_BYTES:
            raise too_large(first)
        size = len(block)
        budget.spend(size, len(values))
        if values:
            size += len(unfinished)
            values[0], unfinished = b"".join([unfinished, values[0]]), bytearray()
        unfinished += block[starts[-1] :]
        if not is_array:
            values = [value.lstrip(b", \t\r\n") for value in values]
        if values := [value for value in values if value and not value.isspace()]:
            first += len(values)
            yield range(first - len(values), first), values, size
    if nesting.depth or nesting.in_string or unfinished.strip():
        raise BadFileError(f"is truncated or corrupt: its brackets or quotes do not pair up after row {first - 1:,}")
