"""Files below a URL that fsspec opens, or below a folder, with retries."""

import os
import random
import shutil
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from data_assets.config.sources import without_credentials
from data_assets.errors import TransientError, UserError
from data_assets.store.durable import make_folder, sync, write_atomically

Result = TypeVar("Result")

CONNECTIONS = 32
# Seconds between attempts, on top of the driver's own retries. A run rides out an outage of some minutes.
PAUSES = (0.1, 0.3, 1, 3, 10, 30, 60, 60)
_FIRST_PAUSES = 2  # Until the server has answered once, a wrong address is the likelier cause.
_MISMATCHES = 3


class MismatchError(Exception):
    """What arrived does not have its hash."""


class Bucket:
    def __init__(self, url: str, options: Mapping[str, Any] | None = None) -> None:
        self._url, self._options = url, dict(options or {})
        self.location = without_credentials(url).rstrip("/")
        self._has_answered = False
        self._opened: dict[int, tuple[Any, str]] = {}  # By process, since a driver does not survive a fork.
        system, root = self._system()
        self.folder = Path(root) if "file" in system.protocol else None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": {}}

    def _system(self) -> tuple[Any, str]:
        if os.getpid() not in self._opened:
            import fsspec

            options: dict[str, Any] = {"use_listings_cache": False}
            if self._url.startswith(("s3://", "s3a://")):
                given = fsspec.config.conf.get("s3", {}) | self._options
                pool = {"max_pool_connections": CONNECTIONS} | given.get("config_kwargs", {})
                # Files are read side by side. To split each one too, the driver would first ask for its size.
                options |= {"max_concurrency": 1} | self._options | {"config_kwargs": pool}
            else:
                options |= self._options
            try:
                system, root = fsspec.url_to_fs(self._url, **options)
            except (ImportError, ValueError, TypeError) as error:
                raise UserError(f"{self.location} cannot be opened: {without_credentials(str(error))}") from None
            self._opened[os.getpid()] = system, root.rstrip("/")
        return self._opened[os.getpid()]

    def retried(self, name: str, request: Callable[[Any, str], Result]) -> Result:
        """`request` gets the file system and the file's path in it. A missing file raises `FileNotFoundError`."""
        system, root = self._system()
        attempt = mismatches = 0
        while True:
            try:
                result = request(system, f"{root}/{name}".rstrip("/"))
                self._has_answered = True
                return result
            except (FileNotFoundError, UserError):
                self._has_answered = True
                raise
            except MismatchError:
                if (mismatches := mismatches + 1) == _MISMATCHES:
                    raise
            except Exception as error:  # Each driver has errors of its own.
                message = f"{self.location}/{name}: {without_credentials(str(error)) or type(error).__name__}"
                if self.folder or _is_lasting(error):
                    raise UserError(message) from None
                if attempt == len(PAUSES if self._has_answered else PAUSES[:_FIRST_PAUSES]):
                    raise TransientError(f"{message} (tried {attempt + 1} times)") from None
                time.sleep(PAUSES[attempt] * random.SystemRandom().uniform(0.5, 1.5))
                attempt += 1

    def read(self, name: str) -> bytes | None:
        try:
            return bytes(self.retried(name, lambda system, path: system.cat_file(path)))
        except FileNotFoundError:
            return None

    def sizes(self, folder: str) -> dict[str, int]:
        """Of all files below `folder`, by their paths from the root."""
        try:
            found = self.retried(folder, lambda system, path: system.find(path, detail=True))
        except FileNotFoundError:
            return {}
        return {path[len(self._system()[1]) + 1 :]: info["size"] for path, info in found.items()}

    def names(self, folder: str = "") -> list[str]:
        try:
            paths = self.retried(folder, lambda system, path: system.ls(path, detail=False))
        except FileNotFoundError:
            return []
        own = f"{self._system()[1]}/{folder}".rstrip("/")  # A console may have made an object for the folder.
        return [path.rstrip("/").rpartition("/")[2] for path in paths if path.rstrip("/") != own]

    def write(self, name: str, data: bytes) -> None:
        if self.folder:
            write_atomically(self.folder / name, data)
        else:
            self.retried(name, lambda system, path: _with_parent(system, path).pipe_file(path, data))

    def upload(self, source: Path, name: str) -> None:
        if not self.folder:
            self.retried(name, lambda system, path: _with_parent(system, path).put_file(str(source), path))
            return
        make_folder((target := self.folder / name).parent)
        make_folder(self.folder / "scratch")
        draft = self.folder / "scratch" / f"draft-{uuid.uuid4().hex}"
        try:
            sync(shutil.copyfile(source, draft))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        sync(target.parent)

    def delete(self, name: str) -> None:
        self.retried(name, lambda system, path: system.rm_file(path))


def _with_parent(system: Any, path: str) -> Any:
    if not system.async_impl:  # Object stores have no folders, and would make a bucket.
        system.makedirs(path.rpartition("/")[0], exist_ok=True)
    return system


def _is_lasting(error: Exception) -> bool:
    lasting = PermissionError | TypeError | NotImplementedError
    return isinstance(error, lasting) or any(word in type(error).__name__ for word in ("Credential", "Validation"))
