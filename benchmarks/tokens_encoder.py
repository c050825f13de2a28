"""The processor seconds that an encoder takes to start, imports included, and then to encode, on one core.

python -m benchmarks.tokens_encoder {ours,1.0} TOKENIZER_FOLDER TEXTS_JSON
"""

import json
import os
import sys
import time
from pathlib import Path

from benchmarks.peers import FOLDER
from data_assets.machine import ONE_THREAD, collect_garbage_rarely


def main(way: str, folder: Path, file: Path) -> None:
    os.environ.update(ONE_THREAD)
    collect_garbage_rarely()
    import pyarrow as pa

    texts = json.loads(file.read_bytes())
    column = pa.array(texts)  # Each gets the text in the form that it wants.
    started = time.process_time()
    if way == "ours":
        from data_assets.tokenization.encoding import Encoder

        encoder = Encoder(folder)
        batches = encoder.encode_column(column)
    else:
        sys.path.insert(0, str(FOLDER))
        import tokenizers

        if not tokenizers.__version__.startswith("1."):
            sys.exit("`tokenizers` 1.0 is missing. Run `make peers`.")
        peer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        batches = (peer.encode_batch(texts[at : at + 200]) for at in range(0, len(texts), 200))
    loaded = time.process_time()
    for _ in batches:
        pass
    print(json.dumps([loaded - started, time.process_time() - loaded]))


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
