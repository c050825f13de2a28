"""Pushing to, and training from, moto's S3 server with 30 ms added to each request, beside litdata."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from unittest import mock

import fsspec
import numpy as np
import torch
from msgspec.structs import replace

from benchmarks import harness
from benchmarks.loading import BATCH_SIZE, SEQ_LEN, Batch, inputs, three_tensors
from benchmarks.peers import FOLDER as PEERS
from benchmarks.s3_server import CREDENTIALS
from data_assets import graph, open_store
from data_assets.loading.documents import Column
from data_assets.releases.creation import create_release
from data_assets.releases.push import push
from data_assets.store.copies import PACK_SUFFIX, pack
from data_assets.store.hashing import digest, hash_bytes
from data_assets.store.objects import File
from data_assets.store.refs import Node
from data_assets.store.releases import release_path
from data_assets.store.remote import RemoteStore, object_name, open_remote
from data_assets.store.snapshots import served

URL = "s3://bucket/corpus"
STEP_ROWS = 256
ENLARGED = [(100_000, 10), (100_000, 5_000)]  # Shards and partitions.

FIRST_BATCH = """
import json, sys, time
import data_assets.loading.reader, data_assets.loading.loader, s3fs
started = time.perf_counter()
loader = data_assets.open_store(sys.argv[1], release=sys.argv[2], cache_dir=sys.argv[3]).token_batches()
if state := json.loads(sys.argv[4]):
    loader.load_state_dict(state)
next(iter(loader))
print(time.perf_counter() - started)
"""


@contextmanager
def server(folder: Path) -> Iterator[str]:
    """Over TLS, as S3 is: litdata's downloader takes no plain HTTP. Only this process trusts the certificate."""
    certificate, key = str(folder / "certificate.pem"), str(folder / "key.pem")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=127.0.0.1"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    harness.run(*request.split(), *extensions.split(), "-keyout", key, "-out", certificate)
    command = [sys.executable, "-m", "benchmarks.s3_server", "0.03", certificate, key]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            endpoint = process.stdout.readline().strip()
            os.environ.update(
                CREDENTIALS, AWS_ENDPOINT_URL=endpoint, AWS_CA_BUNDLE=certificate, SSL_CERT_FILE=certificate
            )
            fsspec.filesystem("s3").mkdir("bucket")
            yield endpoint
        finally:
            process.kill()


def moved(direction: str, work: Callable[[], object]) -> int:
    """The bytes that the server `sent` or `received` meanwhile."""

    def count() -> int:
        with urllib.request.urlopen(f"{os.environ['AWS_ENDPOINT_URL']}/_counts") as answer:
            return int(json.load(answer).get(direction, 0))

    before = count()
    work()
    return count() - before


def size_of(folder: Path) -> int:
    total = 0
    for entry in os.scandir(folder) if folder.exists() else ():
        with suppress(FileNotFoundError):
            total += entry.stat().st_size * entry.is_file()
    return total


