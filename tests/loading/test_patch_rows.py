from itertools import accumulate, islice

import pytest
import torch

from data_assets.loading import patch_rows
from tests.support.loading import byte_tokens, fill, samples_of


@pytest.fixture(params=[False, True], ids=["one segment", "many segments"])
def segments(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(patch_rows, "_SEGMENT_PATCHES", 1)
        monkeypatch.setattr(patch_rows, "_SEGMENT_ROWS", 3)


def check_epoch(workspace, seq_len, max_bytes):
    """Rows are well formed, join up into the documents, and cut them where the stored patches do."""
    tokens, cuts = [1], set()
    for batch in workspace.open().patch_batches(seq_len, 5, max_bytes=max_bytes):
        assert batch["x"].shape == batch["y"].shape == batch["mask"].shape == (5, max_bytes)
        assert (batch["patch_lengths"].shape, batch["mask"].dtype) == ((5, seq_len), torch.bool)
        for x, y, mask, lengths in zip(
            *(batch[name].tolist() for name in ("x", "y", "mask", "patch_lengths")), strict=True
        ):
            real, used = sum(mask), [length for length in lengths if length]
            assert (lengths[0], sum(lengths), lengths[: len(used)]) == (1, max_bytes + 1, used)
            assert not any(x[real:] + y[real:] + mask[real:])
            assert x[:real] == [tokens[-1], *y][:real]
            cuts |= {len(tokens) - 1 + end for end in accumulate(used[:-1])}
            tokens += y[:real]
    stored = workspace.sql("SELECT text, patch_lengths FROM documents JOIN patches USING (id)")
    lengths_of = {byte_tokens(row["text"]): row["patch_lengths"] for row in stored}
    starts = [at for at, token in enumerate(tokens) if token == 1]
    documents = [tuple(tokens[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=True)]
    assert sorted(documents) == sorted(byte_tokens(row["text"]) for row in stored)
    expected = {1}
    for start, document in zip(starts, documents, strict=True):
        ends = [start + min(end, len(document)) for end in accumulate(lengths_of[document])]
        for begin, end in zip([max(start, 1), *ends], ends, strict=False):
            expected |= {*range(begin, end, max_bytes), end}
    assert cuts | {len(tokens)} == expected


@pytest.mark.parametrize(("seq_len", "max_bytes"), [(32, 150), (32, 4000), (200, 40), (9, 5)])
def test_no_byte_or_patch_boundary_is_lost_at_the_end_of_a_row(built, segments, seq_len, max_bytes):
    check_epoch(built, seq_len, max_bytes)


@pytest.mark.parametrize(
    "patches",
    [
        {"mode": "space", "include_next_token": True},
        {"mode": "static", "size": 300, "include_next_token": True},
    ],
    ids=["space", "static"],
)
def test_other_rules_give_rows_of_the_same_form(workspace, segments, patches):
    fill(workspace).configure(patches=patches).build("patches")
    check_epoch(workspace, 2, 400)
    check_epoch(workspace, 16, 70)


@pytest.mark.parametrize("weights", [None, {"code": 1, "prose": 3}])
def test_a_resume_far_into_a_stream_cuts_no_earlier_segment(store, segments, weights, monkeypatch):
    def loader():
        return store.patch_batches(24, 7, max_bytes=90, epochs=None, weights=weights)

    batches = iter(first := loader())
    list(islice(batches, 400))
    state, expected = first.state_dict(), samples_of([next(batches)])
    cut, calls = patch_rows.RowPacker.segment, []
    monkeypatch.setattr(patch_rows.RowPacker, "segment", lambda *given: calls.append(given) or cut(*given))
    (second := loader()).load_state_dict(state)
    assert samples_of(islice(second, 1)) == expected
    assert len(calls) <= 8
