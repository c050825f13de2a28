"""A file's bytes as a stream: decompressed in bounded steps, and never ending early without an error."""

import bz2
import codecs
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import zstandard

from data_assets.sources.readers.rows import BLOCK_BYTES, MAX_DOCUMENT_BYTES, Allowance, too_large

DECOMPRESSION_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
BUFFER_BYTES = 1 << 16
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
        return partial(zlib.decompressobj, wbits=31)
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
    elif start.startswith(UTF16_MARKS):
        texts = codecs.iterdecode(iter(partial(stream.read, BLOCK_BYTES), b""), "utf-16", "surrogatepass")
        return io.BufferedReader(_Joined(text.encode(errors="surrogatepass") for text in texts), BUFFER_BYTES)
    return stream


def whole_lines(stream: IO[bytes]) -> bytes:
    """The next block, up to the end of a line unless that line is over the limit."""
    block = stream.read(BLOCK_BYTES)
    return block if block.endswith(b"\n") else block + stream.readline(MAX_DOCUMENT_BYTES + 1)


def numbered_lines(stream: IO[bytes], allowance: Allowance) -> Iterator[tuple[list[int] | range, list[bytes], int]]:
    """Blocks of the lines that are not blank: their numbers, the lines with their ends, and their size."""
    first = 1
    while block := stream.read(BLOCK_BYTES):
        lines = io.BytesIO(block).readlines()
        rest = b"" if block.endswith(b"\n") else stream.readline(MAX_DOCUMENT_BYTES + 1)
        if len(lines[-1]) + len(rest) > MAX_DOCUMENT_BYTES:
            raise too_large(first + len(lines) - 1)
        lines[-1] += rest
        size = len(block) + len(rest)
        allowance.spend(size, len(lines))
        numbers: list[int] | range = range(first, first + len(lines))
        first += len(lines)
        if any(map(bytes.isspace, lines)):
            numbers = [number for number, line in zip(numbers, lines, strict=True) if not line.isspace()]
            lines = [line for line in lines if not line.isspace()]
        if lines:
            yield numbers, lines, size
