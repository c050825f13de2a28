"""Packed rows by number, for trainers that divide the data among ranks themselves."""

import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import torch
from torch.utils.data import Dataset

from data_assets.errors import UserError
from data_assets.loading.phases import MixtureSnapshot, Phase, resume_mixture
from data_assets.loading.samples import IGNORED, Order, Samples
from data_assets.loading.snapshot import Snapshot, input_of, load_tokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase, TrainerCallback

Row = dict[str, torch.Tensor]

# A sampler that keeps the order goes back only where a pass ends. One that shuffles does at every other row.
_MOST_STEPS_BACK = 8


class TokenRows(Dataset[Row]):
    """Row `n` is sample `n` of `token_batches`, with `labels` for a model that shifts them itself."""

    def __init__(
        self, snapshot: Snapshot, make_samples: Callable[[Snapshot, Order], Samples], order: Order, epochs: int
    ) -> None:
        self._snapshot, self._make_samples, self._order = snapshot, make_samples, order
        self.is_mixture = isinstance(snapshot, MixtureSnapshot)
        self._opened: Samples | None = make_samples(snapshot, order)
        padding = self._opened.read(0, 0, 1)["inputs"][0]
        self._length, self._pad_id = self._opened.total(epochs), int(padding[0])
        self._settings = {"seed": order.seed, "split": order.split, "weights": order.weights, "mixture": None}
        if isinstance(snapshot, MixtureSnapshot):
            self._settings["mixture"] = snapshot.mixture.asset.name
        else:
            self._settings |= {"seq_len": len(padding), "epochs": epochs}
        self._has_phases = isinstance(snapshot, MixtureSnapshot) and len(snapshot.phases) > 1
        self._last, self._steps_back, self._steps_on = -1, 0, 0

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}  # A spawned worker maps the files itself.

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Row:
        if not -self._length <= (index := operator.index(index)) < self._length:
            raise IndexError(f"there is no row {index} among {self._length}")
        self._opened = self._opened or self._make_samples(self._snapshot, self._order)
        batch = self._opened.read(index % self._length, 1, 1)
        labels = np.where(batch["position_ids"][0] == 0, IGNORED, np.roll(batch["targets"][0], 1))
        row = {"input_ids": batch["inputs"][0], "labels": labels, "position_ids": batch["position_ids"][0]}
        return {name: torch.from_numpy(values) for name, values in row.items()}

    def __getitems__(self, indices: Sequence[int]) -> list[Row]:
        """What a `DataLoader` calls. Where two phases meet in a batch, the shorter rows are padded."""
        if self._has_phases:
            self._require_order(indices)
        rows = [self[index] for index in indices]
        width = max(len(row["labels"]) for row in rows)
        for row in rows:
            if missing := width - len(row["labels"]):
                row["input_ids"] = torch.cat([row["input_ids"], torch.full([missing], self._pad_id)])
                row["labels"] = torch.cat([row["labels"], torch.full([missing], IGNORED)])
                row["position_ids"] = torch.cat([row["position_ids"], torch.arange(missing)])
        return rows

    def tokenizer(self, **options: Any) -> "PreTrainedTokenizerBase":
        """The tokenizer of the ids that it serves."""
        store = self._snapshot.store
        return load_tokenizer(store, input_of(store, self._snapshot.manifests[0], "tokenizer"), **options)

    def callback(self) -> "TrainerCallback":
        """For `Trainer`. It keeps a mixture in order, and has each checkpoint say which data it has read."""
        from data_assets.loading.trainer_callback import RowsCallback

        return RowsCallback(self)

    def state(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """As JSON values. `settings` are the trainer's own that decide which rows a step has."""
        snapshot = self._snapshot
        data = msgspec.to_builtins(snapshot.phases) if isinstance(snapshot, MixtureSnapshot) else snapshot.name
        return {"settings": {**self._settings, **settings}, "data": data}

    def resume(self, saved: Mapping[str, Any], settings: Mapping[str, Any], consumed: int) -> None:
        """Refuse a change to the rows that have been consumed. A mixture keeps its data, as its loader does."""
        for name, value in self.state(settings)["settings"].items():
            if (earlier := saved["settings"].get(name)) != value:
                raise UserError(f"this checkpoint has {name}: {earlier!r}, and cannot go on with {value!r}")
        if isinstance(self._snapshot, MixtureSnapshot):
            phases = msgspec.convert(saved["data"], list[Phase])
            end = sum(phase.rows for phase in phases)
            if end < min(consumed, self._length):
                raise UserError(
                    "this checkpoint's last step went past the end of the mixture, so rows that have been added "
                    "would be skipped. Resume from an earlier one."
                )
            self._snapshot, self._opened = resume_mixture(self._snapshot, phases, min(consumed, end)), None
        elif saved["data"] != self._snapshot.name:
            raise UserError(
                f"this checkpoint has read other partitions, or another build of {self._snapshot.asset}. "
                "Open the release that it was trained on, or start the data again with ignore_data_skip=True."
            )

    def _require_order(self, indices: Sequence[int]) -> None:
        for index in indices:
            self._steps_back += index < self._last
            self._steps_on += index > self._last
            self._last = index
        is_shuffled = len(indices) <= self._length and sum(b < a for a, b in pairwise(indices)) > 1
        if is_shuffled or (self._steps_back > _MOST_STEPS_BACK and 2 * self._steps_back > self._steps_on):
            raise UserError(
                "these rows are being read in a random order, which would blend the mixture's phases. They are "
                "shuffled already. Give Trainer callbacks=[rows.callback()], with num_train_epochs=1, or give your "
                "own sampler shuffle=False."
            )
