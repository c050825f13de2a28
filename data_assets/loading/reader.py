"""What `open_store` returns. Each method imports what it needs, so `sql` loads no PyTorch."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from data_assets.errors import UserError, suggest
from data_assets.loading.arguments import (
    built_partitions,
    covers,
    partition_names,
    positive_weights,
    tokenizer_name,
    whole_number,
)
from data_assets.loading.freshness import Changes, warn_if_outdated
from data_assets.loading.snapshot import Snapshot, input_of, load_tokenizer, open_snapshot
from data_assets.mixtures.weights import Weights, is_glob
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.objects import File
from data_assets.store.refs import Node
from data_assets.store.schema import Views, pieces_of, views_in
from data_assets.store.snapshots import MixedFitsError, require_one_fit, served

if TYPE_CHECKING:
    import datasets
    import pyarrow as pa
    from transformers import PreTrainedTokenizerBase

    from data_assets.loading.loader import Loader
    from data_assets.loading.patcher import Patcher
    from data_assets.loading.phases import MixtureSnapshot
    from data_assets.loading.samples import Order, Samples
    from data_assets.loading.token_rows import TokenRows


class Sampling(TypedDict, total=False):
    """The arguments that every loader takes."""

    partitions: str | Sequence[str] | None  # Default: all, or those with a weight.
    split: str  # Default: train.
    weights: Mapping[str, float] | None  # Each partition's share of the samples, or a glob's.
    seed: int
    epochs: int | None  # Default: 1. None is endless.
    rank: int | None  # Default: that of `torch.distributed`, as is the world size.
    world_size: int | None
    partition_ids: bool
    shuffle: Literal["full", "block"] | None  # Default: block for a URL, and full otherwise.


class StoreReader:
    def __init__(self, store: Store, views: Callable[[], Views], changes: Changes | None = None) -> None:
        self._store, self._views, self._changes = store, views, changes

    def token_batches(
        self,
        seq_len: int = 2048,
        batch_size: int = 8,
        *,
        tokenizer: str | None = None,
        mixture: str | None = None,
        **sampling: Unpack[Sampling],
    ) -> Loader:
        """Shuffled documents, packed: `inputs`, `targets` and `position_ids`, each `[batch_size, seq_len]`."""
        if mixture is not None:
            return self._mixture_loader(mixture, seq_len, batch_size, tokenizer=tokenizer, **sampling)
        name, seq_len = tokenizer_name(self._store, tokenizer), whole_number("seq_len", seq_len, 1)
        settings = {"loader": "token_batches", "tokenizer": name, "seq_len": seq_len}
        return self._loader([f"shards/{name}"], partial(_windows, seq_len=seq_len), settings, batch_size, **sampling)

    def token_rows(
        self,
        seq_len: int = 2048,
        *,
        tokenizer: str | None = None,
        mixture: str | None = None,
        partitions: str | Sequence[str] | None = None,
        split: str = "train",
        weights: Mapping[str, float] | None = None,
        seed: int = 0,
        epochs: int = 1,
    ) -> TokenRows:
        """The rows of `token_batches` as a map-style dataset of `input_ids`, `labels` and `position_ids`."""
        from data_assets.loading.mixture_windows import MixtureWindows
        from data_assets.loading.samples import Order
        from data_assets.loading.token_rows import TokenRows
        from data_assets.loading.windows import Windows

        seq_len, epochs = whole_number("seq_len", seq_len, 1), whole_number("epochs", epochs, 1)
        if mixture is not None:
            fixed = {"tokenizer": tokenizer, "partitions": partitions, "split": split, "weights": weights}
            snapshot = self._mixture(mixture, seq_len, epochs=epochs, **fixed)
            return TokenRows(snapshot, MixtureWindows, Order(split, whole_number("seed", seed, 0), None), 1)
        asset = f"shards/{tokenizer_name(self._store, tokenizer)}"
        names, order = self._order(asset, partitions, split, weights, seed)
        return TokenRows(self._snapshot(asset, names), partial(Windows, seq_len=seq_len), order, epochs)

    def byte_batches(self, seq_len: int = 8192, batch_size: int = 8, **sampling: Unpack[Sampling]) -> Loader:
        """As `token_batches`, over byte tokens."""
        seq_len = whole_number("seq_len", seq_len, 1)
        settings = {"loader": "byte_batches", "seq_len": seq_len}
        return self._loader(["byte_shards"], partial(_windows, seq_len=seq_len), settings, batch_size, **sampling)

    def patch_batches(
        self, seq_len: int = 4096, batch_size: int = 8, *, max_bytes: int | None = None, **sampling: Unpack[Sampling]
    ) -> Loader:
        """BLT's `x`, `y` and `mask` of `[batch_size, max_bytes]`, and `patch_lengths` of `[batch_size, seq_len]`.

        The default `max_bytes` is derived from the stored patches, to leave little padding and few unused patch slots.
        """
        from data_assets.loading.patch_rows import PatchRows

        cut: dict[str, Any] = {"seq_len": whole_number("seq_len", seq_len, 2)}
        cut["max_bytes"] = None if max_bytes is None else whole_number("max_bytes", max_bytes, 1)
        settings = {"loader": "patch_batches", **cut}
        return self._loader(["patches"], partial(PatchRows, **cut), settings, batch_size, **sampling)

    def document_batches(
        self,
        batch_size: int = 8,
        *,
        max_length: int = 2048,
        padding: Literal["longest", "max_length"] = "longest",
        truncation: bool = False,
        group_size: int = 64,
        tokenizer: str | None = None,
        as_bytes: bool = False,
        structure: bool = True,
        **sampling: Unpack[Sampling],
    ) -> Loader:
        """One document a row, batched by length: `input_ids`, `attention_mask` and `labels`.

        With `structure`, and where it is built, also `ast_types` and `ast_depths`.
        """
        from data_assets.loading.document_rows import DocumentRows

        if padding not in ("longest", "max_length"):
            raise UserError(f"padding must be 'longest' or 'max_length', not {padding!r}")
        if as_bytes and tokenizer:
            raise UserError("as_bytes cannot go with a tokenizer")
        name = None if as_bytes else tokenizer_name(self._store, tokenizer)
        assets = [f"structure/{name}"] * structure + [f"shards/{name}"] if name else ["byte_shards"]
        cut: dict[str, Any] = {
            "max_length": whole_number("max_length", max_length, 2),
            "truncation": bool(truncation),
            "group_size": whole_number("group_size", group_size, 1),
        }
        settings = {"loader": "document_batches", "tokenizer": name, "structure": bool(structure), **cut}
        return self._loader(assets, partial(DocumentRows, padding=padding, **cut), settings, batch_size, **sampling)

    def examples(self, *, tokens: bool = True, patches: bool = True, **options: Any) -> Loader:
        """A record for each document: `sample_id`, `text`, `tokens`, `mask`, `entropies` and `patch_lengths`.

        Beside the `Sampling` arguments it takes patch settings, such as `threshold`, to cut patches on the fly.
        """
        sampling = {name: options.pop(name) for name in Sampling.__annotations__ if name in options}
        if sampling.get("partition_ids"):
            raise UserError("partition_ids is for batches, and examples gives records")
        if options and not patches:
            raise UserError(f"{next(iter(options))}= cannot go with patches=False")
        assets = ["patches"] * patches + ["entropies", "byte_shards"] * (bool(options) or not patches)
        settings = {"loader": "examples", "patches": "on the fly" if options else bool(patches)}
        make = partial(_records, tokens=tokens, patches=patches, overrides=options)
        return self._loader(assets, make, settings, 1, **sampling)

    def dataset(
        self,
        partitions: str | Sequence[str] | None = None,
        *,
        split: str = "train",
        tokenizer: str | None = None,
        text: bool = False,
    ) -> datasets.Dataset:
        """The stored `input_ids` in ascending `length`, with `partition`, `id` and, if asked for, `text`."""
        from data_assets.loading.dataset import shard_dataset

        asset = f"shards/{tokenizer_name(self._store, tokenizer)}"
        return shard_dataset(self._snapshot(asset, partition_names(partitions)), split, text)

    def tokenizer(
        self, tokenizer: str | None = None, *, partitions: str | Sequence[str] | None = None, **options: Any
    ) -> PreTrainedTokenizerBase:
        """The `transformers` tokenizer that the served shards were made with. `options` go to `from_pretrained`."""
        store, name = self._store, tokenizer_name(self._store, tokenizer)
        shards = served(store, f"shards/{name}", partition_names(partitions))
        warn_if_outdated(store, None, shards)
        manifest = input_of(store, shards[0], "tokenizer") if shards else store.current(Node(f"tokenizer/{name}"))
        assert manifest
        return load_tokenizer(store, manifest, **options)

    def patcher(self, partition: str | None = None, *, device: str | None = None) -> Patcher:
        """Cuts new text as the stored patches were cut. `partition` picks the threshold, if each has its own.

        A transformer runs on `device`, such as "cpu" or "cuda:1". The default is torch's current GPU, or else the CPU.
        """
        from data_assets.loading.patcher import load_patcher

        return load_patcher(self._store, partition, device)

    def sql(self, query: str, *, failed: bool = False) -> pa.Table:
        """Run a DuckDB query over the store's views. With `failed`, over the latest builds, passed or not."""
        from data_assets.store import sql

        views = self._views()
        for name in views.keys() & re.findall(r'\b(?:from|join)\s+"?(\w+)', query.lower()):
            self._store.require_pushed(views[name].kind)
        with self._store.objects.briefly():
            if self._store.is_remote:  # All at once, and none if they cannot fit.
                self._store.objects.require(_files_of(self._store, views_in(query, views)))
            return sql.query(self._store, views, query, failed=failed)

    def _snapshot(self, asset: str, partitions: Sequence[str] | None) -> Snapshot:
        snapshot = open_snapshot(self._store, asset, partitions)
        warn_if_outdated(self._store, self._changes, snapshot.manifests, whole=partitions is None)
        return snapshot

    def _mixture(self, name: str, seq_len: int, **fixed: Any) -> MixtureSnapshot:
        """`fixed` are the arguments that a mixture settles itself."""
        from data_assets.loading.phases import open_mixture

        for key, value in fixed.items():
            if value != {"split": "train", "epochs": 1}.get(key):
                raise UserError(f"{key}= cannot go with mixture=, which says what is read and how much")
        snapshot = open_mixture(self._store, name, whole_number("seq_len", seq_len, 1))
        warn_if_outdated(self._store, self._changes, [snapshot.mixture], whole=True)
        return snapshot

    def _mixture_loader(
        self,
        name: str,
        seq_len: int,
        batch_size: int,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        partition_ids: bool = False,
        shuffle: str | None = None,
        **fixed: Any,
    ) -> Loader:
        from data_assets.loading.distributed import sharding_of
        from data_assets.loading.mixture_loader import MixtureLoader
        from data_assets.loading.samples import Order

        self._refuse_unknown("token_batches", fixed.keys() - {"tokenizer", *Sampling.__annotations__})
        sharding = sharding_of(batch_size, rank, world_size, 1)
        order = Order("train", whole_number("seed", seed, 0), None, partition_ids=bool(partition_ids))
        settings = {"loader": "token_batches", "mixture": name, "seed": order.seed}
        order = self._shuffled(order, shuffle, settings)
        return MixtureLoader(self._mixture(name, seq_len, **fixed), order, sharding, settings)

    def _shuffled(self, order: Order, shuffle: str | None, settings: dict[str, Any]) -> Order:
        """Only the block shuffle is added to `settings`, so that the states of the other stay as they were."""
        if shuffle not in (None, "full", "block"):
            raise UserError(f"shuffle must be 'full' or 'block', not {shuffle!r}")
        if in_blocks := shuffle == "block" or (shuffle is None and self._store.is_remote):
            settings["shuffle"] = "block"
        return replace(order, in_blocks=in_blocks)

    def _refuse_unknown(self, loader: str, unknown: Iterable[str]) -> None:
        for name in unknown:
            own = inspect.signature(getattr(self, loader)).parameters.values()
            known = [*(each.name for each in own if each.kind != each.VAR_KEYWORD), *Sampling.__annotations__]
            raise TypeError(f"{loader}() has no argument {name!r}; {suggest(name, known)}")

    def _order(
        self,
        asset: str,
        partitions: str | Sequence[str] | None,
        split: str,
        weights: Mapping[str, float] | None,
        seed: int,
    ) -> tuple[list[str] | None, Order]:
        """The partitions to be read, or None for all, and their order."""
        from data_assets.loading.samples import Order

        names = partition_names(partitions)
        positive = None if weights is None else positive_weights(weights, names)
        names = list(positive) if positive else names
        if positive and any(map(is_glob, positive)) and (built := built_partitions(self._store, asset)):
            (globs := Weights(positive)).require_matches(built)
            names = sorted(name for name in built if name in globs)
        return names, Order(split, whole_number("seed", seed, 0), positive)

    def _loader(
        self,
        assets: Sequence[str],
        make_samples: Callable[..., Any],
        settings: dict[str, Any],
        batch_size: int,
        *,
        partitions: str | Sequence[str] | None = None,
        split: str = "train",
        weights: Mapping[str, float] | None = None,
        seed: int = 0,
        epochs: int | None = 1,
        rank: int | None = None,
        world_size: int | None = None,
        partition_ids: bool = False,
        shuffle: str | None = None,
        **unknown: Any,
    ) -> Loader:
        """A loader over the first of `assets` that is built for all the partitions, or else over the last."""
        from data_assets.loading.distributed import sharding_of
        from data_assets.loading.loader import Loader
        from data_assets.loading.mix import quotas

        self._refuse_unknown(settings["loader"], unknown)
        sharding = sharding_of(batch_size, rank, world_size, epochs)
        names, order = self._order(assets[-1], partitions, split, weights, seed)
        order, positive = replace(order, partition_ids=bool(partition_ids)), order.weights
        order = self._shuffled(order, shuffle, settings)
        # A state has globs as they were written, so that it finds its data after they have come to match more.
        written = list(positive) if positive else names
        settings |= {"split": split, "seed": order.seed, "partitions": written and digest(written)[:12]}
        settings["weights"] = digest(quotas(list(positive.values())))[:12] if positive else None
        asset = next((asset for asset in assets[:-1] if covers(self._store, asset, assets[-1], names)), assets[-1])
        snapshot = self._snapshot(asset, names)
        if snapshot.asset.kind == "structure":
            self._require_same_tokenizer(snapshot, served(self._store, assets[-1], names))
        return Loader(snapshot, Weights(positive) if positive else names, make_samples, order, sharding, settings)

    def _require_same_tokenizer(self, structure: Snapshot, shards: Sequence[Manifest]) -> None:
        """Otherwise its ids would not be those of `tokenizer()`."""
        try:
            require_one_fit(self._store, [*structure.of("shards"), *shards])
        except MixedFitsError:
            raise UserError(
                f"{structure.asset} is from an earlier version of the tokenizer. "
                f"Run `data-assets build --select {structure.asset}`, or pass structure=False."
            ) from None


def _files_of(store: Store, views: Views) -> list[File]:
    """Those that are read whatever steps there are."""
    files = []
    for view in views.values():
        listed = [
            (node, store.manifests.read(str(ref.current)).parts) for node, ref in store.refs.all(view.kind).items()
        ]
        files += [f for piece in pieces_of(view, listed) for role, f in piece.files.items() if role in view.table.roles]
    return files


def _windows(snapshot: Snapshot, order: Order, *, seq_len: int) -> Samples:
    from data_assets.loading.lanes import LaneWindows
    from data_assets.loading.windows import Windows

    return (LaneWindows if order.in_blocks else Windows)(snapshot, order, seq_len=seq_len)


def _records(snapshot: Snapshot, order: Order, **options: Any) -> Samples:
    from data_assets.loading.lanes import LaneRecords
    from data_assets.loading.records import Records

    return (LaneRecords if order.in_blocks else Records)(snapshot, order, **options)
