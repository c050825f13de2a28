import math
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask

from data_assets.entropy import attention, scoring
from data_assets.entropy.packing import TokenStream
from data_assets.entropy.rules import PatchRule, patch_lengths
from data_assets.entropy.runtime import Runtime, choose_runtime
from data_assets.entropy.scoring import TransformerScorer
from data_assets.entropy.sizes import SEGMENT, SIZES, Shape
from data_assets.entropy.tokens import byte_tokens, column_of
from data_assets.entropy.transformer import Transformer, as_arrays
from data_assets.errors import TransientError, UserError
from tests.entropy.checkpoints import blt_entropies
from tests.entropy.oracles import ODD_DOCUMENTS, tokens_of
from tests.support.text import code, prose

TOLERANCE = 0.004  # One step of float16, for the largest entropies.
DOCUMENTS = [text.encode() for text in [*ODD_DOCUMENTS, "".join(code(40))[:9000], *prose(4), ""]]
COLUMN = column_of(DOCUMENTS)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def expected(blt):
    return np.concatenate([blt_entropies(blt, document) for document in DOCUMENTS])


def test_packed_documents_score_as_transformers_scores_each_alone(stored, expected):
    assert expected.std() > 0.3
    assert TransformerScorer(*stored, Runtime()).entropies(*COLUMN) == pytest.approx(expected, abs=TOLERANCE)


def test_context_restarts_at_each_newline_when_asked(blt, stored):
    expected = np.concatenate([blt_entropies(blt, document, reset_at_newline=True) for document in DOCUMENTS])
    found = TransformerScorer(*stored, Runtime(), reset_at_newline=True).entropies(*COLUMN)
    assert found == pytest.approx(expected, abs=TOLERANCE)


def test_patches_are_those_of_transformers(blt, stored):
    column = column_of(DOCUMENTS[-2:-1])
    entropies = TransformerScorer(*stored, Runtime()).entropies(*column)
    middle = np.sort(entropies.astype(float))[50:-50]
    threshold = middle[np.diff(middle).argmax() :][:2].mean()  # In a gap, so that rounding decides nothing.
    theirs = blt(torch.tensor([tokens_of(DOCUMENTS[-2])]), threshold=threshold, patch_size=4)[1][0].numpy()
    ours = patch_lengths(PatchRule(threshold=threshold), *column, entropies)[0]
    assert ours.tolist() == np.trim_zeros(theirs).tolist()


def test_bits_per_byte_are_those_of_transformers(blt, stored):
    documents = [document for document in DOCUMENTS if len(document) < 1000] * 4
    costs = [
        torch.nn.functional.cross_entropy(blt(tokens[None])[2][0, :-1], tokens[1:], reduction="none")
        for tokens in (torch.tensor(tokens_of(document)) for document in documents)
    ]
    found = TransformerScorer(*stored, Runtime()).bits_per_byte(*column_of(documents))
    assert found == pytest.approx(float(torch.cat(costs).mean()) / math.log(2), rel=1e-5)


@pytest.mark.slow
def test_a_multi_megabyte_document_does_not_depend_on_its_batch_or_neighbours():
    torch.manual_seed(0)
    shape = Shape(8, 1, 1, 8, window=16)
    scorer = TransformerScorer(shape, as_arrays(Transformer(shape).stored()), Runtime(batch_tokens=2 * SEGMENT))
    long = np.random.default_rng(0).bytes(250 * SEGMENT + 5000)
    together = scorer.entropies(*column_of([b"abc", long, b"z"]))[5:-3]
    # Context restarts at each segment, so the first and the last can be scored without all that lies between.
    alone = scorer.entropies(*column_of([long[: SEGMENT - 1] + long[250 * SEGMENT - 1 :]]))
    assert np.ptp(alone) > 10 * TOLERANCE
    assert np.abs(np.append(together[:SEGMENT], together[250 * SEGMENT :]) - alone).max() <= TOLERANCE


