"""Files at http and https URLs. A web server cannot be listed, so the URL names each file, with braces for many."""

import posixpath
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from urllib.parse import unquote, urlsplit

import httpx2

from data_assets.errors import TransientError, UserError
from data_assets.sources.formats import KNOWN_ENDINGS, format_of
from data_assets.sources.globs import expand_braces
from data_assets.sources.remote.server import TIMEOUT_SECONDS, Server
from data_assets.store.hashing import digest
from data_assets.store.surveys import RemoteFile

_PARALLEL_REQUESTS = 8


def range_headers(start: int, end: int | str = "") -> dict[str, str]:
    return {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-{end}"} if start or end != "" else {})


def body_from(response: httpx2.Response, start: int) -> Iterator[bytes]:
    """As stored, even if marked as gzip-encoded. A server that knows no ranges sends the bytes before `start` too."""
    unwanted = 0 if response.status_code == 206 else start
    for block in response.iter_raw():
        yield block[unwanted:]
        unwanted = max(unwanted - len(block), 0)


def changed_on_server(file: RemoteFile) -> TransientError:
    return TransientError(f"{file.path} changed on its server after it was listed. Build again.")


@cache
def _client() -> httpx2.Client:
    return httpx2.Client(follow_redirects=True, timeout=TIMEOUT_SECONDS)


class WebServer(Server):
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
            if not path or not (self.source.files or format_of(path).kind):
                raise UserError(f"{self.source.location} must name files that end in {KNOWN_ENDINGS}")
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as threads:
            return list(threads.map(self._probe, self._urls))

    def _probe(self, path: str) -> RemoteFile:
        # Not HEAD: a signed URL allows one method.
        with _client().stream("GET", self._urls[path], headers=range_headers(0, 0)) as response:
            if response.status_code == 416:
                return RemoteFile(path, 0, "empty")
            return self._described(path, response.raise_for_status())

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
            if self._described(file.path, response.raise_for_status()).version != file.version:
                raise changed_on_server(file)
            yield from body_from(response, start)
