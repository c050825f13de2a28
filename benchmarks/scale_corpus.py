"""Write a corpus ten times the size of another, all of distinct documents.

    python -m benchmarks.scale_corpus CORPUS OUT_DIR

Each copy after the first swaps two letters throughout and ends with its number. That changes many words and most
five-word runs, so neither an encoder's cache nor a duplicate finder sees the same text again.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import msgspec
import zstandard

from benchmarks.harness import read_records

SWAPS = (b"dm", b"cu", b"hl", b"pg", b"fs", b"bn", b"wr", b"yo", b"va")


def copy_file(corpus: Path, out: Path, file: Path) -> None:
    records = list(read_records(file))
    target = out / file.relative_to(corpus)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(file.read_bytes())
    for number, pair in enumerate(SWAPS, 1):
        swap, ending = bytes.maketrans(pair, pair[::-1]), f"\n{number}\n"
        copies = [record | {"text": record["text"].encode().translate(swap).decode() + ending} for record in records]
        lines = msgspec.json.Encoder().encode_lines(copies)
        target.with_name(f"copy{number}-{target.name}").write_bytes(zstandard.compress(lines))


if __name__ == "__main__":
    corpus, out = map(Path, sys.argv[1:])
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(copy_file, corpus, out), sorted(corpus.rglob("*.jsonl.zst"))))
