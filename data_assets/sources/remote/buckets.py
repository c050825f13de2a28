"""Files behind an fsspec driver: s3, gs, sftp and the rest."""

from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import Any

import fsspec

from data_assets.errors import UserError
from data_assets.sources.listing_cache import RemoteFile
from data_assets.sources.path_filter import has_wildcards
from data_assets.sources.remote.server import Server
from data_assets.sources.remote.web import changed_on_server

_BLOCK_BYTES = 16 << 20
_VERSION_FIELDS = ("ETag", "etag", "blob_id", "LastModified", "last_modified", "updated", "mtime", "modify", "created")


def _described(path: str, info: dict[str, Any]) -> RemoteFile:
    version = next((info[name] for name in _VERSION_FIELDS if info.get(name)), "")
    return RemoteFile(path, info["size"], f"fs:{version}")


def _type_of(system: Any, path: str) -> str | None:
    """Not `isfile` or `isdir`, which answer no when the server fails."""
    try:
        return str(system.info(path)["type"])
    except FileNotFoundError:
        return None


def _files_below(system: Any, folder: str) -> dict[str, Any]:
    """`find` gives nothing for a folder that is missing or fails, unless the driver lists a whole prefix at once."""
    entries = system.ls(folder, detail=True)
    if system.async_impl:  # As those of object stores are.
        return dict(system.find(folder, detail=True))
    found: dict[str, Any] = {}
    for info in entries:
        name = info["name"].rstrip("/")
        found |= _files_below(system, name) if info["type"] == "directory" and name != folder else {name: info}
    return found


class Bucket(Server):
    @cached_property
    def _place(self) -> tuple[Any, str, str]:
        """The file system, the folder that paths inside the source start at, and the rest of the URL."""
        options = {"use_listings_cache": False} | self.source.storage_options
        try:
            system, path = fsspec.url_to_fs(self.source.path, **options)
        except ImportError as error:
            raise UserError(f"{self.source.location} needs a driver that is not installed. {error}") from None
        path = path.rstrip("/")
        if _type_of(system, path) == "file":
            root, _, rest = path.rpartition("/")
        elif has_wildcards(path) and _type_of(system, path) != "directory":
            root = "/".join(takewhile(lambda step: not has_wildcards(step), path.split("/")))
            rest = path[len(root) :].lstrip("/")
        else:
            root, rest = path, ""
        return system, root, rest

    def files(self, revision: str) -> list[RemoteFile]:
        system, root, rest = self._place
        if rest and _type_of(system, f"{root}/{rest}") == "file":
            return [_described(rest, system.info(f"{root}/{rest}"))] if self._can_read(rest) else []
        found = _files_below(system, root)
        files = (
            _described(name[len(root) :].lstrip("/"), info)
            for name, info in found.items()
            if info["type"] == "file" and not name.endswith("/")
        )
        return self._picked(files, rest)

    def read(self, file: RemoteFile, revision: str, start: int) -> Iterator[bytes]:
        system, root, _ = self._place
        place = f"{root}/{file.path}"

        def require_unchanged() -> None:
            now = _described(file.path, system.info(place))
            if (now.size, now.version) != (file.size, file.version):
                raise changed_on_server(file)

        require_unchanged()
        with system.open(place, "rb", cache_type="none") as stream:
            if start:
                stream.seek(start)
            while block := stream.read(_BLOCK_BYTES):
                yield block
        require_unchanged()
