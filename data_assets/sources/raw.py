"""`raw`: which files a partition is made of. It downloads those that a subset needs, counting rows to find which."""

import re
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from data_assets.config.project import Config
from data_assets.config.sources import Source
from data_assets.engine.asset import Asset, Rows
from data_assets.engine.checks import queries_key
from data_assets.engine.context import Context, Output
from data_assets.engine.work import Task, Unit
from data_assets.errors import TransientError, UserError
from data_assets.sources.formats import READER_REVISION, READER_VERSION, Decoding, decoding_of, format_of
from data_assets.sources.listing import left_out_counts, left_out_examples
from data_assets.sources.listing_cache import RemoteFile, RemoteListing, read_cache
from data_assets.sources.partitions import Inventory, found_keys, source_name
from data_assets.sources.splits import TRAIN, splitter_of
from data_assets.sources.subsets import by_split, sample_files, windows
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Part, SourceFile
from data_assets.store.objects import File, Objects
from data_assets.store.receipts import Receipt
from data_assets.store.schema import Column, Table

_DOWNLOAD_SUFFIX = ".download"
_PARQUET_FRAME_BYTES = 12
_FILES = (
    Column("path", "string", "The file's path inside the source."),
    Column("size", "int64", "Its size in bytes."),
    Column("hash", "string", "The hash of its content."),
)

Result = TypeVar("Result")


class RawReport(msgspec.Struct, omit_defaults=True):
    location: str
    splits: list[str] = []
    left_out: dict[str, list[str]] = {}  # Examples, by reason.
    archives_listed: int = 0
    revision: str = ""  # From here on, of a remote source.
    listing: str = ""
    per_line: bool = False  # As its Hub dataset says.


class Once(Generic[Result]):
    """The first thread to ask for a key makes its result, while the others wait."""

    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = {}
        self._results: dict[str, Result] = {}

    def get(self, key: str, make: Callable[[], Result]) -> Result:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                self._results[key] = make()
            return self._results[key]


class Raw(Asset):
    kind = "raw"
    tables = (Table("files", _FILES, is_view=False),)
    headline = ("files", "left_out")
    description = "The source's files, each with its size and hash. Downloads are kept; local files are not copied."

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        self.external = sorted({key for source in config.sources.values() for key in source.deps})
        # The partitions of one field all have the whole source's files.
        self._inventories: Once[Inventory] = Once()
        self._outputs: Once[Output] = Once()

    def _inventory(self, partition: str | None) -> Inventory:
        name = source_name(self.config, str(partition))
        inventory = Inventory(self.config, self.store, name, partition)
        return self._inventories.get(name, lambda: inventory) if inventory.source.partition_by_field else inventory

    def settings(self, partition: str | None) -> dict[str, Any]:
        return self._inventory(partition).settings

    def outside_change(self, partition: str | None, built: Manifest | None) -> str | None:
        inventory = self._inventory(partition)
        if inventory.source.is_partitioned and partition == inventory.name:
            found_keys(self.config, self.store, inventory.name)  # It may stand for a source that has failed.
        change = _remote_change(inventory, built) if inventory.source.is_remote else _local_change(inventory, built)
        splits = inventory.splits()  # A file in no split is reported now, and for as long as it is there.
        if built and not change:
            change = _split_change(inventory.source, splits, built)
        if not self._is_searched(inventory):
            return change or "its partitions have to be found again"
        return change

    def _is_searched(self, inventory: Inventory) -> bool:
        """Whether the source's keys are known to be complete. Raises what stopped the search for them."""
        source = inventory.source
        if not source.is_partitioned or (source.partition_by_folder and (inventory.remote or not source.is_remote)):
            return True
        search = read_cache(self.store, inventory.name).search
        if not search or search.subject != inventory.version:
            return False
        if search.error:
            raise (TransientError if search.is_transient else UserError)(search.error)
        return True

    def build(self, context: Context) -> Output:
        inventory = self._inventory(context.partition)
        if not self._is_searched(inventory):
            raise TransientError(f"{inventory.name} has changed since its partitions were found. Build again.")
        if inventory.source.partition_by_field:
            return self._outputs.get(inventory.name, lambda: gather(context, inventory))
        return gather(context, inventory)

    def details(self, manifest: Manifest) -> dict[str, Rows]:
        examples = manifest.typed_report(RawReport).left_out
        rows: Rows = [
            {"left out": reason, "entries": count, "for example": ", ".join(examples.get(reason, ()))}
            for reason, count in manifest.breakdown("left_out").items()
        ]
        return {"left out by reason": rows}


