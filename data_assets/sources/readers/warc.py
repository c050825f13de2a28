"""The pages of a WARC file, and the texts of a WET file.

`fastwarc` finds the records. It takes a cut file for a whole one, so each record's length and the file's end are
checked here.
"""

import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastwarc.stream_io import BrotliReader, ChunkedReader
from fastwarc.warc import ArchiveIterator, HeaderMap, WarcRecord
from w3lib.encoding import html_to_unicode

from data_assets.sources.readers.records import encode_json
from data_assets.sources.readers.rows import BLOCK_BYTES, BadFileError, ExpansionBudget, Rows
from data_assets.sources.readers.streams import DECOMPRESSION_ERRORS, decompressed

MAX_PAGE_BYTES = 32_000_000  # As stored, and as decoded.
_MAX_HEADER_BYTES = 1 << 20
_END_BYTES = 64
_BLANK_LINE = b"\r\n\r\n"  # It ends a record's headers, and again its block.
_TYPES = {"warc": ("response", "resource"), "wet": ("conversion",)}
_STANDARD_TYPES = {"warcinfo", "request", "metadata", "revisit", "continuation", *_TYPES["warc"], *_TYPES["wet"]}
_HTML = re.compile(r"\s*(text/html|application/xhtml\+xml)\b", re.IGNORECASE)
_CHUNK_SIZE = re.compile(rb"[0-9a-fA-F]+[ \t]*[;\r\n]")


class _LeftOut(NamedTuple):
    reason: str


class _Reject(NamedTuple):
    reason: str


_TOO_LARGE = _Reject(f"a page of over {MAX_PAGE_BYTES // 10**6} MB")


class _Content:
    """The stream that `fastwarc` reads. It keeps the last bytes, and charges each one to the budget."""

    def __init__(self, stream: io.BufferedReader, budget: ExpansionBudget) -> None:
        self._stream, self._budget = stream, budget
        self._position, self._tail = 0, b""

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._budget.spend(len(data))
        self._position += len(data)
        self._tail = (self._tail + data[-4096:])[-4096:]
        return data

    def tell(self) -> int:
        return self._position

    def tail_from(self, position: int) -> bytes:
        return self._tail[position - self._position :]


def read_warc(stream: io.BufferedReader, kind: str, budget: ExpansionBudget, left_out: Counter[str]) -> Iterator[Rows]:
    """A row's number is its record's, among all of the file's records."""
    if not stream.peek(5).startswith(b"WARC/"):
        raise BadFileError(f'is not a {kind.upper()} file: it does not start with "WARC/".')
    held: list[tuple[int, bytes | None, bytes | str]] = []
    size, types = 0, set()
    for number, (name, headers, block) in enumerate(_records(stream, _TYPES[kind], budget), 1):
        types.add(name)
        found = _document(name, headers, block) if name in _TYPES[kind] else _LeftOut(f"{name} record")
        if isinstance(found, _LeftOut):
            left_out[found.reason] += 1
            continue
        text, meta = (None, found.reason) if isinstance(found, _Reject) else (found, _meta(headers))
        decoded = MAX_PAGE_BYTES if found is _TOO_LARGE else len(text or b"")
        budget.spend(max(decoded - len(block), 0))
        held.append((number, text, meta))
        if (size := size + decoded + len(meta)) >= BLOCK_BYTES:
            yield _rows(held, size)
            held, size = [], 0
    if held:
        yield _rows(held, size)
    other = "wet" if kind == "warc" else "warc"
    if _TYPES[other][0] in types and types.isdisjoint(_TYPES[kind]):
        raise BadFileError(f"has the records of a {other.upper()} file. Set `format: {other}`.")


def _rows(held: list[tuple[int, bytes | None, bytes | str]], size: int) -> Rows:
    numbers, texts, metas = zip(*held, strict=True)
    return Rows(numbers, list(texts), list(metas), len(held), size)


