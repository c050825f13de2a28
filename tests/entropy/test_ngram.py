import numpy as np
import pytest

from data_assets.entropy.lookup import LookupTable
from data_assets.entropy.ngram import fit_ngram
from data_assets.entropy.tokens import column_of
from tests.entropy.oracles import ODD_DOCUMENTS, PlainNgram
from tests.support.text import code, prose


def encoded(texts):
    return [text.encode() for text in texts]


UNSEEN = encoded([*ODD_DOCUMENTS, *code(3, seed=1), *prose(3, seed=1), "Zebra quagga #7"])


@pytest.mark.parametrize(
    "texts",
    [[*code(50), "", *prose(50), "ab" * 9000], ["".join(code(20))], ["x"], ["a" * 999]],
    ids=["many", "one-long", "one-byte", "one-letter"],
)
def test_the_table_holds_the_true_entropies_of_the_smoothed_model(texts):
    model, oracle = fit_ngram(*column_of(encoded(texts))), PlainNgram(encoded(texts))
    assert oracle.distribution((1,) * 6).sum() == pytest.approx(1)
    found = LookupTable(model.stored()).entropies(*column_of(UNSEEN))
    assert found == pytest.approx(np.concatenate([oracle.entropies(each) for each in UNSEEN]), rel=1e-3, abs=1e-6)
    assert model.bits_per_byte(*column_of(UNSEEN)) == pytest.approx(oracle.bits_per_byte(UNSEEN))


def test_a_documents_entropies_do_not_depend_on_its_neighbours():
    table = LookupTable(fit_ngram(*column_of(encoded(code(50) + prose(50)))).stored())
    documents = [*UNSEEN, np.random.default_rng(0).bytes(3_000_000), b"", b"", *UNSEEN[::-1]]
    text, offsets = column_of([b"before", *documents])
    alone = np.concatenate([table.entropies(*column_of([each])) for each in documents])
    assert np.array_equal(table.entropies(text, offsets[1:]), alone)
    assert not len(table.entropies(*column_of([])))


@pytest.mark.parametrize("count", [1, 400])
def test_contexts_that_differ_only_in_their_oldest_byte_are_told_apart(count):
    rng = np.random.default_rng(0)
    texts = [bytes([oldest]) + end for end in map(rng.bytes, [5] * count) for oldest in range(256)]
    keys = [sum(byte + 4 << 9 * age for age, byte in enumerate(text[::-1])) for text in texts]
    known, values = rng.random(len(texts)) < 0.5, rng.uniform(1, 5, len(texts)).astype(np.float16)
    table = LookupTable({"contexts": np.append(0, np.array(keys)[known]), "entropies": np.insert(values[known], 0, 0)})
    assert np.array_equal(table.entropies(*column_of(texts))[6::8], values * known)
