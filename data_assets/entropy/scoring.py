"""Scoring a column with a transformer.

A batch is a run of whole segments. Nothing waits for the device but the copy out of an earlier batch, so the host
packs the next batch and writes the last while the device works on this one. Only float16 entropies come back.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from data_assets.entropy.attention import BLOCK
from data_assets.entropy.models import Weights
from data_assets.entropy.packing import Packed, TokenStream
from data_assets.entropy.runtime import Runtime, memory_for, tf32
from data_assets.entropy.sizes import SEGMENT, Shape
from data_assets.entropy.tokens import EOS, Offsets, Text, column_of
from data_assets.entropy.transformer import MATRICES, RunBlock, Transformer, compiled_block, plain_block

_FP8 = torch.float8_e4m3fn
_LARGEST = torch.finfo(_FP8).max


class Fp8Linear(nn.Module):
    weight: Tensor
    scale: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        narrow, scale = _quantize(weight.detach())
        self.register_buffer("weight", narrow)
        self.register_buffer("scale", scale.view(1, -1))

    def forward(self, x: Tensor) -> Tensor:
        narrow, scale = _quantize(x)
        if not x.is_cuda:  # The same rounding, for tests: on the CPU, torch has no product with a scale for each row.
            return (narrow.float() @ self.weight.T.float() * scale * self.scale).to(x.dtype)
        product: Tensor = _scaled_product(narrow, self.weight.T, scale, self.scale, x.dtype)
        return product


# In torch 2.11, Dynamo cannot trace `scaled_mm` itself.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _scaled_product(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, dtype: torch.dtype) -> Tensor:
    rows = functional.ScalingType.RowWise
    return functional.scaled_mm(a, b, a_scale, rows, b_scale, rows, output_dtype=dtype, use_fast_accum=True)


def _quantize(rows: Tensor) -> tuple[Tensor, Tensor]:
    scale = rows.abs().amax(1, keepdim=True).float().clamp(min=1e-12) / _LARGEST
    return (rows / scale).clamp(-_LARGEST, _LARGEST).to(_FP8), scale


_BATCHES_AHEAD = 2
_MOST_COMPILED_ERROR = 0.25  # Mean, in nats. Rounding gives far less, and a wrong kernel far more.


def _entropies(model: Transformer, tokens: Tensor, positions: Tensor, runtime: Runtime, run_block: RunBlock) -> Tensor:
    hidden = model.hidden(tokens, positions, runtime.attention(positions, model.shape.window), runtime.dtype, run_block)
    # TF32 rounds less than the blocks did. It stays out of the compiled code, whose guards include the setting.
    with tf32() if runtime.compiled and runtime.dtype != torch.float32 else nullcontext():
        logs = model.output(hidden).log_softmax(1)
    # `abs` and not a minus, which would make -0 of a certain prediction.
    entropies: Tensor = (logs.exp() * logs).sum(1).abs().to(torch.float16)
    return entropies


class TransformerScorer:
    def __init__(self, shape: Shape, weights: Weights, runtime: Runtime, reset_at_newline: bool = False) -> None:
        self.runtime, self._reset_at_newline = runtime, reset_at_newline
        with torch.random.fork_rng([]):  # The weights that are drawn and replaced must not move a caller's seed.
            self._model = Transformer(shape).requires_grad_(False)
        self._model.load_stored({name: torch.from_numpy(array) for name, array in weights.items()})
        for block in self._model.layers:
            for name in MATRICES:
                linear = getattr(block, name)
                setattr(block, name, Fp8Linear(linear.weight) if runtime.fp8 else linear.to(runtime.dtype))
        with memory_for("the entropy model"):
            self._model.to(runtime.device)
        self._compiled: RunBlock | None = None

    def entropies(self, text: Text, offsets: Offsets) -> NDArray[np.float16]:
        return np.concatenate([np.empty(0, np.float16), *self.pieces(text, offsets)])

    def incremental(self) -> Callable[[int], float]:
        text = bytearray()

        def entropy_after(byte: int) -> float:
            text.append(byte)
            if len(text) == 2 * SEGMENT:  # Context restarts at a segment. One stays before it, to take the BOS.
                del text[:SEGMENT]
            return float(self.entropies(*column_of([bytes(text)]))[-2])

        return entropy_after

    @torch.no_grad()
    def pieces(self, text: Text, offsets: Offsets) -> Iterator[NDArray[np.float16]]:
        in_flight: deque[tuple[Tensor, torch.cuda.Event | None]] = deque()

        def collect() -> NDArray[np.float16]:
            values, arrival = in_flight.popleft()
            if arrival is not None:
                arrival.synchronize()
            return values.numpy().copy()  # So that the pinned memory can be used again.

        for values in self._batches(TokenStream(text, offsets, self._reset_at_newline)):
            # A copy to the host that does not block lands in pinned memory, and is there once the event has passed.
            on_host = values.to("cpu", non_blocking=True)
            arrival = torch.cuda.current_stream(values.device).record_event() if values.is_cuda else None
            in_flight.append((on_host, arrival))
            if len(in_flight) > _BATCHES_AHEAD:
                yield collect()
        while in_flight:
            yield collect()

    @torch.no_grad()
    @memory_for("evaluating the entropy model")  # Its batches are the smallest already.
    def bits_per_byte(self, text: Text, offsets: Offsets) -> float:
        """The mean cost of each byte and each document's end."""
        stream, runtime = TokenStream(text, offsets), self.runtime.uncompiled()
        nats, start = 0.0, 0
        while start < len(stream) - 1:
            stop = stream.segment_start(start + SEGMENT)
            tokens, positions = map(runtime.send, stream.pack(start, stop, _whole_blocks(stop - start)))
            logits = self._model(
                tokens, positions, runtime.attention(positions, self._model.shape.window), runtime.dtype
            )
            targets = runtime.send(stream.pack(start + 1, min(stop + 1, len(stream)))[0]).long()
            costs = torch.nn.functional.cross_entropy(logits[: len(targets)], targets, reduction="none")
            nats, start = nats + float(costs[tokens[: len(targets)] != EOS].sum()), stop
        return nats / math.log(2) / (len(stream) - len(offsets) + 1)

    def _batches(self, stream: TokenStream) -> Iterator[Tensor]:
        """Each batch's entropies, on the device."""
        start = 0
        while start < len(stream):
            # A prompt, or the last scrap of a column, is not worth a full batch, let alone compiling for one.
            scrap = len(stream) - start <= self.runtime.batch_tokens // 8
            runtime = self.runtime.uncompiled() if scrap else self.runtime
            stop = stream.segment_start(start + runtime.batch_tokens)
            packed = stream.pack(start, stop, runtime.batch_tokens if runtime.compiled else _whole_blocks(stop - start))
            try:
                values = self._score(packed, runtime)
            except Exception as error:
                self.runtime = self.runtime.after(error)
                continue
            yield values[: stop - start]
            start = stop

    def _score(self, packed: Packed, runtime: Runtime) -> Tensor:
        tokens, positions = map(runtime.send, packed)
        if not runtime.compiled:
            return _entropies(self._model, tokens, positions, runtime, plain_block)
        compiled = self._compiled or compiled_block()
        values = _entropies(self._model, tokens, positions, runtime, compiled)
        if self._compiled:
            return values
        # The compiler writes new kernels for each kind of card, so its first answer is held against the plain one.
        plain = self._score(packed[:, :SEGMENT], runtime.uncompiled())
        if not (error := float((values[:SEGMENT].float() - plain).abs().mean())) < _MOST_COMPILED_ERROR:
            raise ArithmeticError(f"the compiled model was off by {error:.2f} nats")
        self._compiled = compiled
        return values


def _whole_blocks(tokens: int) -> int:
    return -(-tokens // BLOCK) * BLOCK
