"""`raw`: which files a partition is made of."""

from typing import Any

from data_assets.pipeline.context import Context
from data_assets.pipeline.partitions import source_of
from data_assets.pipeline.stage import Output, Stage
from data_assets.sources.listing import Listing, list_source
from data_assets.store.fingerprints import fingerprints
from data_assets.store.manifests import Manifest, Part
from data_assets.store.origins import SourceFile


class Raw(Stage):
    asset = "raw"
    description = "The source's files, each with its size and hash. Local files are read where they lie."

    def settings(self, partition: str | None) -> dict[str, Any]:
        return source_of(self.config, str(partition)).model_dump(include={"path", "files"})

    def outside_change(self, partition: str | None, built: Manifest | None) -> str | None:
        listing = self._list(str(partition))
        known = {file.path: file for file in built.sources} if built else {}
        if added := listing.stamps.keys() - known:
            return _name_files("new", sorted(added))
        if removed := known - listing.stamps.keys():
            return _name_files("removed", sorted(removed))
        # Sizes first: they settle most edits without reading anything.
        changed = [path for path, stamp in listing.stamps.items() if stamp[0] != known[path].size]
        changed = changed or [f.path for f in self._files(str(partition), listing) if f != known[f.path]]
        return _name_files("changed", changed) if changed else None

    def build(self, context: Context) -> Output:
        files = self._files(context.partition, self._list(context.partition))
        return Output([Part(counts={"files": len(files), "bytes": sum(file.size for file in files)})], sources=files)

    def _list(self, partition: str) -> Listing:
        source = source_of(self.config, partition)
        return list_source(source, self.config.resolve(source.path))

    def _files(self, partition: str, listing: Listing) -> list[SourceFile]:
        stamps = {f"{listing.root}/{path}": stamp for path, stamp in listing.stamps.items()}
        hashes = fingerprints(self.store, partition, stamps)
        return [SourceFile(path, stamp[0], hashes[f"{listing.root}/{path}"]) for path, stamp in listing.stamps.items()]


def _name_files(what: str, paths: list[str]) -> str:
    return f"{what}: {paths[0]}" + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