def release_twice(corpus: Path, folder: Path) -> tuple[Path, float]:
    """One more source holds a hundredth of the text, and all its documents change between the releases."""
    texts = [row["text"] for file in harness.corpus_files(corpus) for row in islice(harness.read_records(file), 400)]
    total = sum(len(row["text"]) for file in harness.corpus_files(corpus) for row in harness.read_records(file))
    texts = texts[: int(np.searchsorted(np.cumsum(list(map(len, texts))), total / 100))]
    sources = harness.corpus_sources(corpus) | {"news": {"path": "news.jsonl"}}
    mixtures = {"mix": {"phases": [{"tokens": total // 4, "weights": {"*": 1}}]}}  # Somewhat under an epoch.
    tokenizers = {"bpe": {"sample_mb": 20}}
    config = harness.write_config(folder, sources=sources, patches=False, tokenizers=tokenizers, mixtures=mixtures)
    sent = []
    for name in ("v1", "v2"):
        (folder / "news.jsonl").write_text("".join(json.dumps({"text": f"{name} {text}"}) + "\n" for text in texts))
        harness.data_assets(config, "build", "--select", "mixture")
        create_release(project := graph.open_project(config), name)
        sent.append(moved("received", partial(push, project.store, name, URL)))
    return config, sent[1] / sent[0]


def publish_enlarged(store: RemoteStore, name: str, shards: int, partitions: int) -> None:
    """A release whose manifests list the pushed shards again and again, so that it is large and takes no room."""
    manifests = served(store, "shards/bpe")
    parts, keys = cycle(part for each in manifests for part in each.parts), [f"p{n:05}" for n in range(partitions)]
    enlarged = [
        replace(manifests[0], partition=key, id=digest(key), parts=list(islice(parts, shards // partitions)))
        for key in keys
    ]
    data, bucket, original = pack(enlarged), store.objects.bucket, store.release
    assert original and original.copy
    bucket.write(object_name(file := File(hash_bytes(data), PACK_SUFFIX, len(data))), data)
    assets = {node.asset for node, _ in original.manifests if node.partition}
    listed = [(node, id_) for node, id_ in original.manifests if not node.partition]
    listed += [(Node(a, key), digest(key) if a == "shards/bpe" else digest(a, key)) for a in assets for key in keys]
    copy = replace(original.copy, manifests=original.copy.manifests | {"shards/bpe": file})
    bucket.write(release_path(name), replace(original, name=name, manifests=listed, copy=copy).encoded())


def tokens_a_second(batches: Callable[[], Iterable[Batch]]) -> float:
    seconds, tokens = harness.timed(lambda: sum(map(inputs, batches())))
    return tokens / seconds / 1e6


def litdata_batches(config: Path, folder: Path, endpoint: str) -> Callable[[], Iterable[Batch]]:
    """The same rows, in chunks of litdata's usual 64 MB."""
    sys.path.append(str(PEERS))
    from litdata.streaming import Cache, StreamingDataset, TokensLoader

    rows = np.concatenate([batch["inputs"].numpy().astype(np.uint16) for batch in open_store(config).token_batches()])
    cache = Cache(str(folder / "litdata"), chunk_bytes="64MB", item_loader=TokensLoader())
    for index, some in enumerate(np.array_split(np.column_stack([rows[:-1], rows[1:, 0]]), len(rows) // 1024 + 1)):
        cache[index] = torch.from_numpy(some.ravel())
    cache.done()
    cache.merge()
    fsspec.filesystem("s3").put(str(folder / "litdata"), "bucket/litdata", recursive=True)
    options = {"endpoint_url": endpoint, "aws_access_key_id": "made-up", "aws_secret_access_key": "made-up-secret"}
    eos_id, loader = open_store(config).tokenizer().eos_token_id, partial(TokensLoader, SEQ_LEN + 1)
    opened = partial(StreamingDataset, "s3://bucket/litdata", shuffle=True, storage_options=options)
    return lambda: three_tensors(opened(tempfile.mkdtemp(dir=folder), item_loader=loader()), eos_id)


def mixing(config: Path, shuffle: str) -> list[float]:
    """Over steps: the share of tokens that is in the wrong partition, the files drawn on, and the lengths' spread."""
    loader: Any = open_store(config).token_batches(SEQ_LEN, STEP_ROWS, shuffle=shuffle)  # type: ignore[arg-type]
    tokens, read, pieces, steps = loader._samples.tokens, Column.read, [], []
    ends = [numbers.stop for numbers in tokens.documents.partitions.values()]
    shares = np.bincount(np.searchsorted(ends, np.arange(ends[-1]), "right"), tokens.lengths) / tokens.lengths.sum()
    with mock.patch.object(Column, "read", lambda self, own: pieces.append(own) or read(self, own)):
        for _ in islice(loader, len(loader) - 1):
            documents, begins, stops = np.concatenate(pieces).T
            own = np.bincount(np.searchsorted(ends, documents, "right"), stops - begins, len(ends))
            files = len(set(tokens.documents.file_starts.searchsorted(documents, "right")))
            steps.append((np.abs(own / own.sum() - shares).sum() / 2, files, (begins == 0).sum()))
            pieces.clear()
    distance, files, starts = np.array(steps).T
    return [100 * distance.mean(), files.mean(), 100 * starts.std() / starts.mean()]


def main() -> None:
    corpus = harness.parser(__doc__).parse_args().corpus
    with tempfile.TemporaryDirectory() as name, server(Path(name)) as endpoint:
        folder = Path(name)
        config, second_push = release_twice(corpus, folder / "project")
        store = graph.open_project(config).store
        parts = [
            part for ref in store.refs.all("shards/bpe").values() for part in store.manifests.read(ref.current).parts
        ]
        files = [part.files["shards"] for part in parts]
        size, tokens = sum(file.size for file in files), sum(part.counts["tokens"] for part in parts)
        print(f"{len(files)} shards, {size / 1e6:,.0f} MB, {tokens / 1e6:,.0f} million tokens")

        def cold(cache_gb: float = 20, release: str = "v2", **options: Any) -> Any:
            reader = open_store(URL, release=release, cache_dir=tempfile.mkdtemp(dir=folder), cache_gb=cache_gb)
            return reader.token_batches(SEQ_LEN, BATCH_SIZE, **options)

        def download() -> None:
            system, target = fsspec.filesystem("s3"), tempfile.mkdtemp(dir=folder)
            paths = [f"{URL}/objects/{file.hash[:2]}/{file.name}" for file in files]
            with ThreadPoolExecutor(16) as threads:
                list(threads.map(lambda path: system.get_file(path, f"{target}/{path.rpartition('/')[2]}"), paths))

        harness.print_header(["Work", "Measured", "Target"])
        next(iter(cold()))  # Numba's functions are loaded, as litdata is imported, before the clock starts.
        litdata = litdata_batches(config, folder, endpoint)
        tries = [
            (tokens_a_second(litdata), tokens_a_second(cold), tokens / harness.timed(download)[0] / 1e6)
            for _ in range(3)
        ]
        theirs, ours, bare = np.median(tries, axis=0).tolist()
        harness.print_row(
            f"Cold cache: {ours:.1f} million tokens a second, over litdata's {theirs:.1f}", ours / theirs, 2
        )
        harness.print_row(f"the same, over a bare parallel download's {bare:.1f}", ours / bare, "or 0.8")

        for shards, partitions in [(len(files), None), *ENLARGED]:
            release, label = "v2", f"{shards:,} shards"
            if partitions:
                release = f"large-{partitions}"
                publish_enlarged(open_remote(URL, "v2", folder / "cache", 1, None), release, shards, partitions)
                label += f" ({shards * size / len(files) / 1e12:.1f} TB) in {partitions:,} partitions"
            loader = cold(release=release)
            for state in (None, loader.state_dict(batches_consumed=len(loader) // 2)):
                cache = tempfile.mkdtemp(dir=folder)
                seconds = float(
                    harness.run(sys.executable, "-c", FIRST_BATCH, URL, release, cache, json.dumps(state)).output
                )
                harness.print_row(
                    "the same after a resume" if state else f"Seconds to the first batch of {label}",
                    seconds,
                    "at most 2",
                )

        sizes, ended = [0], threading.Event()

        def watch() -> None:
            while not ended.wait(0.02):
                sizes.append(size_of(folder / "tenth/downloads"))

        threading.Thread(target=watch).start()
        tenth = open_store(URL, cache_dir=folder / "tenth", cache_gb=size / 10 / 1e9)
        downloaded = moved("sent", lambda: sum(map(inputs, tenth.token_batches(SEQ_LEN, BATCH_SIZE))))
        ended.set()
        harness.print_row(
            "A cache of a tenth: its greatest size, over its limit", max(sizes) / (size / 10), "at most 1"
        )
        harness.print_row("the same: downloaded, over the data", downloaded / size, "at most 1.1")

        machines = [cold(size / 10 / 1e9, rank=rank, world_size=4) for rank in range(4)]
        downloaded = moved("sent", lambda: [sum(map(inputs, each)) for each in machines])
        harness.print_row("Four machines: downloaded, over the data", downloaded / size, "at most 1.5")
        push(store, "v2", str(folder / "copy"), ["mixture"])  # Small partitions take too many requests for moto.
        for label, options in {"weights": {"weights": {"*": 1}}, "a mixture": {"mixture": "mix"}}.items():
            caches, read = [Path(tempfile.mkdtemp(dir=folder)) for _ in range(4)], 0
            for rank, cache in enumerate(caches):
                reader = open_store(f"file://{folder}/copy", cache_dir=cache)
                read += sum(map(inputs, reader.token_batches(SEQ_LEN, BATCH_SIZE, rank=rank, world_size=4, **options)))
            downloaded = sum(size_of(cache / "downloads") for cache in caches)
            harness.print_row(
                f"the same with {label}, over the data read", downloaded / (size * read / tokens), "at most 1.5"
            )
        harness.print_row("A second push after 1% changed, in % of the first", 100 * second_push, "at most 3")

        headers = ["Tokens off the partitions' shares, %", "Shards drawn on", "Spread of the documents begun, %"]
        harness.print_header([f"Shuffle, in steps of {STEP_ROWS} rows", *headers])
        for shuffle in ("full", "block"):
            harness.print_row(shuffle, *map(float, mixing(config, shuffle)))


if __name__ == "__main__":
    main()
