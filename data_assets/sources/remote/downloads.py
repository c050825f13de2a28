"""Listing a remote source, and downloading its files."""

import hashlib
import io
import struct
from collections.abc import Callable
from pathlib import Path

from data_assets.config.sources import Source
from data_assets.sources.listing import left_out_counts, left_out_examples
from data_assets.sources.listing_cache import RemoteFile, RemoteListing
from data_assets.sources.path_filter import nothing_to_read
from data_assets.sources.remote.server import BrokenTransferError, Server, with_retries
from data_assets.store.durable import make_folder

_PARQUET_TAIL = struct.Struct("<I4s")  # The footer's length, and the magic number.
_MAX_FOOTER_BYTES = 1 << 28


def _server(source: Source) -> Server:
    if source.hub:
        from data_assets.sources.remote.hub import Hub

        return Hub(source)
    if str(source.path).lower().startswith(("http://", "https://")):
        from data_assets.sources.remote.web import WebServer

        return WebServer(source)
    from data_assets.sources.remote.buckets import Bucket

    return Bucket(source)


def list_remote(source: Source, settings: str, known: RemoteListing | None) -> RemoteListing:
    """With a `known` listing to fall back on, a server that is out of reach is not waited for."""
    server = _server(source)
    revision = with_retries(source.location, server.revision, wait=not known)
    if known and revision and revision == known.revision:
        return known
    wait = not known or bool(revision)
    files = with_retries(source.location, lambda: server.files(revision), wait=wait, progress=lambda: server.listed)
    counts, examples = left_out_counts(server.left_out), left_out_examples(server.left_out)
    if not files:
        raise nothing_to_read(source.location, source.files, counts)
    files.sort(key=lambda file: file.path)
    return RemoteListing(settings, revision, files, counts, examples, server.text_rows)


def download(source: Source, file: RemoteFile, revision: str, draft: Path, progress: Callable[[float], None]) -> None:
    """Fill `draft` with the verified file, keeping whatever an earlier try left in it."""
    server = _server(source)
    make_folder(draft.parent)

    def attempt() -> bool:
        """Whether the file is whole. A try that broke off after some progress is not held against the server."""
        with draft.open("ab") as stream:
            if file.size is None or stream.tell() >= file.size:  # Neither can be asked for the rest.
                stream.truncate(stream.seek(0))
            start = stream.tell()
            try:
                for block in server.read(file, revision, start) if file.size != 0 else ():
                    stream.write(block)
                    if file.size and stream.tell() > file.size:
                        break
                    progress(stream.tell() / file.size if file.size else 0)
            except Exception:
                if file.size and start + file.size // 100 < stream.tell() < file.size:
                    return False
                raise
        if problem := _mismatch(draft, file):
            draft.unlink()
            raise BrokenTransferError(problem)
        return True

    while not with_retries(f"{file.path} of {source.location}", attempt):
        pass


def _mismatch(draft: Path, file: RemoteFile) -> str | None:
    size = draft.stat().st_size
    if file.size is not None and size != file.size:
        return f"{size:,} bytes arrived, not the {file.size:,} that were listed"
    kind, _, expected = file.version.partition(":")
    if kind not in ("sha256", "git"):
        return None
    hasher = hashlib.sha256() if kind == "sha256" else hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
    with draft.open("rb") as stream:
        found = hashlib.file_digest(stream, lambda: hasher).hexdigest()
    return None if found == expected else "what arrived does not have the hash that was listed"


def parquet_rows(source: Source, file: RemoteFile, revision: str) -> int:
    """From the footer alone."""
    import pyarrow.parquet as pq

    server, size = _server(source), file.size or 0

    def attempt() -> int:
        length, magic = _PARQUET_TAIL.unpack(b"".join(server.read(file, revision, size - _PARQUET_TAIL.size)))
        if magic != b"PAR1" or length > min(size - _PARQUET_TAIL.size, _MAX_FOOTER_BYTES):
            raise ValueError("it is truncated, or not a Parquet file")
        footer = b"".join(server.read(file, revision, size - _PARQUET_TAIL.size - length))
        return int(pq.read_metadata(io.BytesIO(footer)).num_rows)

    return with_retries(f"{file.path} of {source.location}", attempt)
