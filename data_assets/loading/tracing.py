"""Finding one document by its id, and all that later stages made of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, islice
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from data_assets.errors import UserError
from data_assets.sources.formats import format_of
from data_assets.store import tables
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.objects import File
from data_assets.store.origins import SourceFile, id_prefix
from data_assets.store.refs import Ref
from data_assets.store.snapshots import kind_of

_ID = re.compile(r"[0-9a-f]{16}-\d+")
_LATER_KINDS = ("selection", "shards", "entropies", "patches")


@dataclass(frozen=True)
class Made:
    """What one asset holds of the document."""

    lineage: dict[str, Manifest]  # The asset's manifest first.
    row: pa.RecordBatch | None  # For `selection`, its row in `dropped`.


@dataclass(frozen=True)
class Trace:
    document: dict[str, Any]  # The columns of `documents`.
    chunks: Manifest
    raw: Manifest
    made: dict[str, Made | None]  # By asset. None if it was built from another version of the document's chunk.

    @property
    def source(self) -> SourceFile | None:
        """The file, or the archive that holds it."""
        path = self.document["source_file"]
        return next((file for file in self.raw.sources if f"{path}/".startswith(f"{file.path}/")), None)


def trace(store: Store, name: str) -> Trace:
    """From the builds that are served or, if they lack the document, from those that failed a check.

    `name` is the document's id, or the path of the file whose first document it is.
    """
    document_id = name if _ID.fullmatch(name) else _first_of_file(store, name)
    for chunks, raw, file in _likeliest_first(store, document_id):
        path = store.objects.present(file)
        if (row := pc.index(tables.read_kept(path, None, ["id"])["id"], document_id).as_py()) >= 0:
            (document,) = tables.read_kept(path, None, tables.DOCUMENTS.names)[row : row + 1].to_pylist()
            made = {
                node.asset: _made(store, ref, file, document_id)
                for kind in _LATER_KINDS
                for node, ref in store.refs.all(kind).items()
                if node.partition == chunks.partition and ref.latest
            }
            return Trace(document, chunks, raw, made)
    raise _no_document(name)


def _no_document(name: str) -> UserError:
    query = "SELECT id, source_file, source_row FROM documents"
    return UserError(f'there is no document {name!r}. Find ids with `data-assets sql "{query}"`.')


def _first_of_file(store: Store, path: str) -> str:
    """`path` may start above the source's folder, and end inside an archive. The longest match of a file counts."""
    matches = []
    for ref in store.refs.all("chunks").values():
        for chunks in islice(_versions(store, ref), 1):
            raw = store.manifests.read(chunks.recipe.inputs["raw"])
            for file in raw.sources:
                if (start := f"/{path}/".rfind(f"/{file.path}/")) >= 0:
                    matches.append((path[start:], raw.report.get("location"), chunks))
    longest = max((len(inside) for inside, _, _ in matches), default=0)
    firsts: dict[object, dict[str, Any]] = {}  # The partitions of one source may share its files.
    for inside, location, chunks in matches:
        if len(inside) == longest and (row := _first_row(store, chunks, inside)):
            firsts[location] = min(firsts.get(location, row), row, key=itemgetter("source_file", "source_row"))
    if not firsts:
        raise _no_document(path)
    if len(firsts) > 1:
        choices = ", ".join(f"{row['id']} in {row['partition']}" for row in islice(firsts.values(), 10))
        raise UserError(f"more than one partition has a file {path!r}. Name one by its id: {choices}")
    return str(firsts.popitem()[1]["id"])


def _first_row(store: Store, chunks: Manifest, path: str) -> dict[str, Any] | None:
    for part in chunks.parts:
        columns = ["partition", "id", "source_file", "source_row"]
        rows = tables.read_parquet(store.objects.present(part.files["documents"]), columns)
        files = rows["source_file"]
        for row in rows.filter(pc.or_(pc.equal(files, path), pc.starts_with(files, f"{path}/")))[:1].to_pylist():
            return dict(row)
    return None


def _versions(store: Store, ref: Ref) -> Iterator[Manifest]:
    return map(store.manifests.read, dict.fromkeys(filter(None, [ref.current, ref.latest])))


def _likeliest_first(store: Store, document_id: str) -> Iterator[tuple[Manifest, Manifest, File]]:
    """Each chunk that may hold the id. An id begins with the hash of its file's path, and chunks follow file order."""
    prefix, unlikely = document_id.partition("-")[0], []
    for ref in store.refs.all("chunks").values():
        for chunks in _versions(store, ref):
            raw = store.manifests.read(chunks.recipe.inputs["raw"])
            files = [part.files["documents"] for part in chunks.parts]
            ends = list(accumulate(source.size for source in raw.sources))
            prefixes = [id_prefix(str(chunks.partition), source.path) for source in raw.sources]
            if prefix in prefixes:
                expected = len(files) * ends[prefixes.index(prefix)] / (ends[-1] or 1)
                for index in sorted(range(len(files)), key=lambda index: abs(index - expected)):
                    yield chunks, raw, files[index]
            elif any(format_of(source.path).is_archive for source in raw.sources):  # `raw` does not list members.
                unlikely += [(chunks, raw, file) for file in files]
    yield from unlikely


def _made(store: Store, ref: Ref, chunk: File, document_id: str) -> Made | None:
    for manifest in _versions(store, ref):
        lineage = store.manifests.lineage(manifest)
        chunks = [part.files["documents"] for part in lineage["chunks"].parts]
        if chunk not in chunks:
            continue
        files, kind = manifest.parts[chunks.index(chunk)].files, kind_of(manifest.asset)
        if kind != "selection":
            batch = tables.map_arrow(store.objects.present(files[kind]))
        elif "dropped" in files:
            batch = tables.read_kept(store.objects.present(files["dropped"]), None, tables.DROPPED.names)
        else:
            return Made(lineage, None)
        row = pc.index(batch["id"], document_id).as_py()
        return Made(lineage, batch[row : row + 1] if row >= 0 else None)
    return None
