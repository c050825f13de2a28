import base64
import gzip
import socket
import subprocess
import sys
import time

import pytest

from data_assets.config.sources import without_credentials
from data_assets.sources.discovery import refresh_remote
from tests.support.formats import encoded
from tests.support.text import jsonl, prose
from tests.support.workspace import work_done


def test_braces_name_many_files_and_a_changed_one_is_fetched_again(corpus, hub):
    hub.files = {f"test/{number:02}.jsonl.gz": encoded("a.jsonl.gz", [str(number)]) for number in range(12)}
    corpus.source(path=f"{hub.url}/files/test/{{09..10}}.jsonl.gz")
    assert corpus.rows("split", "source_file", "text") == [
        ("train", "09.jsonl.gz", "9"),
        ("train", "10.jsonl.gz", "10"),
    ]
    assert not work_done(corpus.build("chunks"))
    hub.files["test/10.jsonl.gz"] = encoded("a.jsonl.gz", ["new"])
    assert corpus.source(path=f"{hub.url}/files/test/{{09..11}}.jsonl.gz").rows("text") == ["9", "new", "11"]
    assert [name[5:7] for name in hub.downloaded()] == ["09", "10", "10", "11"]


def test_credentials_reach_the_server_and_nothing_else(corpus, hub, capfd):
    hub.files = {"a.jsonl": jsonl(["a"])}
    place = hub.url.replace("://", "://someone:hunter2@")
    assert corpus.source(path=f"{place}/files/a.jsonl?sig=first-secret").rows("text") == ["a"]
    assert hub.transfers[0][2]["Authorization"] == f"Basic {base64.b64encode(b'someone:hunter2').decode()}"
    assert not work_done(corpus.source(path=f"{place}/files/a.jsonl?sig=second-secret").build("chunks"))
    assert len(hub.transfers) == 1
    reason = corpus.failure(path=f"{place}/files/b.jsonl?sig=third-secret")
    assert reason == f"{hub.url}/files/b.jsonl: the server answered 404 Not Found"
    corpus.assert_store_lacks("hunter2", "-secret")
    assert "secret" not in "".join(capfd.readouterr()) + repr(corpus.project.config)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("sftp://me:p/w@host/a", "sftp://host/a"),
        ("https://me:p@ss@host:8080/a@b?X-Amz-Signature=x&y=z", "https://host:8080/a@b"),
        ("https://host/a.jsonl?bare-token", "https://host/a.jsonl"),
        ("s3://bucket/part-?.jsonl", "s3://bucket/part-?.jsonl"),
        ("hf://datasets/a/b@main/c", "hf://datasets/a/b@main/c"),
    ],
)
def test_a_url_is_shown_without_its_credentials(url, shown):
    assert without_credentials(url) == shown


def test_a_download_resumes_on_a_server_that_knows_no_ranges(corpus, hub):
    hub.files = {"a.jsonl": jsonl(texts := prose(100))}
    hub.faults += [("a.jsonl", each) for each in ("no ranges", "cut", "no ranges")]
    assert corpus.source(path=f"{hub.url}/files/a.jsonl").rows("text") == texts


def test_a_lost_download_is_fetched_again(corpus, hub):
    hub.files = {"a.jsonl": jsonl(["a"])}
    (file,) = corpus.source(path=f"{hub.url}/files/a.jsonl").manifest("raw[data]").files
    corpus.store.objects.path(file).unlink()
    assert work_done(corpus.build("chunks")) == {"raw[data]": 1}


@pytest.mark.parametrize(
    ("path", "message"),
    [("{}/files/*.jsonl", "cannot be listed"), ("{}/files/", "must name files"), ("nonsense://a/b", "nonsense")],
)
def test_a_url_that_cannot_be_read_says_why(corpus, hub, path, message):
    assert message in corpus.failure(path=path.format(hub.url))


@pytest.fixture
def s3(monkeypatch):
    """A client of an S3 server that runs as a process on loopback."""
    import boto3

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for name, value in {
        "ACCESS_KEY_ID": "made-up",
        "SECRET_ACCESS_KEY": "made-up-secret",
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.2)
            yield boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", region_name="us-east-1")
        finally:
            server.kill()


