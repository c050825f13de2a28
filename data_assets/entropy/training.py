"""Training a transformer on a column. A step alone decides its batch, so a resumed run is the same run.

Muon: momentum, with each matrix's update made nearly orthogonal by a Newton-Schulz iteration.
`torch.optim.Muon` iterates in bf16, which most processors and older cards only emulate.
"""

import math
import os
import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from data_assets.entropy.attention import Attend
from data_assets.entropy.models import Progress, Weights, unwatched
from data_assets.entropy.packing import Packed, TokenStream
from data_assets.entropy.runtime import Runtime, memory_for
from data_assets.entropy.sizes import Schedule, Shape
from data_assets.entropy.tokens import Column, join_columns
from data_assets.entropy.transformer import RunBlock, Transformer, as_arrays, compiled_block, plain_block
from data_assets.errors import UserError

_MOMENTUM = 0.95
_ITERATIONS = 5
_POLYNOMIAL = (3.4445, -4.7750, 2.0315)  # As in `torch.optim.Muon`.
_ADAM_RMS = 0.2  # Updates are scaled to the size of AdamW's, so that one learning rate serves both.


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape: dict[torch.Size, list[Tensor]] = {}
            for matrix in group["params"]:
                by_shape.setdefault(matrix.shape, []).append(matrix)
            for shape, matrices in by_shape.items():  # Every layer's at once, which saves a GPU many small launches.
                gradients = torch.stack([matrix.grad for matrix in matrices if matrix.grad is not None])
                momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradients))
                updates = self._orthogonalize(gradients.lerp(momentum.lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM))
                for matrix, update in zip(matrices, updates, strict=True):
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                    matrix.sub_(update, alpha=group["lr"] * _ADAM_RMS * max(shape) ** 0.5)

    def _orthogonalize(self, matrices: Tensor) -> Tensor:
        if matrices.shape[1] > matrices.shape[2]:
            return self._orthogonalize(matrices.mT).mT
        x: Tensor = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(self._dtype)
        a, b, c = _POLYNOMIAL
        for _ in range(_ITERATIONS):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return x


CHECKPOINT_SECONDS = 30  # At least, between two.
CHECKPOINT_SHARE = 0.02  # Of the time, at most: a checkpoint of the `blt` size is 800 MB.
_CURVE_POINTS = 100
_WARMUP_SHARE, _DECAY_SHARE = 0.02, 0.6
_WEIGHT_DECAY = 0.1


def _loss(
    model: Transformer, tokens: Tensor, positions: Tensor, targets: Tensor, attend: Attend, run_block: RunBlock
) -> Tensor:
    logits = model(tokens, positions, attend, torch.float32, run_block)  # Autocast narrows the products.
    return torch.nn.functional.cross_entropy(logits, targets.long())


