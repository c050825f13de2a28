import json
import os
import shutil

import fsspec
import pytest

from data_assets.errors import UserError
from data_assets.exports import destination
from tests.support.exporting import contents, run_export


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", ["notes.txt", "train/c++.bin", "data_assets_export.json", ".hidden"])
def test_a_folder_with_someone_elses_file_is_left_alone(built, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"files": []}')
    with pytest.raises(UserError, match="which no export wrote"):
        run_export(built, "megatron", tmp_path)
    assert contents(tmp_path) == {name: b'{"files": []}'}


def test_a_trainers_paths_do_not_lead_through_the_current_folder(built, tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    assert run_export(built, "nanotron", "../out").url == str(tmp_path / "out")
    assert (tmp_path / "out/train/00000.ds.metadata").read_text().startswith(f"{tmp_path}/out/tokenizer|")


def test_an_earlier_export_is_replaced_whole_unless_files_were_added(built, tmp_path):
    out = tmp_path / "odd [name]*"
    run_export(built, "parquet", out)
    run_export(built, "megatron", out, partitions=["c++"])
    run_export(built, "megatron", tmp_path / "fresh", partitions=["c++"])
    assert contents(out) == contents(tmp_path / "fresh")
    assert sorted(path.name for path in out.iterdir()) == ["data_assets_export.json", "tokenizer", "train"]
    (out / "train/cache.npy").touch()
    with pytest.raises(UserError, match=r"train/cache\.npy"):
        run_export(built, "megatron", out)


@pytest.mark.parametrize("with_hashes", [True, False], ids=["now", "0.2.0"])
@pytest.mark.parametrize("name", ["README.md", "tokenizer/tokenizer_config.json"])
def test_a_file_that_the_user_has_edited_is_not_replaced(built, tmp_path, name, with_hashes):
    def export():
        run_export(built, "parquet", tmp_path)
        if not with_hashes:
            record = json.loads((tmp_path / "data_assets_export.json").read_bytes())
            record.pop("hashes", None)
            (tmp_path / "data_assets_export.json").write_text(json.dumps(record))

    export()
    export()
    edited = tmp_path / name
    edited.write_text(edited.read_text() + "\n")
    os.utime(edited, (later := edited.stat().st_mtime + 1, later))
    before = contents(tmp_path)
    with pytest.raises(UserError, match=f"{name} has been changed"):
        export()
    assert contents(tmp_path) == before
    edited.unlink()
    export()
    assert edited.exists()


@pytest.mark.parametrize("format_name", ["megatron", "nanotron", "blt", "parquet"])
def test_an_interrupted_export_leaves_all_as_it_was(built, tmp_path, format_name):
    out = tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        run_export(built, format_name, out, progress=interrupt)
    assert not out.exists()
    run_export(built, format_name, out)
    before = contents(out)
    with pytest.raises(KeyboardInterrupt):
        run_export(built, format_name, out, seed=1, progress=interrupt)
    assert contents(out) == before


def test_what_a_killed_export_left_is_out_of_sight_and_cleared_by_the_next(built, tmp_path):
    killed = tmp_path / "killed"
    run_export(
        built,
        "megatron",
        tmp_path / "out",
        progress=lambda *_: killed.exists() or shutil.copytree(tmp_path / "out", killed),
    )
    assert contents(killed) and all(name.startswith(".") for name in contents(killed))
    run_export(built, "megatron", killed)
    assert contents(killed) == contents(tmp_path / "out")


def test_of_two_exports_at_once_the_overtaken_one_publishes_nothing(built, tmp_path):
    def overtake(*_):
        if not (tmp_path / "data_assets_export.json").exists():
            run_export(built, "nanotron", tmp_path)

    with pytest.raises(UserError, match="another export"):
        run_export(built, "megatron", tmp_path, progress=overtake)
    record = json.loads((tmp_path / "data_assets_export.json").read_bytes())
    assert record["format"] == "nanotron" and set(contents(tmp_path)) == {"data_assets_export.json", *record["files"]}


def test_a_write_that_the_disk_fails_later_publishes_nothing(built, tmp_path, monkeypatch):
    synced = []

    def fail_once(path):
        synced.append(path)
        if path.suffix == ".bin" and synced.count(path) == 1:
            raise OSError("Input/output error")

    monkeypatch.setattr(destination, "sync", fail_once)
    monkeypatch.setattr(destination, "_SYNC_BYTES", 2000)
    with pytest.raises(OSError, match="Input/output error"):
        run_export(built, "megatron", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    monkeypatch.setattr(destination, "sync", lambda path: synced.append((path.name, path.stat().st_size)))
    run_export(built, "megatron", tmp_path / "out")
    files = [path for path in (tmp_path / "out").glob("*/*") if path.is_file()]
    assert files and all((path.name, path.stat().st_size) in synced for path in files)


def test_a_place_that_cannot_hold_an_export_is_refused(built):
    places = {built.store.root / "out": "inside the store", built.file: "is a file", "nosuch://x": "not known"}
    for place, message in places.items():
        with pytest.raises(UserError, match=message):
            run_export(built, "megatron", place)


@pytest.mark.parametrize("place", ["memory", pytest.param("s3", marks=pytest.mark.slow)])
def test_a_url_gets_the_same_files_as_a_folder(built, tmp_path, request, place):
    url = request.getfixturevalue(place)
    fs, root = fsspec.core.url_to_fs(url)
    with pytest.raises(KeyboardInterrupt):
        run_export(built, "megatron", url, progress=interrupt)
    assert not fs.find(root)
    for format_name in ("megatron", "blt", "parquet"):
        run_export(built, format_name, url)
        run_export(built, format_name, tmp_path)
        assert {path[len(root) + 1 :]: fs.cat_file(path) for path in fs.find(root)} == contents(tmp_path)
    fs.pipe_file(f"{root}/mine", b"")
    with pytest.raises(UserError, match="holds mine"):
        run_export(built, "nanotron", url)


def test_a_link_is_followed_as_the_destination_and_left_alone_inside_it(built, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    for _ in range(2):
        run_export(built, "megatron", tmp_path / "link")
    assert "train/c++.bin" in contents(tmp_path / "real")
    (tmp_path / "real/train/mine").symlink_to(tmp_path / "nowhere")
    with pytest.raises(UserError, match="train/mine"):
        run_export(built, "megatron", tmp_path / "link")
