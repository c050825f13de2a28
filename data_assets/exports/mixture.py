"""A mixture as whole documents, for trainers that cut their own rows from files that they read in order.

Each partition is read in the loader's order. A buffer takes each one's share, and shuffles the documents.
"""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from data_assets.exports.job import ExportJob
from data_assets.exports.shuffle import BLOCK_BYTES, BLOCKS_AHEAD, BUFFER_BYTES, Integers
from data_assets.loading.phases import MixtureSnapshot
from data_assets.loading.snapshot import documents_in
from data_assets.mixtures.report import SPLIT, MixtureReport
from data_assets.mixtures.schedule import Schedule
from data_assets.slicing import row_ranges
from data_assets.store.tables import Rows

if TYPE_CHECKING:
    from data_assets.loading.mixture_windows import MixtureWindows


def describe_phases(mixture: MixtureSnapshot) -> list[str]:
    return [
        f"# Phase {number} has {phase.tokens} tokens"
        + f", for sequences of {phase.seq_len}" * bool(phase.seq_len)
        + "."
        for number, phase in enumerate(mixture.mixture.typed_report(MixtureReport).phases, 1)
    ]


def mixed_tokens(job: ExportJob, dtype: np.dtype[Any]) -> Iterator[tuple[int, Rows]]:
    """The number of a phase, and its next documents. Only a phase's end cuts one."""
    # Other exports do not wait for Numba.
    from data_assets.loading.mixture_windows import MixtureWindows
    from data_assets.loading.samples import Order

    assert job.mixture
    parts = (part for manifest in job.mixture.manifests for part in manifest.parts if documents_in(part, SPLIT))
    list(job.threads.map(job.verified, (part.files["shards"] for part in parts)))
    windows, reading = MixtureWindows(job.mixture, Order(SPLIT, job.seed, None)), threading.Lock()

    def read(block: tuple[int, Integers]) -> tuple[int, Rows]:
        phase, pieces = block
        with reading:  # The loader's column maps and unmaps files as it goes.
            ids = windows.tokens.column.read(pieces)
        return phase, Rows(ids.astype(dtype), _offsets(pieces))

    blocks = (
        (phase, pieces[first:stop])
        for phase, pieces in _buffers(job.mixture, windows, job.seed, BUFFER_BYTES // dtype.itemsize)
        for first, stop in row_ranges(_offsets(pieces), BLOCK_BYTES // dtype.itemsize)
    )
    for phase, rows in job.threads.map(read, blocks, BLOCKS_AHEAD):
        yield phase, rows
        job.advance(len(rows.offsets) - 1)


def _offsets(pieces: Integers) -> Integers:
    return np.cumulative_sum(pieces[:, 2] - pieces[:, 1], include_initial=True)


def _buffers(
    mixture: MixtureSnapshot, windows: "MixtureWindows", seed: int, size: int
) -> Iterator[tuple[int, Integers]]:
    """The number of a phase, and about `size` tokens of it: a row for each document, with where it begins and ends."""
    from data_assets.loading.shuffle import permutation, shuffle_key

    done, lengths = dict.fromkeys(windows.partitions, 0), windows.tokens.lengths
    for number, (phase, shares) in enumerate(zip(mixture.phases, mixture.shares, strict=True), 1):
        schedule, before = Schedule(shares), done.copy()
        for stop in [*range(size, phase.tokens, size), phase.tokens]:
            held = [np.empty((0, 3), np.int64)]
            for name, taken in schedule.taken(stop).items():
                if done[name] < before[name] + taken:
                    own = windows.stream_of[name].cut_across(done[name], before[name] + taken)
                    is_cut = own[-1, 2] < lengths[own[-1, 0]]
                    held.append(own[:-1] if is_cut and stop < phase.tokens else own)
                    done[name] += int((held[-1][:, 2] - held[-1][:, 1]).sum())
            if len(pieces := np.concatenate(held)):
                yield number, pieces[permutation(len(pieces), shuffle_key(seed, number, stop))]
