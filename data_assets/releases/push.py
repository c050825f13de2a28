"""Copying a release to a folder or URL, as a read-only store.

Objects go first, and only those that are not there at their size. The release's own file goes last, so a reader sees
all of it or nothing, and a push that was killed is simply run again.
"""

import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from data_assets.errors import UserError, suggest
from data_assets.releases import redaction
from data_assets.releases.redaction import SENT_ROLES, TEXT_KINDS
from data_assets.store.bucket import Bucket
from data_assets.store.copies import LATEST_NAME, NEVER_PUSHED, PACK_SUFFIX, pack
from data_assets.store.durable import locked
from data_assets.store.hashing import digest
from data_assets.store.indexes import INDEX_SUFFIX, index_role, make_index
from data_assets.store.layout import COPY_MARKER, MARKER_NAME, Store, is_copy
from data_assets.store.manifests import AssetKey, Manifest, Part
from data_assets.store.objects import File, describe, members
from data_assets.store.receipts import Receipt, Receipts
from data_assets.store.refs import Node
from data_assets.store.releases import Copy, Release, release_path
from data_assets.store.remote import object_name
from data_assets.store.side_files import ANNOTATION, KEPT_ROLES
from data_assets.store.snapshots import Lease

_THREADS = 8  # Each may hold a chunk.
_VERSION = 1  # Raise it when a file that is made for a push would have other bytes.

Writer = Callable[[Mapping[str, Path], Path], object]


@dataclass
class Pushed:
    location: str
    assets: list[str]
    sent: int = 0  # Bytes.
    skipped: int = 0


def push(
    store: Store,
    name: str,
    destination: str,
    select: Sequence[str] = (),
    *,
    storage_options: Mapping[str, Any] | None = None,
    progress: Callable[[int, int], object] = lambda *_: None,  # Chunks done, and chunks to do.
) -> Pushed:
    store, bucket = store.at(name), Bucket(destination, storage_options)
    release = store.release
    assert release
    manifests = {node: store.manifests.read(id_) for node, id_ in release.manifests}
    lease = Lease(store.manifests.path(manifest.id) for manifest in manifests.values())  # In case it is deleted.
    assets = _chosen(release, manifests, select)
    with ExitStack() as stack:
        _claim(bucket, store)
        if bucket.folder:
            stack.enter_context(locked(bucket.folder / "locks" / "push.lock"))
            shutil.rmtree(bucket.folder / "scratch", ignore_errors=True)  # What a killed push left.
        assets |= _pushed_before(bucket, release)
        sender = _Sender(store, bucket, Pushed(bucket.location, sorted(assets)))
        stack.callback((threads := ThreadPoolExecutor(_THREADS)).shutdown, cancel_futures=True)

        jobs = {
            (node, index): job
            for node, manifest in manifests.items()
            if node.asset in assets
            for index, job in enumerate(sender.jobs(manifest, manifests))
        }
        sent: dict[tuple[Node, int], dict[str, File]] = {}
        for place, files in zip(jobs, threads.map(lambda job: job(), jobs.values()), strict=True):
            sent[place] = files
            progress(len(sent), len(jobs))

        by_asset = defaultdict(list)
        for node, manifest in manifests.items():
            listed = [sent.get((node, index), part.files) for index, part in enumerate(manifest.parts)]
            by_asset[node.asset].append(redaction.without_examples(manifest, listed))
        packs = dict(zip(by_asset, threads.map(sender.send_bytes, map(pack, by_asset.values())), strict=True))
        list(threads.map(sender.send, release.files.values()))

        copy = Copy(sender.result.assets, packs, sender.folders)
        bucket.write(release_path(name), data := replace(release, copy=copy).encoded())
        bucket.write(LATEST_NAME, name.encode())
        sender.result.sent += len(data)
    del lease
    return sender.result


def _chosen(release: Release, manifests: Mapping[Node, Manifest], select: Sequence[str]) -> set[str]:
    """Those selected, and the assets that they are read with. Loaders need no chunks."""
    keys = {node.key for node in release.served if node.key.kind not in NEVER_PUSHED}
    known = sorted({*keys, *(key.kind for key in keys)})
    for name in select:
        if name not in known:
            raise UserError(f"release {release.name} has no asset {name!r} to push; {suggest(name, known)}")
    waiting = [key for key in keys if not select or key in select or key.kind in select]
    inputs: defaultdict[str, set[AssetKey]] = defaultdict(set)
    for node, manifest in manifests.items():
        inputs[node.asset] |= {AssetKey(name.partition("[")[0]) for name in manifest.recipe.inputs}
    for key in waiting:
        needed = {each for each in inputs[key] if each.kind not in TEXT_KINDS}
        waiting += (needed | (keys & SENT_ROLES.keys() if key in SENT_ROLES else set())).difference(waiting)
    return set(map(str, waiting))


def _claim(bucket: Bucket, store: Store) -> None:
    if bucket.folder and bucket.folder.resolve().is_relative_to(store.root.resolve()):
        raise UserError(f"{bucket.location} is inside the store. Name a folder outside it.")
    if marker := bucket.read(MARKER_NAME):
        if not is_copy(marker, bucket.location):
            raise UserError(f"{bucket.location} is a store that builds write to. Name a new or empty folder.")
    elif others := [name for name in bucket.names() if not name.startswith((".", "lost+found", MARKER_NAME))]:
        raise UserError(f"{bucket.location} holds {others[0]}, which no push wrote. Name a new or empty folder.")
    else:
        try:
            bucket.write(MARKER_NAME, COPY_MARKER)
        except FileNotFoundError:
            raise UserError(f"the bucket of {bucket.location} does not exist.") from None


