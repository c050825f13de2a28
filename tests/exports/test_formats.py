import json
import warnings

import datasets
import numpy as np
import pyarrow as pa
import pytest
from datatrove.utils.dataset import DatatroveFolderDataset
from transformers import AutoTokenizer

from data_assets.errors import UserError
from tests.support.exporting import contents, run_export
from tests.support.text import prose

SPLITS = ["train", "validation"]


def stored(workspace, where="true"):
    return workspace.column(f"SELECT input_ids FROM shards WHERE {where}")


def read_megatron(prefix):
    with warnings.catch_warnings(action="ignore"):  # Of the GPU libraries that it misses.
        from megatron.core.datasets.indexed_dataset import IndexedDataset
    dataset = IndexedDataset(str(prefix))
    assert dataset.document_indices.tolist() == list(range(len(dataset) + 1))
    return [dataset[index].tolist() for index in range(len(dataset))]


def read_nanotron(folder):
    documents = []
    for file in sorted(folder.glob("*.ds")):
        header, count, _ = file.with_suffix(".ds.metadata").read_text().split("\n")
        size = int(header.split("|")[1])
        options = {"filename_pattern": file.name, "token_size": size, "return_positions": True}
        window = DatatroveFolderDataset(str(folder), int(count) - 1, **options)[0]
        ends = np.fromfile(file.with_suffix(".ds.index"), "<u8")
        assert ends[-1] == int(count) == file.stat().st_size // size
        assert np.flatnonzero(window["positions"] == 0).tolist() == [0, *ends[:-1]]
        documents += [ids.tolist() for ids in np.split(window["input_ids"].numpy(), ends[:-1].astype(int))]
    return documents, header.split("|")[0]


def test_megatron_reads_each_document_once_in_its_own_split(built, tmp_path):
    run_export(built, "megatron", tmp_path, splits=SPLITS)
    for split in SPLITS:
        for key in ("c++", "prose.en"):
            expected = [[*ids, 2] for ids in stored(built, f"split = '{split}' AND partition = '{key}'")]
            assert sorted(read_megatron(tmp_path / split / key)) == sorted(expected)


def test_datatrove_reads_the_train_split_with_lengths_and_partitions_mixed(built, tmp_path):
    assert run_export(built, "nanotron", tmp_path).left_out == ["validation"]
    documents, tokenizer = read_nanotron(tmp_path / "train")
    assert len(list(tmp_path.rglob("*.ds"))) == len(list(tmp_path.glob("train/*.ds"))) > 1
    assert sorted(documents) == sorted([*ids, 2] for ids in stored(built, "split = 'train'"))
    is_code = [text.startswith("<s>def") for text in AutoTokenizer.from_pretrained(tokenizer).batch_decode(documents)]
    for feature in (is_code, list(map(len, documents))):
        assert abs(np.corrcoef(feature, range(len(documents)))[0, 1]) < 0.2


def test_the_order_follows_the_seed_alone(built, tmp_path):
    for name, seed in [("a", 0), ("b", 0), ("c", 1)]:
        run_export(built, "megatron", tmp_path / name, partitions=["c++"], seed=seed)
    first, again, other = (contents(tmp_path / name / "train") for name in "abc")
    assert first == again != other and set(first) == {"c++.bin", "c++.idx"}


@pytest.mark.parametrize(
    ("name", "added"),
    [pytest.param("FacebookAI/xlm-roberta-base", [], marks=pytest.mark.slow), ("openai-community/gpt2", [50256])],
)
def test_wide_ids_survive_and_a_document_ends_in_one_end_of_text(workspace, name, added):
    texts = [*prose(30), "x"]
    workspace.write("a.jsonl", texts)
    workspace.configure(sources={"a": {"path": "a.jsonl"}}, tokenizers={"t": {"pretrained": name}}).build("shards")
    expected = sorted(ids + added for ids in AutoTokenizer.from_pretrained(name)(texts)["input_ids"])
    assert added or max(map(max, expected)) > 2**16
    run_export(workspace, "megatron", workspace.root / "m")
    run_export(workspace, "nanotron", workspace.root / "n")
    assert sorted(read_megatron(workspace.root / "m/train/a")) == expected
    assert sorted(read_nanotron(workspace.root / "n/train")[0]) == expected


