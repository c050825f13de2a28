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
    assert oracle.distribution((1,) * 5).sum() == pytest.approx(1)
    found = LookupTable(model.table()).entropies(*column_of(UNSEEN))
    assert found == pytest.approx(np.concatenate([oracle.entropies(each) for each in UNSEEN]), rel=1e-3, abs=1e-6)
    assert model.bits_per_byte(*column_of(UNSEEN)) == pytest.approx(oracle.bits_per_byte(UNSEEN))


def test_a_documents_entropies_do_not_depend_on_its_neighbours():
    table = LookupTable(fit_ngram(*column_of(encoded(code(50) + prose(50)))).table())
    documents = [*UNSEEN, np.random.default_rng(0).bytes(3_000_000), b"", b"", *UNSEEN[::-1]]
    text, offsets = column_of([b"before", *documents])
    alone = np.concatenate([table.entropies(*column_of([each])) for each in documents])
    assert np.array_equal(table.entropies(text, offsets[1:]), alone)
    assert not len(table.entropies(*column_of([])))
