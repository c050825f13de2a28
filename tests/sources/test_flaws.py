"""Flaws are found from a column's bytes, and are those that each text's characters show."""

import random
import re
import unicodedata
from unittest import mock

import pyarrow as pa
import pytest

from data_assets.sources import flaws

MISREAD = re.compile("[\ufffd\x80-\x84\x86-\x9f]|[ÂÃÐÑ][\xa0-\xbf]|â€")
CHARACTERS = "a \n\t\x0b\x1b\0\x1f\x80\x85\x9f\xa0«ÂÃÐÑÄâ€…\u1680\u2028\u3000\ufeff\ufffd，中😀"


def flaw(text):
    if re.search("[\0-\x08\x0e-\x1a\x1c-\x1f]", text):
        return "binary"
    if (signs := len(MISREAD.findall(text))) and signs * 2000 >= len(text.encode()):
        return "mis-decoded"
    is_space = all(each in "\t\n\f\r\ufeff" or unicodedata.category(each).startswith("Z") for each in text)
    return "blank" if is_space or max(text) <= " " else None


@pytest.mark.parametrize(("block", "filler"), [(1, 0), (2, 0), (3, 0), (1000, 1996)])
def test_flaws_are_those_of_the_characters(block, filler):
    rng = random.Random(block)
    texts = ["".join(rng.choices(CHARACTERS, k=rng.randrange(4))) for _ in range(filler + 200)]
    texts = [text + "b" * filler * rng.randrange(2) for text in texts] + ["Ã", "«", "â", "€", "â€", "Ã«"]
    with mock.patch.object(flaws, "_BLOCK_BYTES", block):
        assert flaws.find_flaws(pa.array(["skipped\0Ã", *texts])[1:]).to_pylist() == list(map(flaw, texts))