def _local_change(inventory: Inventory, built: Manifest | None) -> str | None:
    known = {file.path: file for file in built.sources} if built else {}
    stamps = inventory.local.stamps
    # Names and sizes first: they settle most edits without reading anything.
    changes = {
        "new": stamps.keys() - known.keys(),
        "removed": known.keys() - stamps.keys(),
        "changed": {path for path, stamp in stamps.items() if path in known and stamp[0] != known[path].size},
    }
    if not any(changes.values()):
        changes["changed"] = {path for path, found in inventory.hashes.items() if found != known[path].hash}
    return "; ".join(_name_files(what, paths) for what, paths in changes.items() if paths) or None


def _remote_change(inventory: Inventory, built: Manifest | None) -> str | None:
    if not inventory.remote:
        return "its server has not been asked for its files"
    per_line = inventory.implies_per_line
    if built and (report := built.typed_report(RawReport)).listing == inventory.version:
        return None if report.per_line == per_line else "its text files have other rows"
    revision = inventory.remote.revision
    return f"new revision: {revision[:12]}" if revision else "its files have changed on the server"


def _split_change(source: Source, splits: dict[str, str], built: Manifest) -> str | None:
    """The same files may be in other splits after a change to another partition's folder, or to this release."""
    if built.typed_report(RawReport).archives_listed:  # Their members have a say, and planning does not read them.
        return None
    if archives := _archives(source, built.sources):
        return f"the splits inside {archives[0].path} have to be found"
    moved = {file.path for file in built.sources if splits.get(file.path, file.split) != file.split}
    return _name_files("in another split", moved) if moved else None


def _name_files(what: str, paths: set[str]) -> str:
    return f"{what}: {min(paths)}" + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")


def gather(context: Context, inventory: Inventory) -> Output:
    source = inventory.source
    report = RawReport(source.location)
    if source.is_remote:
        listing = inventory.remote or inventory.list_remote()
        listed, left_out = len(listing.files), dict(listing.left_out)
        if per_line := inventory.implies_per_line:
            source = source.model_copy(update={"per_line": True})
        files, splits = _gather_remote(context, inventory, source, listing)
        report.revision, report.listing, report.per_line = listing.revision, inventory.version, per_line
        report.left_out = listing.examples
    else:
        listed, left_out = len(inventory.local.stamps), left_out_counts(inventory.local.left_out)
        files, splits = _gather_local(context, inventory)
        report.left_out = left_out_examples(inventory.local.left_out)
    report.splits, report.archives_listed = sorted(splits.names), splits.archives
    taken = [file for file in files if file.take != 0]
    left_out |= {"other split": listed - len(splits.by_path), "outside the subset": len(splits.by_path) - len(taken)}
    counts = {"files": len(taken), "bytes": sum(file.size for file in taken), "left_out": sum(left_out.values())}
    counts |= {f"left_out:{reason}": count for reason, count in left_out.items() if count}
    downloads = [Part({"download": _object(file)}) for file in files if file.downloaded]
    return Output([Part(counts=counts), *downloads], report, files)


@dataclass(frozen=True)
class _Splits:
    by_path: dict[str, str]  # Of the files that the source's `splits` takes.
    names: set[str]  # Those inside archives too.
    archives: int  # How many had their members listed.


def _archives(source: Source, files: Iterable[SourceFile]) -> list[SourceFile]:
    """Those whose members' names may say what split they are in."""
    if source.files and not source.split_globs:
        return []
    return [file for file in files if format_of(file.path).is_archive and file.take != 0]


