"""The benchmarks' inputs: a real corpus, and awkward shapes that are cut from it."""

import random
import tempfile
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

import msgspec
import zstandard

from benchmarks.harness import corpus_files, read_records

PARSED = "javascript"  # The partition that `structure` is timed on. A shape of mixed text has a little of it.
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


def _write_parsed(corpus: Path, out: Path, total: int) -> None:
    _write(out / PARSED, (text for text in _texts(corpus, PARSED) if len(text) < 20_000), total)


def one_megabyte(corpus: Path, out: Path) -> None:
    _write(out / "all", _shuffled(corpus), 950_000)
    _write_parsed(corpus, out, 50_000)


def forty_megabytes(corpus: Path, out: Path) -> None:
    texts = iter(_shuffled(corpus))
    for half in "ab":
        _write(out / half, texts, 19_000_000)
    _write_parsed(corpus, out, 2_000_000)


def tiny_documents(corpus: Path, out: Path) -> None:
    for name, partition, count in (("all", "", 1_900_000), (PARSED, PARSED, 100_000)):
        pieces = (text[at : at + 100] for text in _texts(corpus, partition) for at in range(0, len(text), 100))
        _write(out / name, islice(pieces, count), 1 << 40)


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


def many_partitions(corpus: Path, out: Path, count: int = 200, size: int = 250_000) -> None:
    texts = iter(_shuffled(corpus))
    for number in range(count - 1):
        _write(out / f"p{number:03}", texts, size)
    _write_parsed(corpus, out, size)


CORPUS, LARGE = "the corpus", "ten times it"
_SHAPES = {
    "1 MB": one_megabyte,
    "100-byte documents": tiny_documents,
    "50 MB documents": huge_documents,
    "Chinese and Japanese": chinese_and_japanese,
    "200 partitions": many_partitions,
    "WordPiece": forty_megabytes,
    "Unigram": forty_megabytes,
}
_TOKENIZERS = {"WordPiece": "google-bert/bert-base-uncased", "Unigram": "google-t5/t5-small"}
NAMES = [CORPUS, LARGE, *_SHAPES]


def inputs(corpus: Path, large: Path | None, names: Collection[str]) -> Iterator[tuple[str, Path, str | None]]:
    """Each one's name, its folder, which lasts until the next, and the pretrained tokenizer that it is for."""
    for name in names:
        if name in _SHAPES:
            with tempfile.TemporaryDirectory() as folder:
                _SHAPES[name](corpus, Path(folder))
                yield name, Path(folder), _TOKENIZERS.get(name)
        elif given := corpus if name == CORPUS else large:
            yield name, given, None
