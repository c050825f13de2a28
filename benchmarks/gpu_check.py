"""Prove the GPU path, and time it: `python -m benchmarks.gpu_check`.

It runs from a checkout that has only torch, NumPy, pyarrow and safetensors, with no corpus and no network. On source
files that came with Python and torch, it trains the `blt` shape, scores from file to file beside the reference method,
compares with float32 on the CPU, calibrates and patches. It fails, and says why, if there is no GPU, if a result is
wrong, or if anything fell back to uncompiled code. A missed speed target is only reported.
"""

import argparse
import os
import sys
import sysconfig
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from data_assets.entropy.attention import banded
from data_assets.entropy.models import Weights, read_model, save_transformer
from data_assets.entropy.packing import TokenStream
from data_assets.entropy.rules import PatchRule, Scored, calibrate, patch_lengths
from data_assets.entropy.runtime import Runtime, choose_runtime
from data_assets.entropy.scoring import TransformerScorer
from data_assets.entropy.sizes import SEGMENT, SIZES, Schedule, Shape
from data_assets.entropy.tokens import VOCAB_SIZE, Column, Offsets, Text, column_of, token_offsets
from data_assets.entropy.training import Trainer
from data_assets.entropy.transformer import Transformer
from data_assets.gpu_probe import gpu_error

Entropies = NDArray[np.float16]
Score = Callable[[Text, Offsets], Iterator[Entropies]]

MOST_MEAN_ERROR = 0.02  # Nats, against float32.
TARGET_MB_PER_SECOND, TARGET_SPEEDUP = 2.5, 4  # On an H100.
PATCH_SIZE = 4.5
REFERENCE_SEGMENTS = 32  # In one call, so that the longest documents fit in memory.

say = partial(print, flush=True)


@dataclass(frozen=True)
class Workload:
    shape: Shape
    schedule: Schedule
    training_bytes: int
    timed_bytes: int
    checked_bytes: int  # These are also scored on the CPU, where the `blt` shape does a few kB a second.


BLT = Workload(SIZES["blt"].shape, replace(SIZES["blt"].schedule, steps=300), 20_000_000, 32_000_000, 40_000)


def installed_text() -> Iterator[bytes]:
    """The standard library's top-level modules, and torch's Python and C++, in a fixed random order."""
    package = Path(torch.__file__).parent
    files = sorted([*Path(sysconfig.get_path("stdlib")).glob("*.py"), *package.rglob("*.py"), *package.rglob("*.h")])
    return filter(None, (files[index].read_bytes() for index in np.random.default_rng(0).permutation(len(files))))


def take(documents: Iterator[bytes], size: int, longest: int = sys.maxsize) -> list[bytes]:
    taken = []
    for document in documents:
        taken.append(document[: min(size, longest)])
        if not (size := size - len(taken[-1])):
            return taken
    sys.exit(f"FAILED: Python and torch have {size:,} bytes too few of source files")


def boundary_f1(ours: NDArray[np.integer], theirs: NDArray[np.integer]) -> float:
    """How well two cuttings of the same tokens agree."""
    shared = np.intersect1d(np.cumsum(ours), np.cumsum(theirs), assume_unique=True)
    return 2 * len(shared) / (len(ours) + len(theirs))