def _find_splits(context: Context, inventory: Inventory, root: Path, files: Iterable[SourceFile]) -> _Splits:
    """With the archives among `files` taken for the folders that they would unpack to."""
    source = inventory.source
    decoding = replace(decoding_of(source), only_splits=[])
    archives = [
        SourceFile(file.path, file.size, file.hash, TRAIN, file.downloaded) for file in _archives(source, files)
    ]
    units = [
        Unit(
            digest("members", READER_VERSION, decoding, file),
            partial(_list_members, decoding, root, file),
            size=file.size,
        )
        for file in archives
    ]
    parts = context.run(units, checked=False)
    members = {file.path: part.report["members"] for file, part in zip(archives, parts, strict=True)}
    by_path = inventory.splits(members)
    splitter = splitter_of(decoding)
    mixed = [path for path in members if by_path.get(path) == ""]
    names = {*by_path.values(), *(splitter.of_member(path, name) for path in mixed for name in members[path])} - {""}
    return _Splits(by_path, names & set(source.splits) if source.splits else names, len(archives))


def _list_members(decoding: Decoding, root: Path, file: SourceFile, task: Task) -> list[Part]:
    from data_assets.sources.readers.files import FileReader
    from data_assets.sources.row_batches import opened

    with opened(file, place_of(file, root, task.store.objects)) as stream:
        names = FileReader(decoding, task.store.scratch).member_names(file, stream)
        return [Part(report={"members": splitter_of(decoding).representatives(file.path, names)})]


def _gather_local(context: Context, inventory: Inventory) -> tuple[list[SourceFile], _Splits]:
    """Every file is recorded, even one that gives no rows, so that a change to it is seen."""
    source, listing, hashes = inventory.source, inventory.local, inventory.hashes
    files = {path: SourceFile(path, stamp[0], hashes[path]) for path, stamp in listing.stamps.items()}
    splits = _find_splits(context, inventory, listing.root, (files[path] for path in inventory.splits()))
    for path, file in files.items():
        split = splits.by_path.get(path)
        files[path] = replace(file, take=0) if split is None else replace(file, split=split, rate=source.sample_rate)
    if source.skip or source.limit:
        count = partial(_count_rows, context, source, listing.root)
        for group in by_split(files[path] for path in splits.by_path):
            for file, (skip, take) in zip(group, windows(group, source.skip, source.limit, count), strict=True):
                files[file.path] = replace(file, skip=skip, take=take)
    return list(files.values()), splits


def _gather_remote(
    context: Context, inventory: Inventory, source: Source, listing: RemoteListing
) -> tuple[list[SourceFile], _Splits]:
    """Only the archives that are downloaded can be looked into, so the subset is chosen by the files' own paths."""
    splits = inventory.splits()

    def download(files: Sequence[RemoteFile]) -> list[SourceFile]:
        units = [
            Unit(
                _remote_key("download", source, file),
                partial(_download, source, file, listing.revision),
                size=file.size or 0,
            )
            for file in files
        ]
        stored = (part.files["download"] for part in context.run(units, checked=False))
        return [
            SourceFile(file.path, each.size, each.hash, splits[file.path], downloaded=True)
            for file, each in zip(files, stored, strict=True)
        ]

    def count(rates: dict[str, float], file: RemoteFile, most: int) -> int:
        rate = rates[file.path]
        if format_of(file.path, source.format) == ("parquet", None) and (file.size or 0) > _PARQUET_FRAME_BYTES:
            key = digest(_remote_key("rows", source, file), file.path, rate, source.seed)
            unit = Unit(key, partial(_count_by_footer, source, file, listing.revision, rate))
            return context.run([unit], checked=False)[0].counts["rows"]
        (stored,) = download([file])
        by_path = _find_splits(context, inventory, Path(), [stored]).by_path if _archives(source, [stored]) else splits
        if file.path not in by_path:
            return 0
        return _count_rows(context, source, Path(), replace(stored, split=by_path[file.path], rate=rate), most)

    needed, subsets = [], []
    for group in by_split(replace(file, split=splits[file.path]) for file in listing.files if file.path in splits):
        rates = sample_files(group, source.sample_rate, source.seed)
        drawn = sorted((file for file in group if file.path in rates), key=lambda file: file.path)
        for file, (skip, take) in zip(
            drawn, windows(drawn, source.skip, source.limit, partial(count, rates)), strict=True
        ):
            if take != 0:
                needed.append(file)
                subsets.append({"rate": rates[file.path], "skip": skip, "take": take})
    files = [replace(file, **subset) for file, subset in zip(download(needed), subsets, strict=True)]
    found = _find_splits(context, inventory, Path(), files)
    files = [replace(file, split=found.by_path[file.path]) for file in files if file.path in found.by_path]
    return sorted(files, key=lambda file: file.path), found


