from itertools import accumulate, islice

import pytest
import torch
from torch.utils.data import DataLoader

from data_assets.errors import UserError
from data_assets.loading import patch_rows
from data_assets.loading.freshness import OutdatedWarning
from tests.support.loading import byte_tokens, fill, samples_of
from tests.support.text import prose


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


def fullness(loader):
    """The shares of real bytes and of used patch slots."""
    batches = list(loader)
    return [torch.cat([b[name] > 0 for b in batches]).float().mean() for name in ("mask", "patch_lengths")]


def width_of(loader):
    return next(iter(loader))["x"].shape[1]


@pytest.mark.parametrize("patches", [{"target_size": 3}, {"mode": "space"}, {"mode": "static", "size": 9}], ids=str)
def test_the_default_width_follows_the_stored_patches(workspace, patches):
    workspace.write("prose/a.jsonl", prose(1500))
    workspace.configure(sources={"prose": {"path": "prose"}}, patches=patches).build("patches")
    store = workspace.open()
    real, used = fullness(store.patch_batches(128, 1, seed=5))
    assert real >= 0.95
    assert used >= 0.8
    assert width_of(store.patch_batches(128, seed=5)) == width_of(store.patch_batches(128))


def test_the_default_width_follows_the_weights(store):
    alone = [width_of(store.patch_batches(32, partitions=name)) for name in ("code", "digits")]
    assert alone[0] > 2 * alone[1]
    assert width_of(store.patch_batches(32, weights={"code": 1, "digits": 999})) == alone[1]


def test_a_state_brings_its_width_to_a_loader_that_was_given_none(workspace):
    fill(workspace).configure(patches={"mode": "static", "size": 4}).build("patches")
    batches = iter(first := workspace.open().patch_batches(32, 50))
    width, state, expected = next(batches)["x"].shape[1], first.state_dict(), samples_of(batches)
    workspace.configure(patches={"mode": "static", "size": 7}).build("patches")
    second = workspace.open().patch_batches(32, 50)
    workers = DataLoader(second, batch_size=None, num_workers=1, persistent_workers=True)
    assert (wider := width_of(workers)) > width
    with pytest.raises(UserError, match="seed=1, not 0"):
        second.load_state_dict(state | {"settings": state["settings"] | {"seed": 1}})
    with pytest.raises(UserError):
        second.load_state_dict(state | {"snapshot": "0" * 32})
    assert second.state_dict(0)["settings"]["max_bytes"] == width_of(second) == wider
    with pytest.warns(OutdatedWarning):
        second.load_state_dict(state)
    assert samples_of(workers) == expected
    with pytest.raises(UserError, match=f"max_bytes={width}, not 99"):
        workspace.open().patch_batches(32, max_bytes=99).load_state_dict(state)
