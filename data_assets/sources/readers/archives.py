"""The members of tar and zip archives. Nothing is unpacked: a member's name is only ever a label."""

import tarfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple, TypeVar

from data_assets.sources.readers.json_rows import record_or_reason
from data_assets.sources.readers.records import encode_json
from data_assets.sources.readers.rows import BLOCK_BYTES, MAX_VALUES, BadFileError, ExpansionBudget, Rows
from data_assets.sources.readers.streams import blocks_of, concatenated

ARCHIVE_ERRORS = (tarfile.TarError, zipfile.BadZipFile)
_TAR_BUFFER_BYTES = 1 << 16
_ZIP_ENCRYPTED = 1
_ZIP_LINK = 0o12


class Member(NamedTuple):
    name: str  # Relative, with no `..`.
    label: str  # The name, numbered if an earlier member has it too: ids are made from this.
    size: int
    stream: IO[bytes] | None  # None for a link or a device.


def members(stream: IO[bytes], kind: str, budget: ExpansionBudget) -> Iterator[Member]:
    seen: Counter[str] = Counter()
    for given, size, content in _tar_members(stream, budget) if kind == "tar" else _zip_members(stream):
        steps = given.encode(errors="backslashreplace").decode().replace("\\", "/").split("/")
        name = label = "/".join(step for step in steps if step not in ("", ".", "..")) or "unnamed"
        while label in seen:
            seen[name] += 1
            label = f"{name}#{seen[name]}"
        seen[label] += 1
        yield Member(name, label, size, content)


def _tar_members(stream: IO[bytes], budget: ExpansionBudget) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    with tarfile.open(fileobj=stream, mode="r|", bufsize=_TAR_BUFFER_BYTES, encoding="utf-8") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            budget.spend(tarfile.BLOCKSIZE, 1)
            if not member.isdir():
                yield member.name, member.size, archive.extractfile(member) if member.isreg() else None
        # `tarfile` takes a missing or damaged header for the end. The real end is followed by zeros alone.
        padding = 0
        while block := archive.fileobj.read(BLOCK_BYTES):
            budget.spend(len(block))
            if block.strip(b"\0"):
                raise EOFError("a tar header is damaged")
            padding += len(block)
        if not padding:
            raise EOFError("the tar archive has no end marker")


def _zip_members(stream: IO[bytes]) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    with zipfile.ZipFile(stream) as archive:
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            # `zipfile` expands the other methods with no bound on memory.
            if member.flag_bits & _ZIP_ENCRYPTED or member.compress_type not in (
                zipfile.ZIP_STORED,
                zipfile.ZIP_DEFLATED,
            ):
                raise BadFileError("is encrypted, or compressed with something other than Deflate. Unpack it first.")
            if member.external_attr >> 28 == _ZIP_LINK:
                yield member.filename, 0, None
            elif not member.is_dir():
                with archive.open(member) as content:
                    yield member.filename, member.file_size, content


Entry = tuple[str, str, str, IO[bytes]]  # A member's path, split, name and content.
Found = TypeVar("Found", bound=tuple[str, str, Rows])

_META_BYTES = MAX_VALUES  # No more than this can hold too many values.


def read_samples(entries: Iterable[Entry], read: Callable[[Entry], Iterator[Found]]) -> Iterator[Found]:
    """A tar cannot be rewound, so a member that may be half of a pair is held until the next is seen."""
    held: Iterable[Found] = ()
    held_stem, held_ending, meta = "", "", b""
    for path, split, name, content in entries:
        stem, _, ending = name.rpartition(".")
        ending = ending.lower()
        is_pair = stem == held_stem and {ending, held_ending} == {"txt", "json"}
        rows: Iterable[Found]
        if ending == "json":
            start = content.read(_META_BYTES)
            record = record_or_reason(start) if len(start) < _META_BYTES else None
            rows = read((path, split, name, concatenated(blocks_of(content, start))))
            if can_pair := isinstance(record, dict):
                rows, meta = read((path, split, name, concatenated(iter([start])))), encode_json(record)
        else:
            rows = read((path, split, name, content))
            if can_pair := ending == "txt":
                rows = list(rows)
        if is_pair and can_pair:
            for document in rows if ending == "txt" else held:
                document[2].metas = [meta]
                yield document
            held, held_ending = (), ""
            continue
        yield from held
        held, held_stem, held_ending = (rows, stem, ending) if can_pair else ((), "", "")
        if not can_pair:
            yield from rows
    yield from held