class Trainer:
    def __init__(self, column: Column, shape: Shape, schedule: Schedule, seed: int, runtime: Runtime) -> None:
        self.runtime, self._schedule, self._seed = runtime, schedule, seed
        self._stream = TokenStream(*column)
        if (copies := schedule.seq_len // len(self._stream) + 1) > 1:
            self._stream = TokenStream(*join_columns([column] * copies))
        with torch.random.fork_rng([]), memory_for("the entropy model"):
            torch.default_generator.manual_seed(seed)
            self._model = model = Transformer(shape).to(runtime.device)
        matrices = [weight for weight in model.layers.parameters() if weight.dim() == 2]
        others = [weight for weight in model.parameters() if not any(weight is matrix for matrix in matrices)]
        self._optimizers = [
            Muon(matrices, 0, _WEIGHT_DECAY, torch.bfloat16 if runtime.dtype == torch.bfloat16 else torch.float32),
            torch.optim.AdamW(others, 0, betas=(0.9, 0.95), weight_decay=0),
        ]
        self._scaler = torch.amp.GradScaler(runtime.device, enabled=runtime.dtype == torch.float16)
        self._compiled = compiled_block() if runtime.compiled else plain_block
        self._step = 0
        self.curve: list[list[float]] = []  # Steps done, and the mean bits per byte since the point before.

    @memory_for("training the entropy model")  # The optimizers' state; a batch is halved first.
    def train(self, checkpoint: Path | None = None, progress: Progress = unwatched) -> Weights:
        """Go on from the checkpoint if there is one, and keep it up to date."""
        if checkpoint and checkpoint.exists():
            self._restore(checkpoint)
        steps, due = self._schedule.steps, time.monotonic() + CHECKPOINT_SECONDS
        losses = []
        while self._step < steps:
            losses.append(self._take_step())
            self._step += 1
            progress(self._step / steps)
            # Reading a loss waits for the device, so it is done at the curve's points only.
            if self._step % -(-steps // _CURVE_POINTS) == 0 or self._step == steps:
                self._note(losses)
                losses = []
            if checkpoint and (began := time.monotonic()) > due:
                self._save(checkpoint)
                due = began + max(CHECKPOINT_SECONDS, (time.monotonic() - began) / CHECKPOINT_SHARE)
        return as_arrays(self._model.stored())

    def _note(self, losses: list[Tensor]) -> None:
        bits = float(torch.stack(losses).mean()) / math.log(2)
        if not math.isfinite(bits):
            raise UserError(f"the entropy model's training diverged by step {self._step}. Lower entropy.learning_rate.")
        self.curve.append([self._step, round(bits, 4)])

    def _take_step(self) -> Tensor:
        rows = [self._row(self._step * self._schedule.batch_size + row) for row in range(self._schedule.batch_size)]
        while True:
            try:
                loss = self._find_gradients(rows)
                break
            except Exception as error:
                self.runtime = self.runtime.after(error, self._schedule.seq_len)
        share = (self._step + 0.5) / self._schedule.steps
        rate = self._schedule.learning_rate * min(share / _WARMUP_SHARE, 1, (1 - share) / _DECAY_SHARE)
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = rate
            self._scaler.step(optimizer)
        self._scaler.update()
        return loss

    def _find_gradients(self, rows: list[Packed]) -> Tensor:
        """The mean loss, over as many passes as the device's memory calls for."""
        runtime, losses = self.runtime, []
        at_once = max(runtime.batch_tokens // self._schedule.seq_len, 1)
        run_block = self._compiled if runtime.compiled else plain_block
        self._model.zero_grad()
        for first in range(0, len(rows), at_once):
            tokens, positions, targets = map(runtime.send, np.concatenate(rows[first : first + at_once], axis=1))
            attend = runtime.attention(positions, self._model.shape.window)
            with torch.autocast(runtime.device, runtime.dtype, enabled=runtime.dtype != torch.float32):
                loss = _loss(self._model, tokens, positions, targets, attend, run_block)
            loss = loss * (len(tokens) / self._schedule.step_tokens)
            self._scaler.scale(loss).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def _row(self, number: int) -> Packed:
        """Tokens, positions and targets. Each pass over the text takes its windows in a new order."""
        length = self._schedule.seq_len
        windows = (len(self._stream) - 1) // length
        start = int(_order(self._seed, number // windows, windows)[number % windows]) * length
        tokens, positions = self._stream.pack(start, start + length + 1)
        return np.stack([tokens[:-1], positions[:-1], tokens[1:]])

    def _stateful(self) -> list[Any]:
        return [self._model, self._scaler, *self._optimizers]

    def _save(self, path: Path) -> None:
        draft = path.with_name(f"{path.name}.draft")
        with draft.open("wb") as stream:
            torch.save([self._step, self.curve, [part.state_dict() for part in self._stateful()]], stream)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)

    def _restore(self, path: Path) -> None:
        self._step, self.curve, states = torch.load(path, "cpu", weights_only=True)
        for part, state in zip(self._stateful(), states, strict=True):
            if state:  # A scaler has none where the run began without float16.
                part.load_state_dict(state)


@lru_cache(maxsize=1)
def _order(seed: int, epoch: int, windows: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(windows)
