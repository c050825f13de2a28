"""Other ways from jsonl.zst to token files, each a process of its own.

python -m benchmarks.peers {datatrove,tokens,outputs} CORPUS TOKENIZER_FOLDER OUT_DIR
"""

import io
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import islice
from pathlib import Path

from data_assets.pipeline.hardware import ONE_THREAD, usable_cores

_BATCH_BYTES = 2 << 20
_CHUNK_BATCHES = 32


def datatrove(corpus: Path, tokenizer: Path, out: Path) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    steps = [
        JsonlReader(str(corpus), glob_pattern="**/*.jsonl.zst"),
        DocumentTokenizer(
            str(out / "tokens"), str(tokenizer / "tokenizer.json"), eos_token=None, shuffle_documents=False
        ),
    ]
    LocalPipelineExecutor(steps, tasks=usable_cores(), logging_dir=str(out / "logs")).run()


@cache
def _encoder(tokenizer: Path):
    import fastokens
    import numpy as np
    import tokenizers

    path = str(tokenizer / "tokenizer.json")
    try:
        fast = fastokens.Tokenizer.from_file(path)
    except ValueError:
        slow = tokenizers.Tokenizer.from_file(path)
        return lambda texts: [np.array(encoding.ids, np.uint16) for encoding in slow.encode_batch_fast(texts)]
    return lambda texts: [np.frombuffer(fast.encode_batch_flat(texts, True, True)[0], np.uint32).astype(np.uint16)]


def _bare_file(with_parquet: bool, tokenizer: Path, out: Path, numbered: tuple[int, Path]) -> None:
    import msgspec
    import pyarrow as pa
    import pyarrow.parquet as pq

    number, file = numbered
    decoder, encode = msgspec.json.Decoder(), _encoder(tokenizer)
    with io.BufferedReader(pa.input_stream(file), 1 << 20) as lines, (out / f"{number}.bin").open("wb") as tokens:
        batches = iter(lambda: [decoder.decode(line)["text"] for line in lines.readlines(_BATCH_BYTES)], [])
        for index, chunk in enumerate(iter(lambda: list(islice(batches, _CHUNK_BATCHES if with_parquet else 1)), [])):
            if with_parquet:
                table = pa.table({"text": pa.chunked_array(chunk, pa.string())})
                options = {"compression_level": 1, "use_dictionary": False, "write_statistics": False}
                pq.write_table(table, out / f"{number}-{index}.parquet", compression="zstd", **options)
            for texts in chunk:
                tokens.writelines(encode(texts))


def bare(with_parquet: bool, corpus: Path, tokenizer: Path, out: Path) -> None:
    """The fastest libraries with no ids, checks, hashes or syncing; with or without keeping the text as Parquet."""
    os.environ.update(ONE_THREAD)
    files = sorted(corpus.rglob("*.jsonl.zst"), key=lambda file: -file.stat().st_size)
    with ProcessPoolExecutor(usable_cores()) as pool:
        list(pool.map(partial(_bare_file, with_parquet, tokenizer, out), enumerate(files)))


if __name__ == "__main__":
    ways = {"datatrove": datatrove, "tokens": partial(bare, False), "outputs": partial(bare, True)}
    ways[sys.argv[1]](*map(Path, sys.argv[2:]))
