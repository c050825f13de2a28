import json
import shlex
import warnings
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from data_assets.cli.main import cli
from data_assets.errors import UserError
from tests.support.exporting import run_export
from tests.support.mixing import mixture_loader, rows_in, streams_of


def documents_of(path):
    ids, ends = np.fromfile(path, "<u2"), np.fromfile(f"{path}.index", "<u8")
    assert ends[-1] == len(ids)
    return [tuple(own.tolist()) for own in np.split(ids, ends[:-1].astype(int))]


@pytest.mark.parametrize("buffer_bytes", [1 << 20, 700])
def test_nanotron_gets_each_phase_as_the_table_has_it(mixed, documents, tmp_path, monkeypatch, buffer_bytes):
    from datatrove.utils.dataset import DatatroveFolderDataset

    monkeypatch.setattr("data_assets.exports.mixture.BUFFER_BYTES", buffer_bytes)
    monkeypatch.setattr("data_assets.exports.mixture.BLOCK_BYTES", buffer_bytes // 2)
    result = run_export(mixed, "nanotron", tmp_path, mixture="main", splits=["train", "validation"])
    written = {n: [d for p in sorted(tmp_path.glob(f"train/00{n}-*.ds")) for d in documents_of(p)] for n in (1, 2)}
    assert result.documents == {"train": len(written[1] + written[2]), "validation": 3}
    assert json.loads((tmp_path / "data_assets_export.json").read_text())["documents"] == result.documents

    streams, at = streams_of(rows_in(mixture_loader(mixed))), Counter()
    eos, expected = documents["code"][0][-1], {1: Counter(), 2: Counter()}
    for row in mixed.sql("FROM mixtures"):
        name, stream = row["partition"], streams[row["partition"]]
        if (
            eos not in stream[at[name] + row["taken"] - 1 :]
        ):  # The loader stops on a row's end, perhaps a little sooner.
            begun = tuple(stream[len(stream) - stream[::-1].index(eos) :])
            stream = stream + list(next(d for d in documents[name] if d[: len(begun)] == begun)[len(begun) :])
        own = np.array(stream[at[name] : at[name] + row["taken"]])
        at[name] += row["taken"]
        expected[row["phase"]].update(tuple(d.tolist()) for d in np.split(own, np.flatnonzero(own[:-1] == eos) + 1))
    assert {n: Counter(own) for n, own in written.items()} == expected

    rows = DatatroveFolderDataset(str(tmp_path / "train"), 9, "*.ds", token_size=2)
    assert rows[0]["input_ids"].tolist() == [token for document in written[1] for token in document][:10]
    tail = [token for document in written[2] for token in document][-20:]
    assert rows[len(rows) - 1]["input_ids"].tolist() in [tail[n : n + 10] for n in range(11)]


def test_megatron_reads_the_printed_blends(mixed, documents, tmp_path):
    with warnings.catch_warnings(action="ignore"):  # Of the GPU libraries that it misses.
        from megatron.core.datasets.indexed_dataset import IndexedDataset
        from megatron.core.datasets.utils import get_blend_from_list

    folder = tmp_path / "a b"
    result = CliRunner().invoke(cli, ["export", "megatron", str(folder), "--mixture", "main", "-c", str(mixed.file)])
    assert "# Phase 2 has 12000 tokens, for sequences of 80." in result.stdout
    blends = [line.split("--train-data-path") for line in result.stdout.splitlines() if "--train-data-path" in line]
    assert [start for start, _ in blends] == ["# For phase 2: ", ""]
    a, b = (sum(map(len, documents[name])) for name in ("web-a", "web-b"))
    second = {"code": 0.25, "digits": 0.5, "web-b": 0.25}
    first = {"code": 0.25, "web-a": 0.75 * a / (a + b), "web-b": 0.75 * b / (a + b)}
    for (_, words), expected in zip(blends, [second, first], strict=True):
        prefixes, weights = get_blend_from_list(shlex.split(words))
        assert weights == pytest.approx(list(expected.values()))
        for prefix, name in zip(prefixes, expected, strict=True):
            dataset = IndexedDataset(prefix)
            assert sorted(tuple(dataset[n].tolist()) for n in range(len(dataset))) == sorted(documents[name])


@pytest.mark.parametrize(("format_name", "options"), [("parquet", {}), ("nanotron", {"partitions": ["code"]})])
def test_what_would_not_be_the_mixture_is_refused(mixed, tmp_path, format_name, options):
    with pytest.raises(UserError, match="--mixture"):
        run_export(mixed, format_name, tmp_path, mixture="main", **options)
