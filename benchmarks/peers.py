"""Where `make peers` puts them, and other ways from jsonl.zst to token files, each a process of its own.

python -m benchmarks.peers {datatrove,tokens,outputs} CORPUS TOKENIZER_FOLDER OUT_DIR
"""

import io
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from data_assets.machine import ONE_THREAD, usable_cores

FOLDER = Path(__file__).parents[1] / ".peers"  # `make peers` fills it.
BATCH_BYTES = 2 << 20
_CHUNK_BATCHES = 32


def datatrove_command(script: str) -> list[str | Path]:
    """Runs one of `datatrove_scripts` in datatrove's own environment, where this package cannot be imported."""
    if not (environment := FOLDER / "datatrove-env").joinpath(".installed").exists():
        sys.exit("datatrove's environment is missing. Run `make peers`.")
    return [environment / "bin/python", "-I", Path(__file__).with_name("datatrove_scripts") / f"{script}.py"]


def datatrove(corpus: Path, tokenizer: Path, out: Path) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    steps = [
        JsonlReader(str(corpus), glob_pattern="**/*.jsonl.zst"),
        DocumentTokenizer(
            str(out / "tokens"),
            str(tokenizer / "tokenizer.json"),
            eos_token=None,
            shuffle_documents=False,
        ),
    ]
    LocalPipelineExecutor(steps, tasks=usable_cores(), logging_dir=str(out / "logs")).run()


@cache
def encoder(tokenizer: Path) -> Callable[[list[str]], list[Any]]:
    """`fastokens` or, for WordPiece and Unigram, `tokenizers` 1.0, which cannot be installed beside `transformers`."""
    import fastokens
    import numpy as np

    path = str(tokenizer / "tokenizer.json")
    try:
        fast = fastokens.Tokenizer.from_file(path)
    except ValueError:
        sys.path.insert(0, str(FOLDER))
        from tokenizers import Tokenizer

        encode = Tokenizer.from_file(path).compile().encode_batch
        return lambda texts: [np.from_dlpack(encoding.ids_dlpack).astype(np.uint16) for encoding in encode(texts)]
    return lambda texts: [np.frombuffer(fast.encode_batch_flat(texts, True, True)[0], np.uint32).astype(np.uint16)]


def decoded_chunks(file: Path, batches_each: int = _CHUNK_BATCHES) -> Iterator[list[list[str]]]:
    import msgspec
    import pyarrow as pa

    decode = msgspec.json.Decoder().decode
    with io.BufferedReader(pa.input_stream(file), 1 << 20) as lines:
        batches = iter(lambda: [decode(line)["text"] for line in lines.readlines(BATCH_BYTES)], [])
        yield from iter(lambda: list(islice(batches, batches_each)), [])


def write_parquet(chunk: list[list[str]], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"text": pa.chunked_array(chunk, pa.string())})
    pq.write_table(table, path, compression="zstd", compression_level=1, use_dictionary=False, write_statistics=False)


def _bare_file(with_parquet: bool, tokenizer: Path, out: Path, numbered: tuple[int, Path]) -> None:
    number, file = numbered
    with (out / f"{number}.bin").open("wb") as tokens:
        for index, chunk in enumerate(decoded_chunks(file, _CHUNK_BATCHES if with_parquet else 1)):
            if with_parquet:
                write_parquet(chunk, out / f"{number}-{index}.parquet")
            for texts in chunk:
                tokens.writelines(encoder(tokenizer)(texts))


def bare(with_parquet: bool, corpus: Path, tokenizer: Path, out: Path) -> None:
    """The fastest libraries with no ids, checks, hashes or syncing; with or without keeping the text as Parquet."""
    os.environ.update(ONE_THREAD)
    files = sorted(corpus.rglob("*.jsonl.zst"), key=lambda file: -file.stat().st_size)
    with ProcessPoolExecutor(usable_cores()) as pool:
        list(pool.map(partial(_bare_file, with_parquet, tokenizer, out), enumerate(files)))


if __name__ == "__main__":
    ways = {
        "datatrove": datatrove,
        "tokens": partial(bare, False),
        "outputs": partial(bare, True),
    }
    ways[sys.argv[1]](*map(Path, sys.argv[2:]))
