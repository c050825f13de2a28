"""The parts of `benchmarks.entropy` that run in memory: the n-gram model and patching."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from benchmarks.gpu_check import Entropies
from benchmarks.harness import print_header, print_row, texts_of, timed
from data_assets.entropy.incremental import IncrementalPatcher
from data_assets.entropy.lookup import LookupTable
from data_assets.entropy.ngram import NgramModel, fit_ngram
from data_assets.entropy.rules import PatchRule, Scored, calibrate, mean_size, patch_lengths
from data_assets.entropy.tokens import Column, column_of, token_offsets
from data_assets.machine import usable_cores
from data_assets.slicing import row_ranges


def read_documents(corpus: Path) -> list[bytes]:
    """Its python and prose, shuffled."""
    texts = texts_of(corpus / "python", corpus / "prose")
    return [texts[index].encode() for index in np.random.default_rng(0).permutation(len(texts))]


def first_megabytes(documents: list[bytes], megabytes: float) -> Column:
    """Whole documents, but for the last."""
    text, offsets = column_of(documents[: np.searchsorted(np.cumsum([*map(len, documents)]), megabytes * 1e6) + 1])
    return text[: int(megabytes * 1e6)], offsets.clip(max=int(megabytes * 1e6))


def calibrated(column: Column, entropies: Entropies, size: float = 4.5) -> PatchRule:
    return PatchRule(threshold=calibrate(PatchRule(), [Scored(column, entropies, 1)], size)[0])


def quality(fitted: Column, documents: list[bytes]) -> NgramModel:
    unseen = column_of(documents)
    seconds, (model, table) = timed(lambda: (model := fit_ngram(*fitted), LookupTable(model.stored())))
    rule = calibrated(unseen, table.entropies(*unseen))
    sizes = [mean_size(rule, [Scored(column, table.entropies(*column), 1)]) for column in (fitted, unseen)]
    print_header([f"n-gram model on {len(fitted[0]) / 1e6:.0f} MB of python and prose", "Measured", "Target"])
    print_row("Seconds to fit", seconds, "")
    print_row("Held-out bits per byte", model.bits_per_byte(*unseen), "1.9 or less")
    print_row("Mean patch size, fitted against unseen", f"{sizes[0] / sizes[1] - 1:+.1%}", "within 5%")
    return model


def on_every_core(work: Callable[[Column, slice], object], column: Column) -> float:
    """MB a second, over slices of the column. `work` is also told where their tokens lie."""
    text, offsets = column
    bounds = token_offsets(offsets)
    slices = [((text, offsets[a : b + 1]), slice(bounds[a], bounds[b])) for a, b in row_ranges(offsets, 8_000_000)]
    with ThreadPoolExecutor(usable_cores()) as threads:
        return len(text) / 1e6 / min(timed(lambda: [*threads.map(work, *zip(*slices, strict=True))])[0] for _ in "123")


def one_at_a_time(column: Column, entropies: Entropies, threshold: float) -> float:
    """MB a second for the usual way to patch: each document's entropies as a tensor, and its lengths as a list."""
    bounds = token_offsets(column[1])[:2000]
    started = time.perf_counter()
    for start, stop in pairwise(bounds):
        starts = (torch.tensor(entropies[start + 1 : stop - 1]) > threshold).nonzero()[:, 0] + 2
        torch.cat([torch.tensor([0, 1]), starts, torch.tensor([stop - start])]).diff().tolist()
    return bounds[-1] / 1e6 / (time.perf_counter() - started)


def kernels(model: NgramModel, documents: list[bytes]) -> None:
    unseen = column_of(documents)
    table, text = LookupTable(model.stored()), unseen[0]
    chinese = "".join(map(chr, 0x4E00 + np.random.default_rng(0).zipf(1.3, 10_000) % 20_000)).encode()
    inputs = {
        "unseen python and prose": unseen,
        "100-byte documents": (text, np.arange(0, len(text) + 1, 100)),
        "50 MB documents": (np.resize(text, 100_000_000), np.arange(3) * 50_000_000),
        "Chinese characters, never seen": column_of([chinese] * 1500),
    }
    rule = calibrated(unseen, table.entropies(*unseen))
    print_header(["In memory, MB/s", "Scoring", "Patching", "Patching a document at a time, one core"])
    for name, column in inputs.items():
        entropies = table.entropies(*column)
        scoring = on_every_core(lambda part, _: table.entropies(*part), column)
        patching = on_every_core(lambda part, at, e=entropies: patch_lengths(rule, *part, e[at]), column)
        print_row(name, scoring, patching, one_at_a_time(column, entropies, rule.threshold))
    push, data = IncrementalPatcher(rule, table).push, text[:2_000_000].tobytes()
    push(0)  # Compiles.
    started = time.process_time()
    sum(map(push, data))
    print_header(["One core", "Million bytes a second of CPU time", "Target"])
    print_row("Incremental patcher", len(data) / 1e6 / (time.process_time() - started), 1)


def read_samples(corpus: Path) -> tuple[Column, list[bytes]]:
    """64 MB of python and prose to fit on, or nine tenths if that is less, and the rest."""
    documents = read_documents(corpus)
    fitted = first_megabytes(documents, min(64, 0.9 * sum(map(len, documents)) / 1e6))
    return fitted, documents[len(fitted[1]) :]
