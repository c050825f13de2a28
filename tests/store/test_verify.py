import pytest
from msgspec.structs import replace

from data_assets.errors import UserError
from data_assets.store.layout import MARKER_NAME
from data_assets.store.maintenance import verify
from data_assets.store.refs import Node
from tests.support.workspace import work_done


def file_of(workspace, asset, partition, role):
    return workspace.store.objects.path(workspace.store.current(Node(asset, partition)).parts[0].files[role])


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [flip_a_bit, lambda path: path.unlink()], ids=["altered", "missing"])
@pytest.mark.parametrize(("asset", "role"), [("chunks", "documents"), ("shards/bpe", "shards")])
def test_damage_is_found_and_just_that_is_repaired(small, harm, asset, role):
    small.build("shards")
    assert verify(small.store)[1] == []
    path = file_of(small, asset, "code", role)
    intact = path.read_bytes()
    harm(path)
    assert [damage.path for damage in verify(small.store)[1]] == [path]
    assert work_done(small.build("shards")) == {f"{asset}[code]": 1}
    assert path.read_bytes() == intact
    assert verify(small.store)[1] == []


def test_an_altered_manifest_is_found_and_written_again_with_no_work(small):
    small.build("shards")
    for node in (Node("chunks", "code"), Node("tokenizer/bpe")):
        path = small.store.manifests.path(small.store.refs.get(node).current)
        flip_a_bit(path)
        assert [damage.path for damage in verify(small.store)[1]] == [path]
        assert not work_done(small.build("shards"))
        assert verify(small.store)[1] == []


def test_altered_receipts_are_not_believed_and_refit_nothing(small):
    small.build("shards")
    store = small.store
    for receipt in store.receipts.folder.rglob("*.json"):
        receipt.write_bytes(receipt.read_bytes().replace(b'"documents":60', b'"documents":61') + b" ")
    store.manifests.path(store.refs.get(Node("chunks", "code")).current).unlink()
    store.refs.put(Node("tokenizer/bpe"), replace(store.refs.get(Node("tokenizer/bpe")), latest=None))
    outcomes = small.build("shards")
    assert outcomes["chunks[code]"].state.manifest.counts["documents"] == 60
    assert outcomes["tokenizer/bpe"].cost.units_run == 0


def test_a_damaged_tokenizer_is_an_error_until_it_is_restored(small):
    small.build("shards")
    path = file_of(small, "tokenizer/bpe", None, "tokenizer") / "tokenizer.json"
    backup = path.read_bytes()
    flip_a_bit(path)
    result = small.run("verify", check=False)
    assert result.returncode == 1 and "tokenizer/bpe altered" in result.stdout
    outcomes = small.try_build("shards")
    assert "missing or damaged" in outcomes["tokenizer/bpe"].state.reason
    assert not work_done(outcomes)
    path.write_bytes(backup)
    (path.parent / ".DS_Store").write_bytes(b"harmless")
    assert verify(small.store)[1] == []
    assert not work_done(small.build("shards"))


def test_a_newer_format_is_refused(small):
    small.build("chunks")
    store = small.store
    path = store.manifests.path(store.refs.get(Node("chunks", "code")).current)
    path.write_bytes(path.read_bytes().replace(b'"format":1', b'"format":2'))
    with pytest.raises(UserError, match=r"format 2.*Upgrade"):
        small.states()
    (store.root / MARKER_NAME).write_text('{"format": 2}')
    with pytest.raises(UserError, match=r"format 2.*Upgrade"):
        small.open()


@pytest.mark.parametrize(
    ("sections", "asset", "damaged", "role"),
    [
        ({}, "tokenizer", "chunks", "documents"),
        ({}, "entropy_model", "byte_shards", "byte_shards"),
        ({"selection": {"dedup": "exact"}}, "selection", "chunks", "documents"),
        (
            {"checks": {"custom": {"none": {"sql": "FROM byte_shards WHERE text = ''"}}}},
            "byte_shards",
            *["byte_shards"] * 2,
        ),
    ],
    ids=["tokenizer", "model", "dedup", "check"],
)
def test_no_fit_dedup_or_check_reads_an_altered_object(small, sections, asset, damaged, role):
    small.build("byte_shards")
    path = file_of(small, damaged, "code", role)
    intact = path.read_bytes()
    if role == "documents":  # A valid file of the same size, so that only its hash tells.
        path.write_bytes(intact.replace(b"parquet-cpp", b"parquet-xxx"))
    else:
        flip_a_bit(path)
    outcomes = small.configure(**sections).try_build(asset)
    assert [o for o in outcomes.values() if o.state.condition == "failed" and "has been altered" in o.state.reason]
    small.build(asset)
    assert path.read_bytes() == intact


def test_sql_refuses_a_file_that_status_calls_damaged(small):
    small.build("byte_shards")
    flip_a_bit(file_of(small, "byte_shards", "code", "byte_shards"))
    verify(small.store)
    with pytest.raises(UserError, match="missing or damaged"):
        small.sql("SELECT text FROM byte_shards")
