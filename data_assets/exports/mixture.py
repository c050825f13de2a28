"""A mixture as whole documents, for trainers that cut their own rows from files that they read in order.

Each partition is read in the loader's order. A buffer takes each one's share, and shuffles the documents.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_assets.exports.job import BUFFER_BYTES, ExportJob
from data_assets.loading.phases import MixtureSnapshot
from data_assets.mixtures.report import SPLIT, MixtureReport
from data_assets.mixtures.schedule import Schedule


def describe_phases(mixture: MixtureSnapshot) -> list[str]:
    return [
        f"# Phase {number} has {phase.tokens} tokens"
        + f", for sequences of {phase.seq_len}" * bool(phase.seq_len)
        + "."
        for number, phase in enumerate(mixture.mixture.typed_report(MixtureReport).phases, 1)
    ]


def mixed_tokens(job: ExportJob, dtype: np.dtype[Any]) -> Iterator[tuple[int, NDArray[Any], NDArray[Any]]]:
    """The number of a phase, its next ids, and the lengths of their documents. Only a phase's end cuts a document."""
    # Other exports do not wait for Numba.
    from data_assets.loading.mixture_windows import MixtureWindows
    from data_assets.loading.samples import Order
    from data_assets.loading.shuffling import permutation, shuffle_key

    assert job.mixture
    windows, size = MixtureWindows(job.mixture, Order(SPLIT, job.seed, None)), BUFFER_BYTES // dtype.itemsize
    done = dict.fromkeys(windows.partitions, 0)
    for number, (phase, shares) in enumerate(zip(job.mixture.phases, job.mixture.shares, strict=True), 1):
        schedule, before = Schedule(shares), done.copy()
        for stop in [*range(size, phase.tokens, size), phase.tokens]:
            held = [np.empty((0, 3), np.int64)]
            for name, taken in schedule.taken(stop).items():
                if done[name] < before[name] + taken:
                    own = windows.stream_of[name].cut_across(done[name], before[name] + taken)
                    is_cut = own[-1, 2] < windows.tokens.lengths[own[-1, 0]]
                    held.append(own[:-1] if is_cut and stop < phase.tokens else own)
                    done[name] += int((held[-1][:, 2] - held[-1][:, 1]).sum())
            if len(pieces := np.concatenate(held)):
                pieces = pieces[permutation(len(pieces), shuffle_key(job.seed, number, stop))]
                yield number, windows.tokens.column.read(pieces).astype(dtype), pieces[:, 2] - pieces[:, 1]
                job.advance(len(pieces))
