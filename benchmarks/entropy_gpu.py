"""Check and time transformer scoring: `python -m benchmarks.entropy_gpu CORPUS`.

It needs only torch, NumPy, pyarrow and safetensors, so it runs from a checkout on a bare GPU node. With a GPU it times
the `blt` shape; without one it runs small. Random weights would give flat entropies, so unless `--model` names a
store's entropy model, one is first trained for a few steps. It exits with 1 if the results are not near float32's.
"""

import argparse
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from data_assets.entropy.attention import banded
from data_assets.entropy.calibration import Scored, calibrate
from data_assets.entropy.models import Weights, read_model
from data_assets.entropy.packing import TokenStream
from data_assets.entropy.rules import PatchRule, patch_lengths
from data_assets.entropy.runtime import Runtime, choose_runtime
from data_assets.entropy.scoring import TransformerScorer
from data_assets.entropy.sizes import SEGMENT, SIZES, Shape
from data_assets.entropy.tokens import VOCAB_SIZE, Column, Offsets, Text, column_of, token_offsets
from data_assets.entropy.training import Trainer
from data_assets.entropy.transformer import Transformer

Entropies = NDArray[np.float16]
Score = Callable[[Text, Offsets], Entropies]

MOST_MEAN_ERROR = 0.02  # Nats, against float32.
REFERENCE_SEGMENTS = 32  # In one call, so that the longest documents fit in memory.


def read_documents(corpus: Path) -> list[bytes]:
    """Every document of the `.jsonl.zst` files below a folder, shuffled."""
    documents = []
    for file in sorted(corpus.rglob("*.jsonl.zst")):
        with io.BufferedReader(pa.input_stream(file), 1 << 20) as lines:
            documents += [row.get("text", row.get("content")).encode() for row in map(json.loads, lines)]
    return [documents[index] for index in np.random.default_rng(0).permutation(len(documents))]


def first_megabytes(documents: list[bytes], megabytes: float) -> Column:
    """Whole documents, but for the last."""
    text, offsets = column_of(documents[: np.searchsorted(np.cumsum([*map(len, documents)]), megabytes * 1e6) + 1])
    return text[: int(megabytes * 1e6)], offsets.clip(max=int(megabytes * 1e6))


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
    def score(text: Text, offsets: Offsets) -> Entropies:
        results = []
        for row in pairwise(offsets):
            stream = TokenStream(text, np.array(row))
            tokens = torch.from_numpy(stream.pack(0, len(stream), -(-len(stream) // SEGMENT) * SEGMENT)[0])
            results.append(torch.cat([*map(call, tokens.split(REFERENCE_SEGMENTS * SEGMENT))])[: len(stream)])
        return torch.cat(results).numpy()

    return score


def file_to_file(score: Score, column: Column, folder: Path) -> tuple[float, Entropies]:
    """Seconds from an Arrow file of text to one of entropies."""

    def write(name: str, values: NDArray, offsets: Offsets) -> None:
        batch = pa.record_batch({name: pa.LargeListArray.from_arrays(offsets, values)})
        with pa.OSFile(str(folder / name), "wb") as sink, pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)

    write("text", *column)
    started = time.perf_counter()
    texts = pa.ipc.open_stream(pa.memory_map(str(folder / "text"))).read_next_batch()["text"]
    entropies = score(texts.values.to_numpy(), texts.offsets.to_numpy())
    write("entropies", entropies, token_offsets(texts.offsets.to_numpy()))
    return time.perf_counter() - started, entropies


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
    """The mean error, and table cells for it, the largest, and the share of boundaries that move."""
    errors = np.abs(found.astype(np.float32) - exact)
    rule = PatchRule(threshold=calibrate(PatchRule(), [Scored(column, exact, 1)], 4.5)[0])
    moved = 1 - boundary_f1(patch_lengths(rule, *column, found)[0], patch_lengths(rule, *column, exact)[0])
    return float(errors.mean()), f"{errors.mean():.4f} | {errors.max():.3f} | {moved:.2%}"


def main() -> None:
    runtime = choose_runtime()
    gpu = runtime.device == "cuda"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", type=Path, help="an entropy_model file from a store")
    parser.add_argument("--size", choices=SIZES, default="blt" if gpu else "tiny")
    parser.add_argument("--steps", type=int, default=300 if gpu else 60)
    parser.add_argument("--mb", type=float, default=64 if gpu else 0.2, help="text to time each method on")
    arguments = parser.parse_args()

    documents = read_documents(arguments.corpus)
    if arguments.model:
        weights, header = read_model(arguments.model)
        shape = Shape(**header["shape"])
    else:
        shape, schedule = SIZES[arguments.size].shape, replace(SIZES[arguments.size].schedule, steps=arguments.steps)
        weights = Trainer(first_megabytes(documents[::-1], 32), shape, schedule, 0, runtime).train()
    timed, checked = first_megabytes(documents, arguments.mb), first_megabytes(documents, arguments.mb / 16)
    exact = {
        reset: TransformerScorer(shape, weights, Runtime(runtime.device), reset).entropies(*checked)
        for reset in (False, True)
    }

    scorers = {
        "data-assets": TransformerScorer(shape, weights, runtime),
        "with reset_at_newline": TransformerScorer(shape, weights, runtime, True),
    }
    if gpu and torch.cuda.get_device_capability() >= (8, 9):
        scorers["with fp8"] = TransformerScorer(shape, weights, choose_runtime("fp8"))
    methods = {"reference method": reference_method(shape, weights, runtime)}
    methods |= {name: scorer.entropies for name, scorer in scorers.items()}

    peak, failed = matrix_peak(runtime), False
    print(f"{torch.cuda.get_device_name() if gpu else 'CPU'}, {peak / 1e12:.3g} TFLOP/s in {runtime.dtype}; {shape}\n")
    print("| Method | MB/s | Times the reference | Of matrix peak | Mean error | Largest | Boundaries moved |")
    print("|" + " --- |" * 7)
    rates: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        for name, score in methods.items():
            error, cells = compare(score(*checked), exact[name == "with reset_at_newline"], checked)  # It warms up too.
            failed |= name in ("data-assets", "with reset_at_newline") and not error < MOST_MEAN_ERROR
            rates.append(len(timed[0]) / file_to_file(score, timed, Path(folder))[0])
            share = rates[-1] * operations_per_token(shape) / peak
            print(
                f"| {name} | {rates[-1] / 1e6:.3f} | {rates[-1] / rates[0]:.2f} | {share:.0%} | {cells} |", flush=True
            )
    for name, scorer in scorers.items():
        if (scorer.runtime.compiled, scorer.runtime.batch_tokens) != (runtime.compiled, runtime.batch_tokens):
            print(f"\n{name} fell back to {scorer.runtime}")
    # A processor only emulates these types, so their rounding is measured and their speed is not.
    for name, fp8 in {} if gpu else {"bf16": False, "fp8": True}.items():
        found = TransformerScorer(shape, weights, Runtime(dtype=torch.bfloat16, fp8=fp8)).entropies(*checked)
        print(f"| {name}, emulated | | | | {compare(found, exact[False], checked)[1]} |")
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