def _records(
    stream: io.BufferedReader, wanted: tuple[str, ...], budget: ExpansionBudget
) -> Iterator[tuple[str, HeaderMap, bytes]]:
    """Each record's type, headers and, if the type is wanted, its block, up to one byte over the limit."""
    content: Any = _Content(stream, budget)
    number, start, end = 0, 0, b""
    records = ArchiveIterator(content, parse_http=False, stream_detect=False, max_header_len=_MAX_HEADER_BYTES)
    for number, record in enumerate(records, 1):
        budget.spend(0, 1)
        headers, missing, start = record.headers, record.content_length, record.stream_pos
        name = (headers.get("WARC-Type") or "").lower()
        block = record.reader.read(min(missing, MAX_PAGE_BYTES + 1)) if name in wanted else b""
        missing, end = missing - len(block), _BLANK_LINE + block[-_END_BYTES:]
        while missing and (skipped := record.reader.read(min(missing, BLOCK_BYTES))):
            missing, end = missing - len(skipped), end[-_END_BYTES:] + skipped[-_END_BYTES:]
        if missing or not (headers.get("Content-Length") or "").isdigit():
            raise EOFError(f"record {number:,} is incomplete")
        yield name if name in _STANDARD_TYPES else "unknown", headers, block
    if end[-_END_BYTES:] + _BLANK_LINE not in content.tail_from(start):
        raise EOFError(f"record {number:,} is incomplete")


def _meta(headers: HeaderMap) -> bytes:
    url = headers.get("WARC-Target-URI")
    if url and url.startswith("<"):  # As wget writes it.
        url = url[1:].removesuffix(">")
    meta = {"url": url, "date": headers.get("WARC-Date")}
    if why := headers.get("WARC-Truncated"):
        meta["truncated"] = why
    return encode_json(meta)


def _document(name: str, headers: HeaderMap, block: bytes) -> bytes | _LeftOut | _Reject:
    content_type, codings = headers.get("Content-Type") or "", []
    is_too_large = len(block) > MAX_PAGE_BYTES
    if name == "conversion":
        if not content_type.lower().startswith("text/"):
            return _LeftOut("not text")
        return _TOO_LARGE if is_too_large else block
    if content_type.lower().startswith("application/http"):
        if not (response := _response(block)):
            return _Reject("malformed HTTP headers")
        status, http, block = response
        if status not in (200, 203):
            return _LeftOut(f"HTTP status {status}")
        content_type = "; ".join(http.get_multiple("Content-Type"))
        listed = ",".join(http.get_multiple("Content-Encoding") + http.get_multiple("Transfer-Encoding"))
        codings = listed.lower().replace(",", " ").split()
    if not _HTML.match(headers.get("WARC-Identified-Payload-Type") or content_type):
        return _LeftOut("not HTML")
    if headers.get("WARC-Segment-Number"):
        return _Reject("a page in several records")
    return _TOO_LARGE if is_too_large else _page(block, codings, content_type)


def _response(block: bytes) -> tuple[int, HeaderMap, bytes] | None:
    """The status, headers and body. They are parsed apart from the file, whose reader an error would stop."""
    record = WarcRecord()
    record.set_bytes_content(block)
    record.is_http = True
    try:
        record.parse_http(auto_decode="none", max_header_len=_MAX_HEADER_BYTES, quirks_mode=True)
    except OSError:
        return None
    status = record.http_headers.status_code
    return (status, record.http_headers, record.reader.read()) if status and status < 1000 else None


def _page(body: bytes, codings: list[str], content_type: str) -> bytes | _Reject:
    for coding in dict.fromkeys(reversed(codings)):
        try:
            body = _decoded(body, coding)
        except (OSError, *DECOMPRESSION_ERRORS):
            return _Reject(f"damaged {coding} encoding")
        if len(body) > MAX_PAGE_BYTES:
            return _TOO_LARGE
    return html_to_unicode(content_type, body)[1].encode()


def _decoded(body: bytes, coding: str) -> bytes:
    """Some crawlers store the decoded body under the server's headers, so a coding counts only if its mark is there."""
    most = MAX_PAGE_BYTES + 1
    if coding == "deflate":  # Servers send it with zlib's header and without.
        decoder = zlib.decompressobj(15 if body[:1] == b"\x78" else -15)
        body = decoder.decompress(body, most)
        if not decoder.eof and len(body) < most:
            raise EOFError
        return body
    reader: Any
    if coding == "chunked" and _CHUNK_SIZE.match(body):
        reader = ChunkedReader(io.BytesIO(body))
    elif coding in ("gzip", "x-gzip") and body.startswith(b"\x1f\x8b"):
        reader = decompressed(io.BytesIO(body), "gzip")
    elif coding == "zstd" and body.startswith(b"\x28\xb5\x2f\xfd"):
        reader = decompressed(io.BytesIO(body), "zstd")
    elif coding == "br":
        reader = BrotliReader(io.BytesIO(body))
    else:
        return body
    decoded = io.BytesIO()
    while decoded.tell() < most and (block := reader.read(BLOCK_BYTES)):
        decoded.write(block)
    return decoded.getvalue()