def reference_method(shape: Shape, weights: Weights, runtime: Runtime) -> Score:
    """One document a call, padded to whole segments, uncompiled. On a GPU: all in bf16, with flash attention."""
    model = Transformer(shape)
    model.load_stored({name: torch.from_numpy(array) for name, array in weights.items()})
    model.to(runtime.device, runtime.dtype)

    def call(tokens: Tensor) -> Tensor:
        positions = torch.arange(len(tokens), dtype=torch.int32, device=runtime.device) % SEGMENT
        if runtime.dtype == torch.bfloat16:
            from torch.nn.attention.varlen import varlen_attn

            ends = torch.arange(0, len(tokens) + 1, SEGMENT, dtype=torch.int32, device=runtime.device)
            sizes = {"cu_seq_q": ends, "cu_seq_k": ends, "max_q": SEGMENT, "max_k": SEGMENT}
            attend = partial(varlen_attn, **sizes, window_size=(shape.window - 1, 0))
        else:
            attend = banded(positions, shape.window)
        logs = model(tokens.to(runtime.device), positions, attend, runtime.dtype).log_softmax(1)
        return -(logs.exp() * logs).sum(1).half().cpu()

    @torch.no_grad()
    def score(text: Text, offsets: Offsets) -> Iterator[Entropies]:
        for row in pairwise(offsets):
            stream = TokenStream(text, np.array(row))
            tokens = torch.from_numpy(stream.pack(0, len(stream), -(-len(stream) // SEGMENT) * SEGMENT)[0])
            yield torch.cat([*map(call, tokens.split(REFERENCE_SEGMENTS * SEGMENT))])[: len(stream)].numpy()

    return score


def file_to_file(score: Score, column: Column, folder: Path) -> tuple[float, Entropies]:
    """Seconds from an Arrow file of text to a synced one of entropies, and what that one holds."""
    batch = pa.record_batch({"text": pa.LargeListArray.from_arrays(column[1], column[0])})
    with pa.OSFile(str(folder / "text"), "wb") as sink, pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    started = time.perf_counter()
    texts = pa.ipc.open_stream(pa.memory_map(str(folder / "text"))).read_next_batch()["text"]
    with (folder / "entropies").open("wb") as file:
        with pa.ipc.new_stream(file, pa.schema({"entropies": pa.float16()})) as writer:
            for piece in score(texts.values.to_numpy(), texts.offsets.to_numpy()):
                writer.write_batch(pa.record_batch({"entropies": piece}))
        file.flush()
        os.fsync(file.fileno())
    seconds = time.perf_counter() - started
    return seconds, pa.ipc.open_stream((folder / "entropies").read_bytes()).read_all()["entropies"].to_numpy()


def matrix_peak(runtime: Runtime) -> float:
    """Operations a second in one large product."""
    side, repeats = (8192, 50) if runtime.device == "cuda" else (1024, 10)
    matrix = torch.randn(side, side, device=runtime.device, dtype=runtime.dtype)
    float((matrix @ matrix)[0, 0])
    started = time.perf_counter()
    for _ in range(repeats):
        product = matrix @ matrix
    float(product[0, 0])
    return repeats * 2 * side**3 / (time.perf_counter() - started)


def operations_per_token(shape: Shape) -> int:
    return 2 * shape.dim * (shape.layers * (4 * shape.dim + 3 * shape.ffn_dim + 2 * shape.window) + VOCAB_SIZE)


def compare(found: Entropies, exact: Entropies, column: Column) -> tuple[float, str]:
    """The mean error, and that in words with the largest error and the share of boundaries that move."""
    errors = np.abs(found.astype(np.float32) - exact)
    rule = PatchRule(threshold=calibrate(PatchRule(), [Scored(column, exact, 1)], PATCH_SIZE)[0])
    moved = 1 - boundary_f1(patch_lengths(rule, *column, found)[0], patch_lengths(rule, *column, exact)[0])
    mean = float(errors.mean())
    return mean, f"mean error {mean:.4f} nats, largest {errors.max():.3f}, {moved:.2%} of boundaries moved"


class Check:
    """Each stage prints its results, and adds to `failures`."""

    def __init__(self, work: Workload, runtime: Runtime, folder: Path) -> None:
        self.work, self.runtime, self.folder = work, runtime, folder
        self.failures: list[str] = []
        documents = installed_text()
        self.training = column_of(take(documents, work.training_bytes))
        checked = take(documents, work.checked_bytes, SEGMENT + 1000)
        # The checked documents come first and last, since a fault in overlapping the batches spares the first.
        self.timed = column_of([*checked, *take(documents, work.timed_bytes), *checked])
        self.checked = column_of(checked * 2)
        self.checked_once = column_of(checked)

    def run(self, fp8: bool) -> list[str]:
        weights = self.train()
        started = time.perf_counter()
        exact = np.tile(TransformerScorer(self.work.shape, weights, Runtime()).entropies(*self.checked_once), 2)
        say(f"float32 on the CPU: {self.work.checked_bytes:,} bytes in {time.perf_counter() - started:.0f} s")
        rates = {}
        methods = {"default": self.runtime, "reference": None}
        for name, runtime in (methods | ({"fp8": replace(self.runtime, fp8=True)} if fp8 else {})).items():
            try:
                rates[name] = self.score(name, runtime, weights, exact)
            except Exception as error:  # The other methods' results are still worth having.
                traceback.print_exc()
                self.failures.append(f"{name} raised {error!r}")
        if reference := rates.pop("reference", None):
            for name, (rate, error) in rates.items():
                speedup = rate / reference[0]
                met = rate >= TARGET_MB_PER_SECOND and speedup >= TARGET_SPEEDUP and error < MOST_MEAN_ERROR
                say(
                    f"{name}: {speedup:.2f} times the reference; the target for an H100 is {'met' if met else 'missed'}"
                )
        return self.failures

    def train(self) -> Weights:
        started, shape = time.perf_counter(), self.work.shape
        trainer = Trainer(self.training, shape, self.work.schedule, 0, self.runtime)
        save_transformer(shape, trainer.train(self.folder / "checkpoint"), self.folder / "model")
        say(f"training: {self.work.schedule.steps} steps in {time.perf_counter() - started:.0f} s, with compiling")
        self.note_fallback("training", trainer.runtime)
        del trainer
        weights = read_model(self.folder / "model")[0]
        bits = TransformerScorer(shape, weights, self.runtime).bits_per_byte(*self.checked_once)
        shares = np.unique(self.training[0], return_counts=True)[1] / len(self.training[0])
        unigram = -(shares * np.log2(shares)).sum()
        say(f"training: {bits:.2f} bits per byte held out, where byte frequencies alone give {unigram:.2f}")
        if not bits < unigram:
            self.failures.append("the trained model predicts no better than byte frequencies")
        return weights

    def score(self, name: str, runtime: Runtime | None, weights: Weights, exact: Entropies) -> tuple[float, float]:
        """MB a second and the mean error, of our scorer or, with no runtime, of the reference method."""
        scorer = runtime and TransformerScorer(self.work.shape, weights, runtime)
        pieces = scorer.pieces if scorer else reference_method(self.work.shape, weights, self.runtime)
        started = time.perf_counter()
        next(pieces(*self.timed))
        say(f"{name}: first batch after {time.perf_counter() - started:.1f} s")
        peak = matrix_peak(self.runtime)  # This also waits for the batches that were in flight.
        seconds, entropies = file_to_file(pieces, self.timed, self.folder)
        rate = len(self.timed[0]) / seconds
        share = rate * operations_per_token(self.work.shape) / peak
        say(f"{name}: {rate / 1e6:.3f} MB/s file to file, {share:.0%} of one large product's {peak / 1e12:.3g} TFLOP/s")
        if scorer:
            self.note_fallback(name, scorer.runtime)
        if len(entropies) != token_offsets(self.timed[1])[-1] or not np.isfinite(entropies).all():
            raise ArithmeticError("not every token has a finite entropy")
        ends = np.append(entropies[: len(exact) // 2], entropies[-len(exact) // 2 :])
        error, words = compare(ends, exact, self.checked)
        say(f"{name}: {words}")
        if name == "default":
            if not error < MOST_MEAN_ERROR:
                self.failures.append(f"the mean error is {error:.4f} nats, and must be under {MOST_MEAN_ERROR}")
            self.patch(entropies)
        return rate / 1e6, error

    def patch(self, entropies: Entropies) -> None:
        threshold, _ = calibrate(PatchRule(), [Scored(self.timed, entropies, 1)], PATCH_SIZE)
        lengths, offsets = patch_lengths(PatchRule(threshold=threshold), *self.timed, entropies)
        say(f"patches: {len(lengths):,} of mean size {lengths.mean():.2f}, at threshold {threshold:.4f}")
        if (np.add.reduceat(lengths.astype(np.int64), offsets[:-1]) != np.diff(self.timed[1]) + 2).any():
            self.failures.append("a document's patches do not add up to its tokens")
        if abs(lengths.mean() / PATCH_SIZE - 1) > 0.03:
            self.failures.append(f"no threshold gives patches of size {PATCH_SIZE}")

    def note_fallback(self, name: str, ended: Runtime) -> None:
        if self.runtime.compiled and not ended.compiled:
            self.failures.append(f"{name} fell back to uncompiled code; the warning above has the cause")
        elif ended.batch_tokens != self.runtime.batch_tokens:
            say(f"{name}: memory was short, so batches shrank to {ended.batch_tokens:,} tokens")


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    warnings.filterwarnings("always", "the entropy model runs")
    if error := gpu_error():
        sys.exit(f"FAILED: there is no GPU that torch can use: {error}")
    started, runtime, card = time.perf_counter(), choose_runtime(), torch.cuda.get_device_name()
    if not runtime.compiled:
        sys.exit(f"FAILED: the {card} runs only uncompiled code, since its compute capability is under 8.0")
    say(f"{card}, torch {torch.__version__}, {runtime.dtype}, {BLT.shape}")
    with tempfile.TemporaryDirectory() as folder:
        failures = Check(BLT, runtime, Path(folder)).run(fp8=torch.cuda.get_device_capability() >= (8, 9))
    if failures:
        sys.exit("\n".join(f"FAILED: {failure}" for failure in failures))
    say(f"Passed in {time.perf_counter() - started:.0f} s.")


if __name__ == "__main__":
    main()
