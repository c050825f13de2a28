"""A file's bytes as a stream, as lines, and as plain text.

They are decompressed in bounded steps, and never end early without an error.
"""

import bz2
import codecs
import io
import lzma
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, cast

import numpy as np
import zstandard
from isal import isal_zlib

from data_assets.sources.readers.rows import BLOCK_BYTES, MAX_DOCUMENT_BYTES, ExpansionBudget, Rows, too_large

_GZIP_ERROR = cast(type[Exception], isal_zlib.error)  # Its stub calls it an instance.
DECOMPRESSION_ERRORS = (EOFError, zlib.error, _GZIP_ERROR, lzma.LZMAError, zstandard.ZstdError)
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
BUFFER_BYTES = 1 << 16
_NO_FIELDS = b"{}"
_ZSTD_WINDOW_BYTES = 1 << 31
# The gzip and zstd decoders return all they can, so they are fed no more than could become about 100 MB.
_INPUT_BYTES = {"gzip": 1 << 16, "zstd": 1 << 12, "bz2": 1 << 16, "xz": 1 << 16}


class _Joined(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        filled = 0
        while filled < len(target):
            if not self._rest:
                if (block := next(self._blocks, None)) is None:
                    break
                self._rest = memoryview(block)
            count = min(len(self._rest), len(target) - filled)
            target[filled : filled + count] = self._rest[:count]
            self._rest, filled = self._rest[count:], filled + count
        return filled


def _decoders(compression: str) -> Callable[[], Any]:
    if compression == "zstd":
        return zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW_BYTES).decompressobj
    if compression == "gzip":
        return partial(isal_zlib.decompressobj, wbits=31)
    return bz2.BZ2Decompressor if compression == "bz2" else lzma.LZMADecompressor


def _expand(stream: IO[bytes], compression: str) -> Iterator[bytes]:
    """Frame after frame. The libraries' own file objects pass over a cut zstd frame, or a damaged bz2 or xz one."""
    start, decoder = _decoders(compression), None
    while data := stream.read(_INPUT_BYTES[compression]):
        while data:
            decoder = decoder or start()
            if compression in ("gzip", "zstd"):
                yield decoder.decompress(data)
            else:
                yield decoder.decompress(data, BLOCK_BYTES)
                while not decoder.eof and not decoder.needs_input:
                    yield decoder.decompress(b"", BLOCK_BYTES)
            data, decoder = (decoder.unused_data, None) if decoder.eof else (b"", decoder)
    if decoder:
        raise EOFError(f"its {compression} data stops in mid-frame")


def decompressed(stream: IO[bytes], compression: str | None) -> io.BufferedReader:
    raw: Any = _Joined(_expand(stream, compression)) if compression else stream
    return raw if isinstance(raw, io.BufferedReader) else io.BufferedReader(raw, BUFFER_BYTES)


def as_utf8(stream: io.BufferedReader) -> io.BufferedReader:
    """Without its byte order mark. UTF-16, as Windows tools write it, has one."""
    start = stream.peek(3)[:3]
    if start == codecs.BOM_UTF8:
        stream.read(3)
    elif start.startswith(_UTF16_MARKS):
        texts = codecs.iterdecode(blocks_of(stream), "utf-16", "surrogatepass")
        return concatenated(text.encode(errors="surrogatepass") for text in texts)
    return stream


def concatenated(blocks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Joined(blocks), BUFFER_BYTES)


def blocks_of(stream: IO[bytes], start: bytes = b"") -> Iterator[bytes]:
    """`start` has been read from the stream already."""
    yield from iter(partial(io.BytesIO(start).read, BLOCK_BYTES), b"")
    yield from iter(partial(stream.read, BLOCK_BYTES), b"")


