from itertools import accumulate

import numpy as np
import pytest

from data_assets.entropy import packing, scoring
from data_assets.entropy.incremental import IncrementalPatcher
from data_assets.entropy.lookup import LookupTable
from data_assets.entropy.ngram import fit_ngram
from data_assets.entropy.rules import PatchRule
from data_assets.entropy.runtime import Runtime
from data_assets.entropy.tokens import column_of
from data_assets.errors import UserError
from tests.entropy.oracles import ODD_DOCUMENTS, patches_of
from tests.support.text import code, prose

DOCUMENTS = [*(text.encode() for text in [*ODD_DOCUMENTS, *code(2, seed=1), *prose(2, seed=1)]), bytes(range(256))]
RULES = [
    {"threshold": 0.8},
    {"threshold": 0.1, "monotonicity": True},
    {"threshold": 0.5, "threshold_add": 0.1},
    {"mode": "space"},
    {"mode": "static", "size": 5},
    {"mode": "static", "size": 1},
    {"mode": "byte"},
]


@pytest.fixture(scope="module")
def table():
    return LookupTable(fit_ngram(*column_of([text.encode() for text in code(50) + prose(50)])).stored())


@pytest.mark.parametrize("most", [None, 1, 3])
@pytest.mark.parametrize("settings", RULES, ids=str)
def test_a_byte_at_a_time_gives_the_whole_documents_boundaries(table, settings, most):
    rule = PatchRule(**settings, max_patch_length=most)
    for document in DOCUMENTS:
        patcher = IncrementalPatcher(rule, table)
        starts = [True, patcher.starts_patch, *map(patcher.push, np.frombuffer(document, np.uint8))]
        lengths = patches_of(rule, document, table.entropies(*column_of([document])))
        assert np.flatnonzero(starts).tolist() == [0, *accumulate(lengths[:-1])]


@pytest.mark.parametrize("reset_at_newline", [False, True])
def test_a_transformer_restarts_its_context_where_it_does_in_a_whole_document(stored, monkeypatch, reset_at_newline):
    for module in (packing, scoring):
        monkeypatch.setattr(module, "SEGMENT", 8)
    scorer, text = scoring.TransformerScorer(*stored, Runtime(), reset_at_newline), b"def river():\n    return 1 + 22\n"
    whole = scorer.entropies(*column_of([text]))[1:-1].astype(float)
    assert list(map(scorer.incremental(), text)) == pytest.approx(whole, abs=0.005)


def test_what_cannot_be_patched_as_it_comes_is_refused():
    with pytest.raises(UserError, match="bytes that follow"):
        IncrementalPatcher(PatchRule("bpe"))
    with pytest.raises(ValueError, match="not 259"):
        IncrementalPatcher(PatchRule("space")).push(259)
