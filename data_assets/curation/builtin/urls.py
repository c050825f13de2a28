"""`url`: drops documents by the user's lists of domains, URLs and words.

Domains and URLs are held as sorted 64-bit hashes, so an entry takes 8 bytes.
"""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import numpy as np
from xxhash import xxh3_64_intdigest

from data_assets.curation.drop import Drop
from data_assets.errors import UserError
from data_assets.sources.formats import format_of
from data_assets.sources.readers.streams import DECOMPRESSION_ERRORS, as_utf8, decompressed, whole_lines

Files = str | Sequence[str]

_URL = re.compile(r"(?:(?:[a-zA-Z][a-zA-Z0-9+.-]*:)?//)?(?:[^/\\?#]*@)?(\[[^\]/]*\]|[^/\\?#:]*)(?::\d*)?([^#]*)")
_DOMAIN = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\]")
_WORD = re.compile(r"[^\W_]+")
_COMMENT = re.compile(r"#(?<!\S#)[^\r\n]*")  # Not the # inside a URL.
_MAX_LABELS = 127  # In a domain name.


class UrlFilter:
    def __init__(self, domains: Files = (), urls: Files = (), words: Files = ()) -> None:
        if not (domains or urls or words):
            raise UserError("`url` needs a block list. Name a file in `domains`, `urls` or `words`.")
        self._domains = _Hashes(_entries(domains, _listed_domains))
        self._urls = _Hashes(_entries(urls, lambda line: [_address(line)]))
        self._phrases = {tuple(entry.split()) for entry in _entries(words, lambda line: [" ".join(_words(line))])}
        self._lengths = {len(phrase) for phrase in self._phrases} - {0}

    def __call__(self, meta: dict[str, Any]) -> bool | Drop:
        if not isinstance(url := meta.get("url"), str) or not url.strip():
            return Drop("no_url")
        labels = _divide(url)[0].split(".")[-_MAX_LABELS:]
        if any(".".join(labels[start:]) in self._domains for start in range(len(labels))):
            return Drop("domain")
        if _address(url) in self._urls:
            return Drop("url")
        words = _words(url)
        if any(words[at : at + length] in self._phrases for length in self._lengths for at in range(len(words))):
            return Drop("word")
        return True


class _Hashes:
    def __init__(self, entries: Iterable[str]) -> None:
        self._sorted = np.frombuffer(array("Q", map(xxh3_64_intdigest, map(str.encode, entries))), np.uint64)
        self._sorted.sort()

    def __contains__(self, entry: str) -> bool:
        wanted = np.uint64(xxh3_64_intdigest(entry.encode()))
        place = self._sorted.searchsorted(wanted)
        return bool(place < len(self._sorted) and self._sorted[place] == wanted)


def _divide(url: str) -> tuple[str, str]:
    """The host, in lower-case ASCII, and the path with the query."""
    found = _URL.match(url.strip())
    assert found  # Every part is optional.
    host = found[1].lower().strip(".")
    if not host.isascii() and len(host) < 256:
        with suppress(UnicodeError):
            host = host.encode("idna").decode()
    return host, found[2]


def _address(url: str) -> str:
    host, rest = _divide(url)
    return host.removeprefix("www.") + unquote(rest).rstrip("/")


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(unquote(text).casefold()))


def _listed_domains(line: str) -> list[str]:
    if _DOMAIN.fullmatch(line):
        return [line]
    names = line.split()
    if names[0] in ("0.0.0.0", "127.0.0.1", "255.255.255.255") or "::" in names[0]:  # A hosts file.
        del names[0]
    parts = [_divide(name.removeprefix("*.")) for name in names]
    if any(rest.strip("/") or not _DOMAIN.fullmatch(host) for host, rest in parts):
        raise ValueError(f"{line[:100]!r} is not a domain")
    return [host for host, _ in parts]


def _entries(files: Files, parse: Callable[[str], list[str]]) -> Iterator[str]:
    for path in [files] if isinstance(files, str) else files:
        try:
            with open(path, "rb") as file:
                stream = as_utf8(decompressed(file, format_of(path).compression))
                while block := whole_lines(stream):
                    for line in map(str.strip, _COMMENT.sub("", block.decode()).splitlines()):
                        if line:
                            yield from parse(line)
        except (OSError, ValueError, *DECOMPRESSION_ERRORS) as error:
            raise UserError(f"the block list {path} cannot be read: {error}") from None