def whole_lines(stream: io.BufferedReader) -> bytes:
    """The next block, up to the end of a line unless that line is over the limit. A line ends in LF, CR LF or CR."""
    last = stream.read(BLOCK_BYTES)
    block = io.BytesIO(last)
    block.seek(0, io.SEEK_END)
    while last and not last.endswith((b"\n", b"\r")) and block.tell() <= MAX_DOCUMENT_BYTES + BLOCK_BYTES:
        ahead = stream.peek(1)
        ends = [found + 1 for found in map(ahead.find, b"\n\r") if found >= 0]
        block.write(last := stream.read(min(ends, default=len(ahead))))
    for following in b"\r\n" if last.endswith(b"\r") else b"":
        if stream.peek(1)[:1] == bytes([following]):
            block.write(stream.read(1))
    return block.getvalue()


@dataclass(slots=True)
class Lines:
    """A block of whole lines, not yet split."""

    first: int  # The number of its first line.
    data: bytes
    _count: int = 0

    @property
    def count(self) -> int:
        self._count = self._count or _count_lines(self.data)
        return self._count

    def take(self) -> tuple[Sequence[int], list[bytes], int]:
        """The lines that are not blank: their numbers, the lines with their ends, and the block's size.

        The block is left empty, since one line may be 256 MB.
        """
        data, self.data = self.data, b""
        if b"\r" in data:  # Windows makes CR CR LF of CR LF in text mode.
            lines = data.replace(b"\r\r\n", b"\r\n").splitlines(keepends=True)
        else:
            lines = io.BytesIO(data).readlines()
        self._count = self._count or len(lines)
        numbers = range(self.first, self.first + self._count)
        if not any(map(bytes.isspace, lines)):
            return numbers, lines, len(data)
        filled = [number for number, line in zip(numbers, lines, strict=True) if not line.isspace()]
        return filled, [line for line in lines if not line.isspace()], len(data)


def line_blocks(stream: io.BufferedReader, budget: ExpansionBudget) -> Iterator[Lines]:
    first = 1
    while (block := Lines(first, whole_lines(stream))).data:
        if len(block.data) > MAX_DOCUMENT_BYTES and _last_line_bytes(block.data) > MAX_DOCUMENT_BYTES:
            raise too_large(first + block.count - 1)
        budget.spend(len(block.data))
        yield block
        budget.spend(0, block.count)  # If the block has been split by now, it need not be counted.
        first += block.count


def _count_lines(block: bytes) -> int:
    data = np.frombuffer(block, np.uint8)
    feeds = data == ord("\n")
    count = np.count_nonzero(feeds) + (not block.endswith((b"\n", b"\r")))
    if b"\r" in block:
        returns = data == ord("\r")
        pairs = returns[:-1] & feeds[1:]
        count += np.count_nonzero(returns) - np.count_nonzero(pairs) - np.count_nonzero(returns[:-2] & pairs[1:])
    return int(count)


def _last_line_bytes(block: bytes) -> int:
    return len(block) - 1 - max(block.rfind(end, 0, -3) for end in (b"\n", b"\r"))


def whole_document(stream: IO[bytes], budget: ExpansionBudget) -> Rows:
    data = stream.read(BLOCK_BYTES)
    if len(data) == BLOCK_BYTES:  # Asking for the limit at once would reserve that much for every small file.
        data += stream.read(max(MAX_DOCUMENT_BYTES + 1 - BLOCK_BYTES, 0))
    if len(data) > MAX_DOCUMENT_BYTES:
        raise too_large(1)
    budget.spend(len(data), 1)
    text = data.removeprefix(codecs.BOM_UTF8)
    if data.startswith(_UTF16_MARKS):
        with suppress(UnicodeError):  # It is then rejected, as not UTF-8.
            text = data.decode("utf-16").encode()
    return Rows((1,), [text], [_NO_FIELDS], 1, len(data))


def line_documents(block: Lines) -> Rows:
    numbers, lines, size = block.take()
    lines[:] = [line.rstrip(b"\r\n") for line in lines]
    return Rows(numbers, lines, [_NO_FIELDS] * len(lines), len(lines), size)
