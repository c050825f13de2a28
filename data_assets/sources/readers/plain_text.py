"""Files that are one document, or one on each line."""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from data_assets.sources.readers.rows import BLOCK_BYTES, MAX_DOCUMENT_BYTES, Allowance, Rows, too_large
from data_assets.sources.readers.streams import UTF16_MARKS, numbered_lines

_NO_FIELDS = b"{}"


def whole_document(stream: IO[bytes], allowance: Allowance) -> Rows:
    data = stream.read(BLOCK_BYTES)
    if len(data) == BLOCK_BYTES:  # Asking for the limit at once would reserve that much for every small file.
        data += stream.read(max(MAX_DOCUMENT_BYTES + 1 - BLOCK_BYTES, 0))
    if len(data) > MAX_DOCUMENT_BYTES:
        raise too_large(1)
    allowance.spend(len(data), 1)
    text = data.removeprefix(codecs.BOM_UTF8)
    if data.startswith(UTF16_MARKS):
        with suppress(UnicodeError):  # It is then rejected, as not UTF-8.
            text = data.decode("utf-16").encode()
    return Rows((1,), [text], [_NO_FIELDS], 1, len(data))


def line_documents(stream: IO[bytes], allowance: Allowance) -> Iterator[Rows]:
    for numbers, lines, size in numbered_lines(stream, allowance):
        texts = [line.removesuffix(b"\n").removesuffix(b"\r") for line in lines]
        yield Rows(numbers, texts, [_NO_FIELDS] * len(texts), len(lines), size)