def test_any_range_of_a_column_is_packed_as_it_lies_in_the_whole():
    text, offsets = column_of([b"skipped", b"", b"a", b"", b"b\nc", b""])
    stream, whole = TokenStream(text, offsets[1:]), byte_tokens(text, offsets[1:])
    for stop in range(1, len(whole) + 1):
        for start in range(stop):
            assert stream.pack(start, stop)[0].tolist() == whole[start:stop].tolist()
    assert TokenStream(*column_of([b"", b""])).pack(0, 4, 5).tolist() == [[1, 2, 1, 2, 0], [0, 1, 0, 1, 0]]


@pytest.mark.parametrize("window", [1, 100, 128, 129, 512, 8192])
@pytest.mark.parametrize("reset_at_newline", [False, True])
def test_the_block_mask_is_the_one_torch_finds_by_trying_every_pair(window, reset_at_newline):
    stream = TokenStream(*column_of([bytes(254), bytes(1000), *DOCUMENTS[:9]]), reset_at_newline)
    positions = torch.from_numpy(stream.pack(0, len(stream), 2304)[1])
    ours = attention.block_mask(positions, window)
    theirs = create_block_mask(
        lambda b, h, q, k: (q >= k) & (q - k < window) & (q - k <= positions[q]), 1, 1, 2304, 2304, "cpu"
    )
    for kind in ("kv", "full_kv", "q", "full_q"):
        listed = [
            [row[:count] for row, count in zip(rows[0, 0].tolist(), counts[0, 0].tolist(), strict=True)]
            for rows, counts in (
                (getattr(m, f"{kind}_indices"), getattr(m, f"{kind}_num_blocks")) for m in (ours, theirs)
            )
        ]
        assert listed[0] == listed[1]
        for name in (f"{kind}_indices", f"{kind}_num_blocks"):
            mine, usual = getattr(ours, name), getattr(theirs, name)
            assert (mine.dtype, mine.shape, mine.is_contiguous()) == (usual.dtype, usual.shape, True)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:the entropy model runs uncompiled")
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 0.001), (torch.bfloat16, 0.05)])
def test_the_compiled_flexattention_path_compiles_once_and_agrees(stored, expected, dtype, error):
    torch.compiler.reset()
    scorer = TransformerScorer(*stored, Runtime(dtype=dtype, compiled=True, batch_tokens=2 * SEGMENT))
    with torch._dynamo.config.patch(error_on_recompile=True):
        found = scorer.entropies(*column_of(DOCUMENTS * 3))
    assert np.abs(found - np.tile(expected, 3)).mean() < error


@pytest.mark.parametrize(
    ("runtime", "error"), [(Runtime(dtype=torch.float16), 0.01), (Runtime(dtype=torch.bfloat16, fp8=True), 0.4)]
)
def test_narrow_types_stay_near_float32(stored, expected, runtime, error):
    found = TransformerScorer(*stored, runtime).entropies(*column_of(DOCUMENTS[:8]))
    assert 0 < np.abs(found - expected[: len(found)]).mean() < error


@pytest.mark.parametrize("room", [2 * SEGMENT, 100])
def test_the_batch_shrinks_until_it_fits_in_memory(stored, expected, monkeypatch, room):
    def cramped(model, tokens, *rest, real=scoring._entropies):
        if len(tokens) > room:
            raise torch.OutOfMemoryError
        return real(model, tokens, *rest)

    monkeypatch.setattr(scoring, "_entropies", cramped)
    scorer = TransformerScorer(*stored, Runtime(batch_tokens=8 * SEGMENT))
    if room < SEGMENT:
        with pytest.raises(UserError, match="no room for even 8,192 tokens"):
            scorer.entropies(*column_of(DOCUMENTS * 3))
    else:
        assert scorer.entropies(*column_of(DOCUMENTS * 3)) == pytest.approx(np.tile(expected, 3), abs=TOLERANCE)
        assert scorer.runtime.batch_tokens == room


