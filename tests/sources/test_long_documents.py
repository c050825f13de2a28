"""A very long document costs a few times its size, and gives what it would give whole."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

from data_assets.config.tokenizers import Tokenizer
from data_assets.tokenization import encoding
from data_assets.tokenization.training import train_tokenizer
from tests.support.formats import encoded
from tests.support.text import prose


def test_a_long_document_has_the_ids_of_the_whole(tmp_path):
    texts = ["Short.", "it's  中文😀\n\n".join(prose(300)), "", "x" * 9000, "Short again."]
    train_tokenizer([pa.array(texts)], Tokenizer(vocab_size=400), tmp_path)
    encoder = encoding.Encoder(tmp_path)
    with mock.patch.multiple(encoding, _SLICE_BYTES=1001, _LONG_BYTES=4000):
        ids, lengths = map(np.concatenate, zip(*encoder.encode_column(pa.array(texts)), strict=True))
    expected = [encoder.reference.encode(text).ids for text in texts]
    assert [row.tolist() for row in np.split(ids, np.cumsum(lengths)[:-1])] == expected


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_250_mb_take_at_most_six_times_that(corpus, kind):
    lines = "".join(
        f"Line {number} of a book, with about as many words as most lines have.\n" for number in range(5000)
    )
    text = (lines * 1000)[:250_000_000] + "😀"
    corpus.write(f"data/a.{kind}", encoded(f"a.{kind}", [text]))
    corpus.configure(sources={"data": {"path": "data"}})
    script = "import resource, sys; from data_assets.cli.main import cli; cli(sys.argv[1:], standalone_mode=False); "
    script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", script, "build", "--select", "shards"]
    output = subprocess.run(command, cwd=corpus.root, capture_output=True, text=True, check=True).stdout
    assert corpus.manifest("shards/bpe[data]").counts["bytes"] == 250_000_004
    assert int(output.split()[-1]) * 1024 < 6 * 250_000_000