def _pushed_before(bucket: Bucket, release: Release) -> set[str]:
    """The assets of this release that are there. Readers may be using them, so they stay."""
    earlier = None
    if data := bucket.read(path := release_path(release.name)):
        with suppress(UserError):  # A damaged one is replaced.
            earlier = Release.decoded(data, path)
    if earlier and earlier.manifests != release.manifests:
        raise UserError(f"{bucket.location} has another release named {release.name}, and a release never moves.")
    return set(earlier.copy.assets) if earlier and earlier.copy else set()


class _Sender:
    def __init__(self, store: Store, bucket: Bucket, result: Pushed) -> None:
        self._store, self._bucket, self.result = store, bucket, result
        self._damaged = set(bucket.names("damaged"))  # As `verify` found them there.
        self._there = bucket.sizes("objects")
        self._made = Receipts(store.cache / "pushed")  # So that a file which is there need not be made again.
        self._locks: dict[str, threading.Lock] = {}
        self._done: dict[str, File] = {}
        self._counting = threading.Lock()
        self.folders: dict[str, list[str]] = {}

    def jobs(self, manifest: Manifest, all_: Mapping[Node, Manifest]) -> list[Callable[[], dict[str, File]]]:
        """For each part, what sends its files and says which it is to list."""
        if manifest.asset.kind not in TEXT_KINDS:
            return [partial(self._whole, part, bool(manifest.partition)) for part in manifest.parts]
        if not (selection := all_.get(Node("selection", manifest.partition))):
            raise UserError("without `selection`, it is unknown which text may travel. Build it, and release again.")
        steps = redaction.before_last_map(self._store.manifests.lineage(selection))
        quoting = {ANNOTATION + step.asset.name for step in steps if redaction.may_quote(step)}
        return [
            partial(self._text, part, SENT_ROLES[manifest.asset], last if steps else None, quoting)
            for part, last in zip(manifest.parts, selection.parts, strict=True)
        ]

    def _whole(self, part: Part, is_chunk: bool) -> dict[str, File]:
        files = {role: self.send(file) for role, file in part.files.items()}
        for role, file in part.files.items():
            if is_chunk and file.suffix == ".arrow" and role != "token_samples":
                mixed = 0 < part.counts.get("ended", 0) < part.documents
                files[index_role(role)] = self._make(_index_with_last if mixed else _index, {"of": file}, INDEX_SUFFIX)
        return files

    def _text(self, part: Part, roles: tuple[str, ...], mapped: Part | None, quoting: set[str]) -> dict[str, File]:
        files = {}
        for role, file in part.files.items():
            if role not in roles and not (ANNOTATION in roles and role.startswith(ANNOTATION)):
                continue
            if mapped and role == "documents":
                inputs = {name: each for name, each in mapped.files.items() if name in KEPT_ROLES}
                files[role] = self._make(redaction.write_last_text, inputs)
            elif role in quoting:
                files[role] = self._make(redaction.write_numbers, {"column": file})
            else:
                files[role] = self.send(file)
        return files

    def send(self, file: File) -> File:
        def once() -> File:
            if not file.suffix:
                self.folders[file.hash] = sorted(members(self._store.objects.present(file)))
            if not self._is_there(file):
                self._upload(file, self._store.objects.verified(file))
            return file

        return self._once(file.name, once)

    def send_bytes(self, data: bytes) -> File:
        return self._send_new(PACK_SUFFIX, lambda path: path.write_bytes(data))

    def _make(self, writer: Writer, inputs: Mapping[str, File], suffix: str = ".parquet") -> File:
        def once() -> File:
            if (made := self._made.get(key)) and self._is_there(file := made.parts[0].files["made"]):
                return file
            paths = {role: self._store.objects.verified(each) for role, each in inputs.items()}
            file = self._send_new(suffix, partial(writer, paths))
            with suppress(OSError):  # The store may be read-only.
                self._made.put(key, Receipt([Part({"made": file})], ""))
            return file

        return self._once(key := digest(_VERSION, writer.__name__, inputs), once)

    def _send_new(self, suffix: str, write: Callable[[Path], object]) -> File:
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, f"draft{suffix}"))
            file = describe(path)
            return self._once(file.name, lambda: file if self._is_there(file) else self._upload(file, path))

    def _once(self, key: str, send: Callable[[], File]) -> File:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._done:
                self._done[key] = send()
            return self._done[key]

    def _names(self, file: File) -> list[str]:
        return [object_name(file)] if file.suffix else [f"{object_name(file)}/{n}" for n in self.folders[file.hash]]

    def _is_there(self, file: File) -> bool:
        sizes = [self._there.get(name) for name in self._names(file)]
        found = None not in sizes and sum(filter(None, sizes)) == file.size and file.name not in self._damaged
        with self._counting:
            self.result.skipped += file.size * found
        return found

    def _upload(self, file: File, path: Path) -> File:
        for name in self._names(file):
            self._bucket.upload(path if file.suffix else path / Path(name).name, name)
        if file.name in self._damaged:
            self._bucket.delete(f"damaged/{file.name}")
        with self._counting:
            self.result.sent += file.size
        return file


def _index(paths: Mapping[str, Path], target: Path) -> None:
    target.write_bytes(make_index(paths["of"]))


def _index_with_last(paths: Mapping[str, Path], target: Path) -> None:
    """For a shard in which only some documents end with the end-of-text id."""
    target.write_bytes(make_index(paths["of"], with_last=True))