def test_load_dataset_reads_every_split_and_each_partition(built, tmp_path):
    run_export(built, "parquet", tmp_path / "out")
    options = {"path": str(tmp_path / "out"), "cache_dir": str(tmp_path / "cache")}
    loaded = datasets.load_dataset(**options)
    assert list(loaded) == SPLITS
    for split, dataset in loaded.items():
        assert dataset.to_list() == built.sql(
            "SELECT id, partition, split, text, meta, input_ids FROM documents "
            f"JOIN shards USING (id, partition, split) WHERE split = '{split}' ORDER BY partition, source_row"
        )
    assert set(datasets.load_dataset(name="c++", split="train", **options)["partition"]) == {"c++"}


def test_load_dataset_gives_the_latest_export_and_not_its_cache(small):
    for count in (3, 5):
        small.write("prose/a.jsonl", texts := prose(count, seed=count))
        small.build("shards")
        run_export(small, "parquet", small.root / "out")
        for name in ("default", "prose"):
            loaded = datasets.load_dataset(str(small.root / "out"), name, cache_dir=str(small.root / "cache"))
            assert [row["text"] for row in loaded["train"] if row["partition"] == "prose"] == texts


def test_the_call_that_is_printed_for_a_url_keeps_each_split_apart(built, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)
    (call,) = run_export(built, "parquet", f"memory://{tmp_path.name}", splits=SPLITS[::-1]).usage
    assert {name: set(part["split"]) for name, part in eval(call).items()} == {name: {name} for name in SPLITS}


def test_blt_gets_its_files_the_stored_entropies_and_the_threshold(built, tmp_path):
    usage = run_export(built, "blt", tmp_path, splits=SPLITS).usage
    threshold = built.open().patcher().rule.threshold
    assert f"threshold: {threshold}" in usage
    assert json.loads((tmp_path / "data_assets_export.json").read_bytes())["threshold"] == threshold
    for split in SPLITS:
        folder = tmp_path / split / "c++"
        shard = folder / "transformer_100m/c++.chunk.00.jsonl.shard_00.arrow"
        table = pa.ipc.open_file(shard).read_all()
        assert shard.with_suffix(".arrow.complete").read_bytes() == b""
        assert table["entropies"].type == pa.list_(pa.float16()) and not any(field.nullable for field in table.schema)
        assert table.sort_by("sample_id").to_pylist() == built.sql(
            "SELECT id AS sample_id, text, entropies FROM documents JOIN entropies USING (id, partition, split) "
            f"WHERE split = '{split}' AND partition = 'c++' ORDER BY id"
        )
        lines = (folder / "c++.chunk.00.jsonl").read_bytes().splitlines()
        assert list(map(json.loads, lines)) == table.drop_columns("entropies").to_pylist()


def test_blt_is_refused_without_entropies(small):
    small.configure(patches={"mode": "space"}).build("patches")
    with pytest.raises(UserError, match="blt needs entropies"):
        run_export(small, "blt", small.root / "out")
    assert not (small.root / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": ["valid"]}, "only in train, validation"),
        ({"partitions": ["prose"]}, "did you mean 'prose.en'"),
        ({"tokenizer": "bp"}, "did you mean 'bpe'"),
    ],
)
def test_a_wrong_name_is_refused_with_the_right_ones(built, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        run_export(built, "megatron", tmp_path, **options)


def test_the_command_exports_the_last_build_and_says_that_it_is_outdated(small):
    small.build("shards")
    small.write("prose/b.jsonl", prose(5, seed=1))
    result = small.run("export", "nanotron", "out")
    assert "outdated" in result.stderr and "140 of train" in result.stdout
    assert len(read_nanotron(small.root / "out/train")[0]) == 140