@pytest.mark.parametrize("compiled", [lambda *_: 1 / 0, lambda _, x, *rest: torch.zeros_like(x)])
def test_a_compiler_that_fails_or_is_wrong_gives_way_to_the_plain_path(stored, expected, monkeypatch, compiled):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: compiled)
    with pytest.warns(UserWarning, match="runs uncompiled"):
        found = TransformerScorer(*stored, Runtime(compiled=True)).entropies(*COLUMN)
    assert found == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize(
    ("capability", "dtype", "compiled"), [((7, 5), torch.float16, False), ((8, 0), torch.bfloat16, True)]
)
def test_each_card_gets_a_type_that_it_has(monkeypatch, capability, dtype, compiled):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr("data_assets.entropy.runtime.gpu_error", lambda *_: None)
    assert (choose_runtime().dtype, choose_runtime().compiled) == (dtype, compiled)
    with pytest.raises(UserError, match="fp8 needs a GPU"):
        choose_runtime("fp8")


def test_a_card_that_torch_has_no_kernels_for_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", mock.Mock(side_effect=RuntimeError("CUDA error: no kernel image is available")))
    with pytest.warns(UserWarning, match="runs on the CPU.*no kernel image"):
        assert choose_runtime() == Runtime()
    with pytest.raises(UserError, match=r"cannot use the device cuda:0.*no kernel image"):
        choose_runtime(device="cuda:0")


@pytest.mark.parametrize("method", ["to", "hidden"], ids=["loading", "evaluating"])
@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (torch.OutOfMemoryError(), TransientError),
        (RuntimeError("CUDA error: out of memory"), TransientError),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), TransientError),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), RuntimeError),
    ],
)
def test_only_a_lack_of_memory_is_a_transient_error(stored, monkeypatch, method, error, raised):
    monkeypatch.setattr(Transformer, method, mock.Mock(side_effect=error))
    with pytest.raises(raised):
        TransformerScorer(*stored, Runtime()).bits_per_byte(*COLUMN)


def test_uncompiled_attention_keeps_cudnn_from_planning_for_each_shape(stored, monkeypatch):
    allowed, real = [], torch.nn.functional.scaled_dot_product_attention

    def attend(*arguments):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return real(*arguments)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attend)
    TransformerScorer(*stored, Runtime()).entropies(*column_of([b"abc"]))
    assert allowed == [False, False]
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_one_block_is_traced_for_all_layers_and_batches_and_only_the_output_has_tf32(stored, expected, monkeypatch):
    graphs, settings = [], {"blocks": set(), "output": set()}

    def backend(graph, inputs):
        graphs.append(graph)
        return lambda *values: settings["blocks"].add(torch.backends.cuda.matmul.fp32_precision) or graph(*values)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    monkeypatch.setattr(attention, "flex", attention.banded)  # Unfused FlexAttention is quadratic.
    before = torch.backends.cuda.matmul.fp32_precision
    scorer = TransformerScorer(*stored, Runtime(dtype=torch.bfloat16, compiled=True))
    scorer._model.output.register_forward_hook(
        lambda *_: settings["output"].add(torch.backends.cuda.matmul.fp32_precision)
    )
    assert np.abs(scorer.entropies(*COLUMN) - expected).mean() < 0.05
    (graph,) = graphs
    assert sum(node.target is torch.nn.functional.linear for node in graph.graph.nodes) == 4
    assert settings == {"blocks": {before}, "output": {before, "tf32"}}
    assert torch.backends.cuda.matmul.fp32_precision == before


def test_the_blt_size_has_the_released_models_parameters():
    with torch.device("meta"):
        assert sum(weight.numel() for weight in Transformer(SIZES["blt"].shape).parameters()) == 99_512_064


@needs_gpu
@pytest.mark.filterwarnings("error:the entropy model runs uncompiled")
@pytest.mark.parametrize("changes", [{}, {"dtype": torch.float16, "compiled": False}])
def test_a_gpu_agrees_with_transformers(stored, expected, changes):
    found = TransformerScorer(*stored, replace(choose_runtime(), **changes)).entropies(*column_of(DOCUMENTS * 50))
    assert np.abs(found - np.tile(expected, 50)).mean() < 0.05
