import io
import json
from pathlib import Path
from unittest import mock

import pyarrow.parquet as pq
import pytest

from data_assets.config.sources import Source
from data_assets.sources.discovery import discover, refresh_remote
from data_assets.sources.formats import decoding_of
from data_assets.sources.readers.files import FileReader
from data_assets.sources.row_batches import batches
from data_assets.store.manifests import SourceFile
from data_assets.store.snapshots import served
from tests.support.hub import running_hub
from tests.support.workspace import InProcessWorkers, Workspace


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """A file's rows as (number, text, meta), or for a reject (number, None, reason)."""
    scratch = tmp_path_factory.mktemp("scratch")

    def read(name, content, **keys):
        reader = FileReader(decoding_of(Source(path=name, **keys)), scratch)
        found = batches(reader.read(SourceFile(name, len(content), ""), io.BytesIO(content)))
        return [
            (row["source_row"], row["text"], row["meta"] if row["text"] is None else json.loads(row["meta"]))
            for batch, _ in found
            for row in batch.to_pylist()
        ]

    return read


class Corpus(Workspace):
    """A workspace that is built as far as `chunks`."""

    def source(self, **keys):
        """Makes `data` the only source, and builds it."""
        self.configure(sources={"data": keys if "hub" in keys else {"path": "data"} | keys}).build("chunks")
        return self

    def failure(self, **keys):
        outcomes = self.configure(sources={"data": keys if "hub" in keys else {"path": "data"} | keys}).try_build(
            "chunks"
        )
        (reason,) = {outcome.state.reason for outcome in outcomes.values() if outcome.state.condition == "failed"}
        return reason

    def rows(self, *columns, role="documents"):
        """Read from the chunks themselves, in order. One column gives values, and more give tuples."""
        store = self.store
        files = [
            part.files[role] for manifest in served(store, "chunks") for part in manifest.parts if role in part.files
        ]
        rows = [row for file in files for row in pq.read_table(store.objects.path(file)).to_pylist()]
        return [row[columns[0]] if len(columns) == 1 else tuple(row[name] for name in columns) for row in rows]

    def assert_store_lacks(self, *secrets):
        for path in filter(Path.is_file, self.store.root.rglob("*")):
            assert not any(secret.encode() in path.read_bytes() for secret in secrets), path

    def manifest(self, name):
        return self.states()[name].manifest

    def try_build(self, *assets, **options):
        with mock.patch("data_assets.sources.discovery.start_workers", InProcessWorkers):
            refresh_remote(self.project)
            discover(self.project)
        return super().try_build(*assets, **options)


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path)


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    with running_hub(monkeypatch, tmp_path_factory.mktemp("huggingface")) as hub:
        yield hub


@pytest.fixture
def pauses(monkeypatch):
    """The seconds of each wait between tries, none of which is really waited."""
    monkeypatch.setattr("data_assets.sources.remote.server.time", mock.Mock(sleep=(seconds := []).append))
    return seconds
