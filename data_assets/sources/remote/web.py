"""Files at http and https URLs. A web server cannot be listed, so the URL names each file, with braces for many."""

import posixpath
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from itertools import chain, islice
from urllib.parse import unquote, urlsplit

import httpx2

from data_assets.config.sources import Source
from data_assets.errors import TransientError, UserError
from data_assets.sources.formats import KNOWN_ENDINGS, format_of
from data_assets.sources.listing_cache import RemoteFile
from data_assets.sources.path_filter import UNKNOWN_ENDING_ADVICE, expand_braces
from data_assets.sources.remote.server import TIMEOUT_SECONDS, BrokenTransferError, Server
from data_assets.store.hashing import digest

_PARALLEL_REQUESTS = 8
_DECODED = ":decoded"  # Ends the version of a file that its server sends gzip-encoded.
_GZIP_MAGIC = b"\x1f\x8b"
_BLOCK_BYTES = 1 << 20


def range_headers(start: int, end: int | str = "") -> dict[str, str]:
    return {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-{end}"} if start or end != "" else {})


def is_encoded(response: httpx2.Response) -> bool:
    """Some servers encode though they were asked not to, and buckets send a file as it was uploaded."""
    return response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip")


def body_from(response: httpx2.Response, start: int, *, decode: bool) -> Iterator[bytes]:
    """A server that knows no ranges sends the bytes before `start` too."""
    unwanted = 0 if response.status_code == 206 else start
    for block in _gunzipped(response.iter_raw()) if decode else response.iter_raw():
        yield block[unwanted:]
        unwanted = max(unwanted - len(block), 0)


def _gunzipped(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Not httpx's decoder, which accepts a stream that is cut short."""
    decoder = zlib.decompressobj(wbits=31)
    for data in blocks:
        while data:
            decoder = zlib.decompressobj(wbits=31) if decoder.eof else decoder
            yield decoder.decompress(data, _BLOCK_BYTES)
            data = decoder.unused_data if decoder.eof else decoder.unconsumed_tail
    if not decoder.eof:
        raise BrokenTransferError("its gzip encoding is cut short")


def changed_on_server(file: RemoteFile) -> TransientError:
    return TransientError(f"{file.path} changed on its server after it was listed. Build again.")


@cache
def _client() -> httpx2.Client:
    return httpx2.Client(follow_redirects=True, timeout=TIMEOUT_SECONDS)


class WebServer(Server):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._files: dict[str, RemoteFile] = {}

    @cached_property
    def _urls(self) -> dict[str, str]:
        """By path inside the source, which starts at the last folder before any braces."""
        given = str(self.source.path)
        try:
            httpx2.URL(given)
        except httpx2.InvalidURL:  # Its message may quote part of a password.
            raise UserError(f"{self.source.location} is not a valid URL. Percent-encode any password.") from None
        if "*" in urlsplit(given).path:
            raise UserError("a web server cannot be listed. Name the files with braces, such as {00..29}.jsonl.zst.")
        root = posixpath.dirname(urlsplit(given).path.partition("{")[0])
        return {unquote(urlsplit(url).path[len(root) :].lstrip("/")): url for url in expand_braces(given)}

    def files(self, revision: str) -> list[RemoteFile]:
        for path in self._urls:
            if not path or not self._can_read(path):
                raise UserError(
                    f"{self.source.location} must name files that end in {KNOWN_ENDINGS}. {UNKNOWN_ENDING_ADVICE}"
                )

        def probe(path: str) -> None:
            self._files[path] = self._probe(path)

        try:
            with ThreadPoolExecutor(_PARALLEL_REQUESTS) as threads:
                list(threads.map(probe, [path for path in self._urls if path not in self._files]))
        finally:
            self.listed = len(self._files)
        return list(self._files.values())

    def _probe(self, path: str) -> RemoteFile:
        # Not HEAD: a signed URL allows one method.
        with _client().stream("GET", self._urls[path], headers=range_headers(0, 0)) as response:
            if response.status_code == 416:
                return RemoteFile(path, 0, "empty")
            if response.status_code == 404 and len(self._urls) > 1:
                raise UserError(f"{path} of {self.source.location}: the server answered 404 Not Found")
            file = self._described(path, response.raise_for_status())
            if not is_encoded(response):
                return file
        # The size and the ranges are then the encoding's, so the file is asked for whole.
        with _client().stream("GET", self._urls[path], headers=range_headers(0)) as response:
            file = self._described(path, response.raise_for_status())
            if not is_encoded(response):
                return file
            if format_of(path).compression == "gzip":  # The header may only repeat what the ending says.
                start = islice(chain.from_iterable(body_from(response, 0, decode=True)), len(_GZIP_MAGIC))
                if bytes(start) != _GZIP_MAGIC:
                    return file
        return RemoteFile(path, None, file.version + _DECODED)

    def _described(self, path: str, response: httpx2.Response) -> RemoteFile:
        headers = response.headers
        if headers.get("Content-Type", "").startswith("text/html") and not self.source.files:
            raise UserError(f"{self.source.location} gives a web page, not {path}. Use the link to the raw file.")
        size = headers.get("Content-Range" if response.status_code == 206 else "Content-Length", "").rpartition("/")[2]
        # Without an ETag, the query may be all that tells two files apart.
        version = headers.get("ETag") or digest(headers.get("Last-Modified"), urlsplit(self._urls[path]).query)
        return RemoteFile(path, int(size) if size.isdecimal() else None, f"web:{version}")

    def read(self, file: RemoteFile, revision: str, start: int) -> Iterator[bytes]:
        with _client().stream("GET", self._urls[file.path], headers=range_headers(start)) as response:
            version = self._described(file.path, response.raise_for_status()).version
            if version != file.version.removesuffix(_DECODED):
                raise changed_on_server(file)
            # A server may encode a whole file and not a range of it, which is all that the listing saw.
            is_wrapped = file.version.endswith(_DECODED) or format_of(file.path).compression != "gzip"
            yield from body_from(response, start, decode=is_wrapped and is_encoded(response))