@pytest.mark.slow
def test_an_s3_prefix_file_or_glob_is_read_and_followed(corpus, s3):
    s3.create_bucket(Bucket="corpus")
    for name in ("train/a b.jsonl.zst", "train/c.parquet", "val.jsonl", ".hidden/d.jsonl"):
        s3.put_object(Bucket="corpus", Key=f"test/{name}", Body=encoded(name, [name]))
    s3.put_object(Bucket="corpus", Key="test/train/", Body=b"")
    options = {"storage_options": {"endpoint_url": s3.meta.endpoint_url, "key": "made-up", "secret": "made-up-secret"}}
    assert corpus.source(path="s3://corpus/test", **options).rows("split", "text") == [
        ("train", "train/a b.jsonl.zst"),
        ("train", "train/c.parquet"),
        ("validation", "val.jsonl"),
    ]
    assert not work_done(corpus.build("chunks"))
    s3.put_object(Bucket="corpus", Key="test/val.jsonl", Body=jsonl(["new.jsonl"]))
    refresh_remote(corpus.project)
    assert corpus.states()["raw[data]"].condition == "outdated"
    assert work_done(corpus.build("chunks", processes=True)) == {"raw[data]": 1, "chunks[data]": 1}
    assert corpus.rows("text")[-1] == "new.jsonl"
    for path in ("s3://corpus/test/train/*.parquet", "s3://corpus/test/train/c.parquet"):
        assert corpus.source(path=path, **options).rows("source_file") == ["c.parquet"]
    assert corpus.failure(path="s3://absent/test", **options) == "s3://absent/test: it does not exist"
    corpus.assert_store_lacks("made-up-secret")


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.jsonl.gz"])
@pytest.mark.parametrize("encoding", ["applied", "declared"])
def test_a_gzip_encoded_answer_gives_the_file(corpus, hub, pauses, name, encoding):
    content = encoded(name, texts := prose(50))
    is_stored_encoded = encoding == "declared" and not name.endswith(".gz")
    hub.files, hub.encoding = {name: gzip.compress(content) if is_stored_encoded else content}, encoding
    hub.faults += [(name, each) for each in (None, None, "cut")]
    assert corpus.source(path=f"{hub.url}/files/{name}").rows("text") == texts


def test_a_failure_among_many_urls_repeats_only_its_own_request(corpus, hub, pauses):
    hub.files = {f"{number:03}.jsonl": jsonl([str(number)]) for number in range(60)}
    hub.faults += [(f"{number:03}", 503) for number in range(5, 60, 6)] + [("059", 429)]
    corpus.configure(sources={"data": {"path": f"{hub.url}/files/{{000..059}}.jsonl", "limit": 1}}).build("raw")
    assert len(hub.requests) == 60 + 11 + 1
    assert corpus.failure(path=f"{hub.url}/files/{{058..060}}.jsonl").startswith("060.jsonl of")


@pytest.mark.parametrize(("code", "status"), [("SlowDown", 503), ("InternalError", 500), ("502", 502)])
@pytest.mark.parametrize("path", ["bucket", "bucket/a.jsonl"])
def test_a_busy_bucket_is_tried_again(corpus, pauses, monkeypatch, code, status, path):
    """The errors are those that the S3 driver raises once its own few quick tries are used up."""
    from botocore.exceptions import ClientError
    from fsspec.implementations.local import LocalFileSystem
    from s3fs.errors import translate_boto_error

    corpus.write("bucket/a.jsonl", ["a"])
    answer = {"Error": {"Code": code, "Message": "Busy"}, "ResponseMetadata": {"HTTPStatusCode": status}}

    def fail_once(name):
        method, errors = getattr(LocalFileSystem, name), [translate_boto_error(ClientError(answer, name))]

        def call(*arguments, **options):
            if errors:
                raise errors.pop()
            return method(*arguments, **options)

        monkeypatch.setattr(LocalFileSystem, name, call)

    fail_once("info")
    fail_once("_open")
    assert corpus.source(path=f"file://{corpus.root}/{path}").rows("source_file", "text") == [("a.jsonl", "a")]
    assert pauses == [1, 1]


def test_a_folder_that_cannot_be_listed_is_not_passed_over(corpus, monkeypatch):
    from fsspec.implementations.local import LocalFileSystem

    def ls(system, path, *arguments, real=LocalFileSystem.ls, **options):
        if path.endswith("/locked"):
            raise PermissionError("Permission denied")
        return real(system, path, *arguments, **options)

    for name in ("a.jsonl", "deep/locked/b.jsonl"):
        corpus.write(f"bucket/{name}", [name])
    monkeypatch.setattr(LocalFileSystem, "ls", ls)
    assert "Permission denied" in corpus.failure(path=f"file://{corpus.root}/bucket")
