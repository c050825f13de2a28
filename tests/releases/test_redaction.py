import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from data_assets import open_store
from data_assets.errors import UserError
from data_assets.store.hashing import digest
from data_assets.store.refs import Node
from tests.support.loading import samples_of
from tests.support.releasing import command, publish
from tests.support.text import prose
from tests.support.workspace import Workspace

KEY_HASH = digest({"api_key": "hunter2"})
SECRET = re.compile(rb"(?i)private\d+@|hunter2|" + KEY_HASH.encode())
STEPS = """
def tidy(text, api_key):
    return None if text.startswith("DROP") else text.strip()

def first_words(text):
    return {"words": text.split()[:4], "head": text[:40], "length": len(text)}

def head(text):
    return text[:12]
"""


@pytest.fixture(scope="module")
def redacted(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("redacted"))
    kinds = ["", "", "DROP ", "EARLY ", "LATE "]
    mails = [f"{kinds[n % 5]}Write to private{n}@somewhere.org. {text}" for n, text in enumerate(prose(50))]
    workspace.write("mail/a.jsonl", mails)
    workspace.write("plain/a.jsonl", ["EARLY dropped", *prose(20, seed=1)])
    workspace.write("steps.py", STEPS)
    only = {"partitions": ["mail"]}
    workspace.configure(
        sources={"mail": {"path": str(workspace.root / "mail")}, "plain": {"path": "plain"}},
        steps={
            "start": {"annotate": "steps.py:first_words"} | only,
            "tidy": {"map": "steps.py:tidy", "with": {"api_key": "hunter2"}} | only,
            "early": {"where": "text NOT LIKE 'EARLY%'"},
            "private": {"map": "redact_pii"} | only,
            "head": {"annotate": "steps.py:head"},
            "late": {"where": "text NOT LIKE 'LATE%'"},
        },
        selection={"dedup": "near", "dedup_scope": "all"},
        tokenizers={"bpe": {"vocab_size": 400}},
        checks={
            "custom": {
                "quotes": {"sql": "SELECT original_text FROM kept", "blocking": False},
                "fails": {"sql": "SELECT original_text::INT FROM kept", "blocking": False},
            }
        },
    ).build()
    publish(workspace, "v1", workspace.root / "copy")
    return workspace


def decoded(path):
    data = path.read_bytes()
    if path.suffix == ".parquet":
        return repr(pq.read_table(path).to_pylist()).encode()
    if path.suffix == ".arrow":
        return repr(pa.ipc.open_stream(data).read_all().to_pylist()).encode()
    return zstandard.decompress(data) if data.startswith(zstandard.FRAME_HEADER) else data


def holders(folder):
    return {path.suffix for path in folder.rglob("*") if path.is_file() and SECRET.search(decoded(path))}


def test_no_pushed_file_holds_text_from_before_a_map_or_a_credential(redacted):
    assert holders(redacted.store.root) >= {".parquet", ".json"}
    assert KEY_HASH in redacted.store.current(Node("steps/tidy", "mail")).recipe.settings.values()
    assert not holders(redacted.root / "copy")
    release = redacted.store.releases.get("v1")
    assert open_store(redacted.root / "copy")._store.objects.read(release.files["steps.py"]).decode() == STEPS


@pytest.mark.slow
def test_the_pushed_store_serves_the_redacted_text(redacted, tmp_path):
    copy = redacted.root / "copy"
    query = "SELECT id, text, meta, bytes, text_hash, head, start.length FROM kept ORDER BY id"
    for location in (copy, f"file://{copy}"):
        there = open_store(location, cache_dir=tmp_path / "cache")
        assert there.sql(query).to_pylist() == redacted.sql(query)
        assert samples_of(there.token_batches(64, shuffle="full")) == samples_of(redacted.open().token_batches(64))
        assert there.dataset(text=True)["text"][:] == redacted.open().dataset(text=True)["text"][:]
    dropped = there.sql("SELECT id, partition, text FROM documents JOIN dropped USING (id, partition)").to_pylist()
    assert {(row["partition"], row["text"]) for row in dropped} == {("mail", None), ("plain", "EARLY dropped")}
    assert "not pushed" in command(copy, "show", next(row["id"] for row in dropped if row["text"] is None))
    assert "tokens" in command(copy, "show", redacted.column("SELECT id FROM kept WHERE partition = 'mail'")[0])
    assert "intact" in command(copy, "verify")
    with pytest.raises(UserError, match="duplicates is never pushed"):
        there.sql("FROM overlap")

    command(copy, "export", "parquet", tmp_path / "out")
    assert not holders(tmp_path / "out")
    exported = pq.read_table(next((tmp_path / "out/train/mail").iterdir()), partitioning=None)["text"].to_pylist()
    assert sorted(exported) == sorted(redacted.column("SELECT text FROM kept WHERE partition = 'mail'"))


def test_the_card_states_the_sources_the_recipe_and_the_funnel(redacted, tmp_path):
    command(redacted.file, "export", "parquet", tmp_path, "--release", "v1")
    card = (tmp_path / "README.md").read_text()
    funnel = re.findall(r"^\| (chunks|steps/\w+|selection) \| (\d+) \| [\d,]+ \| (\d+) ", card, re.MULTILINE)
    assert [(name.removeprefix("steps/"), int(left), int(gone)) for name, left, gone in funnel] == [
        *[("chunks", 71, 0), ("start", 71, 0), ("tidy", 61, 10), ("early", 50, 11)],
        *[("private", 50, 0), ("head", 50, 0), ("late", 40, 10), ("selection", 40, 0)],
    ]
    assert "| mail | mail |  | 1 |" in card and "map: redact_pii" in card and "release v1" in card
    assert not SECRET.search(card.encode()) and str(redacted.root) not in card
    assert re.findall(r"steps/(\w+):", card.partition("For plain:")[2]) == ["early", "head", "late"]


@pytest.mark.slow
def test_diff_names_the_step_and_an_edited_step_is_not_released(small):
    small.write("steps.py", "def short(text):\n    return len(text) < 10_000\n")
    small.configure(steps={"short": {"filter": "steps.py:short"}}).build("selection")
    command(small.file, "release", "v1")
    small.write("steps.py", "def short(text):\n    return len(text) < 300\n")
    with pytest.raises(UserError, match=r"steps/short.* is outdated"):
        command(small.file, "release", "v2")
    small.build("selection")
    _, row = json.loads(command(small.file, "diff", "v1", "--json"))
    assert row["removed_by"] == {"short": sum(len(text) >= 300 for text in prose(80))}
    assert [(each["asset"], each["setting"]) for each in row["settings"]] == [("steps/short", "code")]