def _remote_key(step: str, source: Source, file: RemoteFile) -> str:
    """A Hub file's version is its hash, so a new commit downloads only what it changed."""
    return digest(step, file.version, file.size, None if source.hub else (_folder_of(source), file.path))


def _folder_of(source: Source) -> str:
    """Widening a URL's braces or wildcards does not download again what is already here."""
    return re.sub(r"/[^/]*[{*].*", "", source.location).rstrip("/")


def _object(file: SourceFile) -> File:
    return File(file.hash, _DOWNLOAD_SUFFIX, file.size)


def place_of(file: SourceFile, root: Path, objects: Objects) -> str:
    return str(objects.path(_object(file))) if file.downloaded else f"{root}/{file.path}"


def _download(source: Source, file: RemoteFile, revision: str, task: Task) -> list[Part]:
    from data_assets.sources.remote.downloads import download

    draft = task.store.scratch / "downloads" / f"{task.key}{_DOWNLOAD_SUFFIX}"
    with task.store.lock(f"downloads/{task.key[:3]}"):  # Two partitions, or two builds, may want one file.
        receipt = task.store.receipts.get(task.key)
        if receipt and task.store.objects.holds(receipt.parts[0].files["download"]):
            return receipt.parts
        download(source, file, revision, draft, task.progress)
        parts = [Part({"download": task.store.objects.add(draft)})]
        task.store.receipts.put(task.key, Receipt(parts, queries_key(())))  # Before the next in line looks for it.
        return parts


def _count_rows(context: Context, source: Source, root: Path, file: SourceFile, most: int) -> int:
    kind = format_of(file.path, source.format)
    if not source.per_line and not kind.is_archive and (source.files or kind.kind == "text"):
        from data_assets.sources.row_batches import sampled

        return int(sampled(file.path, [1], file.rate, source.seed)[0])
    decoding, file = decoding_of(source, archives=kind.is_archive), replace(file, take=most)
    unit = Unit(
        digest("rows", READER_VERSION, READER_REVISION, decoding, file),
        partial(_count_by_reading, decoding, root, file),
    )
    return context.run([unit], checked=False)[0].counts["rows"]


def _count_by_reading(decoding: Decoding, root: Path, file: SourceFile, task: Task) -> list[Part]:
    from data_assets.sources.readers.files import FileReader
    from data_assets.sources.row_batches import read_files

    reader, place = FileReader(decoding, task.store.scratch), place_of(file, root, task.store.objects)
    found = read_files(reader, [(file, place)], decoding.seed, task.progress)
    return [Part(counts={"rows": sum(each.rows.read for each in found)})]


def _count_by_footer(source: Source, file: RemoteFile, revision: str, rate: float, task: Task) -> list[Part]:
    from data_assets.sources.remote.downloads import parquet_rows
    from data_assets.sources.row_batches import sampled

    rows, step = parquet_rows(source, file, revision), 1 << 20
    blocks = (range(first, min(first + step, rows + 1)) for first in range(1, rows + 1, step))
    return [Part(counts={"rows": sum(int(sampled(file.path, block, rate, source.seed).sum()) for block in blocks)})]
