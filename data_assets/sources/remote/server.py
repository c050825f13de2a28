"""What the kinds of remote source have in common."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator

from data_assets.config.sources import Source
from data_assets.sources.picking import Picker
from data_assets.store.surveys import RemoteFile


class Server(ABC):
    def __init__(self, source: Source) -> None:
        self.source = source
        self.left_out: Counter[str] = Counter()

    def revision(self) -> str:
        """The version of the whole source, if it has one. Its files are not listed again while that stands."""
        return ""

    @abstractmethod
    def files(self, revision: str) -> list[RemoteFile]:
        """Those that the source's settings pick."""

    @abstractmethod
    def read(self, file: RemoteFile, revision: str, start: int) -> Iterator[bytes]:
        """The file's bytes from `start` on. Raises `TransientError` if it is no longer the version that was listed."""

    def _picked(self, files: Iterable[RemoteFile], within: str = "") -> list[RemoteFile]:
        picker = Picker(self.source.files, self.source.exclude, within)
        reasons = [(file, picker.entry(file.path)) for file in files]
        self.left_out = Counter(reason for _, reason in reasons if reason)
        return [file for file, reason in reasons if not reason]
