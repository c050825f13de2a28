"""What the kinds of remote source have in common: their interface, and the retry policy.

A rate limit is waited out, and an error of the server or the network gets a few tries.
"""

import re
import sys
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import httpx2
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

from data_assets.config.sources import Source, without_credentials
from data_assets.errors import TransientError, UserError
from data_assets.sources.formats import format_of
from data_assets.sources.listing_cache import RemoteFile
from data_assets.sources.path_filter import PathFilter
from data_assets.terminal import printable

Result = TypeVar("Result")

TIMEOUT_SECONDS = 30
BACKOFF_SECONDS = (1, 2, 4, 8)
RATE_LIMIT_WAITS = 6
LONGEST_WAIT_SECONDS = 600
_TRANSIENT_NAMES = re.compile("Connection|Timeout|Transport|Payload|BrokenTransfer")
_TRANSIENT_S3_CODES = ("SlowDown", "RequestTimeout", "InternalError")  # These may come with another status.


class BrokenTransferError(Exception):
    """The bytes that arrived are not the file's."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def response_of(error: BaseException) -> httpx2.Response | None:
    """Libraries wrap HTTP errors in their own."""
    responses = (getattr(each, "response", None) for each in causes(error))
    return next((response for response in responses if isinstance(response, httpx2.Response)), None)


def with_retries(
    what: str, attempt: Callable[[], Result], *, wait: bool = True, progress: Callable[[], int] = int
) -> Result:
    """Any failure ends as a `UserError` about `what`, with no credentials in it.

    The tries are counted afresh whenever `progress` has grown.
    """
    pauses, waits, reached = list(BACKOFF_SECONDS if wait else ()), RATE_LIMIT_WAITS * wait, 0
    while True:
        try:
            return attempt()
        except UserError:
            raise
        except Exception as error:  # Each fsspec driver has its own.
            response = response_of(error)
            if not _is_transient(error, response):
                raise UserError(f"{what}: {_describe(error, response)}") from None
            if progress() > reached:
                pauses, waits, reached = list(BACKOFF_SECONDS), RATE_LIMIT_WAITS, progress()
            if response and response.status_code == 429 and waits:
                waits -= 1
                seconds = min(_asked_wait(response), LONGEST_WAIT_SECONDS)
                print(f"{printable(what)}: rate limited, waiting {seconds} s", file=sys.stderr)
                time.sleep(seconds)
            elif pauses:
                time.sleep(pauses.pop(0))
            else:
                raise TransientError(f"{what}: {_describe(error, response)}. Try again later.") from None


def _is_transient(error: Exception, response: httpx2.Response | None) -> bool:
    if response:
        return _is_transient_status(response.status_code)
    for each in causes(error):
        if isinstance(answer := getattr(each, "response", None), dict):  # As botocore gives it, for S3.
            status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return _is_transient_status(status) or answer.get("Error", {}).get("Code") in _TRANSIENT_S3_CODES
        # As the drivers for Google Cloud and Azure, and aiohttp, give it.
        if any(_is_transient_status(getattr(each, name, None)) for name in ("code", "status_code", "status")):
            return True
    # By name, since each driver's library has classes of its own for these.
    kinds = (kind.__name__ for each in causes(error) for kind in type(each).__mro__)
    return any(_TRANSIENT_NAMES.search(name) for name in kinds)


def _is_transient_status(status: object) -> bool:
    return status in (408, 429) or status in range(500, 600)


def _asked_wait(response: httpx2.Response) -> int:
    if limit := parse_ratelimit_headers(response.headers):
        return int(limit.reset_in_seconds) + 1
    asked = response.headers.get("Retry-After", "")
    return int(asked) if asked.isdecimal() else 30


def _describe(error: Exception, response: httpx2.Response | None) -> str:
    if response:
        return f"the server answered {response.status_code} {response.reason_phrase}"
    if isinstance(error, FileNotFoundError):
        return "it does not exist"
    return without_credentials(str(error).strip().partition("\n")[0].rstrip(".")) or type(error).__name__


class Server(ABC):
    def __init__(self, source: Source) -> None:
        self.source = source
        self.left_out: dict[str, list[str]] = defaultdict(list)  # Paths by reason.
        self.text_rows: str | None = None
        self.listed = 0  # Files that the next call of `files` need not ask about again.

    def revision(self) -> str:
        """The version of the whole source, if it has one. Its files are not listed again while that stands."""
        return ""

    @abstractmethod
    def files(self, revision: str) -> list[RemoteFile]:
        """Those that the source's settings pick. After a transient error, it is called again."""

    @abstractmethod
    def read(self, file: RemoteFile, revision: str, start: int) -> Iterator[bytes]:
        """The file's bytes from `start` on. Raises `TransientError` if it is no longer the version that was listed."""

    def _can_read(self, path: str) -> bool:
        return bool(self.source.files or format_of(path, self.source.format).kind)

    def _picked(self, files: Iterable[RemoteFile], within: str = "") -> list[RemoteFile]:
        path_filter = PathFilter(self.source.files, self.source.exclude, within, any_ending=bool(self.source.format))
        picked, self.left_out = [], defaultdict(list)
        for file in files:
            if reason := path_filter.entry(file.path):
                self.left_out[reason].append(file.path)
            else:
                picked.append(file)
        return picked
