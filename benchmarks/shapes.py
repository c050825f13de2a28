"""Corpora of awkward shapes, cut from a real one."""

import random
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import msgspec
import zstandard

from benchmarks.harness import corpus_files, read_records

_FILE_BYTES = 32 << 20


def _texts(corpus: Path, partition: str = "") -> Iterator[str]:
    return (record["text"] for file in corpus_files(corpus / partition) for record in read_records(file))


def _write(folder: Path, texts: Iterable[str], total: int) -> None:
    folder.mkdir(parents=True)
    parts: dict[int, list[bytes]] = {}
    size = 0
    for text in texts:
        line = msgspec.json.encode({"text": text}) + b"\n"
        parts.setdefault(size // _FILE_BYTES, []).append(line)
        if (size := size + len(line)) >= total:
            break
    for number, lines in parts.items():
        (folder / f"part-{number:03}.jsonl.zst").write_bytes(zstandard.compress(b"".join(lines)))


def _shuffled(corpus: Path) -> list[str]:
    texts = [text for text in _texts(corpus) if len(text) < 100_000]
    random.Random(0).shuffle(texts)
    return texts


def one_megabyte(corpus: Path, out: Path) -> None:
    _write(out / "all", _shuffled(corpus), 1_000_000)


def slice_of(megabytes: int) -> Callable[[Path, Path], None]:
    def write(corpus: Path, out: Path) -> None:
        texts = iter(_shuffled(corpus))
        for half in "ab":
            _write(out / half, texts, megabytes * 500_000)

    return write


def tiny_documents(corpus: Path, out: Path) -> None:
    pieces = (text[start : start + 100] for text in _texts(corpus) for start in range(0, len(text), 100))
    _write(out / "all", islice(pieces, 2_000_000), 1 << 40)


def huge_documents(corpus: Path, out: Path) -> None:
    joined = "".join(_shuffled(corpus))
    _write(
        out / "all", (joined[start : start + 50_000_000] for start in range(0, len(joined), 50_000_000)), 200_000_000
    )


def chinese_and_japanese(corpus: Path, out: Path) -> None:
    """The corpus has a few megabytes of such lines; these documents are drawn from them."""
    lines = [line for text in _texts(corpus) if not text.isascii() for line in text.splitlines(keepends=True)]
    lines = [line for line in lines if sum("\u3040" <= character <= "\u9fff" for character in line) > len(line) / 2]
    rng = random.Random(0)
    _write(out / "all", iter(lambda: "".join(rng.choices(lines, k=40)), None), 100_000_000)


def many_partitions(corpus: Path, out: Path) -> None:
    texts = iter(_shuffled(corpus))
    for number in range(200):
        _write(out / f"p{number:03}", texts, 250_000)
