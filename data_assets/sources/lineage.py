"""Finding one document by its id, and the versions of each asset that hold it."""

import re
from collections.abc import Iterator
from itertools import accumulate, islice
from operator import itemgetter
from typing import Any

import pyarrow.compute as pc

from data_assets.engine.asset import Document
from data_assets.errors import UserError
from data_assets.sources.formats import format_of
from data_assets.store import tables
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, id_prefix
from data_assets.store.refs import Ref

_ID = re.compile(r"[0-9a-f]{16}-\d+")


def find_document(store: Store, name: str) -> tuple[Manifest, Document]:
    """From the builds that are served or, if they lack the document, from those that failed a check.

    `name` is the document's id, or the path of the file whose first document it is.
    """
    document_id = name if _ID.fullmatch(name) else _first_of_file(store, name)
    for chunks, index in _likeliest_first(store, document_id):
        path = store.objects.present(chunks.parts[index].files["documents"])
        if (row := pc.index(tables.read_parquet(path, ["id"])["id"], document_id).as_py()) >= 0:
            (columns,) = tables.read_parquet(path)[row : row + 1].to_pylist()
            return chunks, Document(document_id, columns["text"], columns, index, row)
    raise _no_document(name)


def lineages(
    store: Store, kind: str, chunks: Manifest, document: Document
) -> list[tuple[str, dict[str, Manifest] | None, int]]:
    """Each asset of a kind, the lineage of its version that holds the document's chunk if any does, and where."""
    chunk = chunks.parts[document.chunk].files["documents"]
    listed = []
    for node, ref in store.refs.all(kind).items():
        if node.partition == chunks.partition and ref.latest:
            found = (
                (lineage, index)
                for lineage in map(store.manifests.lineage, _versions(store, ref))
                for index, part in enumerate(lineage["chunks"].parts)
                if part.files["documents"] == chunk
            )
            lineage, index = next(found, (None, 0))
            listed.append((node.asset, lineage, index))
    return sorted(listed, key=lambda entry: len(entry[1] or ()))  # Each step after those that it reads.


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


def _likeliest_first(store: Store, document_id: str) -> Iterator[tuple[Manifest, int]]:
    """Each chunk that may hold the id. An id begins with the hash of its file's path, and chunks follow file order."""
    prefix, unlikely = document_id.partition("-")[0], []
    for ref in store.refs.all("chunks").values():
        for chunks in _versions(store, ref):
            raw, indices = store.manifests.read(chunks.recipe.inputs["raw"]), range(len(chunks.parts))
            ends = list(accumulate(source.size for source in raw.sources))
            prefixes = [id_prefix(str(chunks.partition), source.path) for source in raw.sources]
            if prefix in prefixes:
                expected = len(indices) * ends[prefixes.index(prefix)] / (ends[-1] or 1)
                yield from ((chunks, index) for index in sorted(indices, key=lambda index: abs(index - expected)))
            elif any(format_of(source.path).is_archive for source in raw.sources):  # `raw` does not list members.
                unlikely += [(chunks, index) for index in indices]
    yield from unlikely
