"""After a revision of the readers, only the files that it may read differently are read again."""

from unittest import mock

import pytest

from data_assets.sources import chunks, file_groups
from data_assets.store.hashing import digest
from tests.support.formats import encoded
from tests.support.text import prose
from tests.support.workspace import work_done


def without_revision(*values):
    return values[0] if len(values) == 2 else digest(*values)


@pytest.mark.parametrize(
    ("name", "content", "keys", "again"),
    [
        ("a.jsonl", encoded("a.jsonl", ["a"]) + b"oops\n", {}, False),
        ("a.parquet", encoded("a.parquet", ["a"]), {"text_field": "text"}, False),
        ("a.txt", b"a", {}, False),
        ("a.csv", b"a", {"files": "*"}, False),
        ("a.txt", b"a", {"per_line": True}, True),
        ("a.tsv", encoded("a.tsv", ["a"]), {}, True),
        ("a.zip", encoded("a.csv.zip", ["a"]), {}, True),
        ("a.jsonl", encoded("a.jsonl", ["a"]) + b'{"text": "b"}{"text": "c"}\n', {}, True),
    ],
)
def test_only_the_files_that_may_differ_are_read_again(corpus, name, content, keys, again):
    corpus.write(f"data/{name}", content)
    corpus.configure(checks={"max_reject_rate": 0.9})
    with mock.patch.multiple(chunks, READER_REVISION=None, digest=without_revision):
        corpus.source(**keys)
    assert corpus.states()["chunks[data]"].condition == ("outdated" if again else "fresh")
    assert ("chunks[data]" in work_done(corpus.build("chunks"))) == again
    assert corpus.states()["chunks[data]"].condition == "fresh"


def test_a_large_file_that_is_read_again_gives_the_chunks_that_it_gave(corpus, monkeypatch):
    corpus.write("data/a.csv", encoded("a.csv", prose(160, words=30)))
    with mock.patch.multiple(chunks, READER_REVISION=None, digest=without_revision):
        (before,) = corpus.source().manifest("chunks[data]").parts
    monkeypatch.setattr(file_groups, "RANGE_BYTES", 8000)
    assert work_done(corpus.build("chunks"))["chunks[data]"]
    assert [part.files for part in corpus.manifest("chunks[data]").parts] == [before.files]
