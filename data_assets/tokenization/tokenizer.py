"""`tokenizer/NAME`: a tokenizer trained on the data, or a pretrained one pinned by its content."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from data_assets.config import tokenizers as settings
from data_assets.config.project import Config
from data_assets.engine.asset import FittedAsset
from data_assets.engine.context import Context, Output
from data_assets.engine.fitting import (
    Draw,
    files_of,
    folder_content,
    from_folder,
    plan_sample,
    pretrained_folder,
    read_sample,
)
from data_assets.engine.work import Task
from data_assets.store.layout import Store
from data_assets.store.manifests import Part
from data_assets.store.schema import Column, Table
from data_assets.tokenization.pretrained import TOKENIZER_ENDINGS, import_tokenizer
from data_assets.tokenization.report import TokenizerReport

if TYPE_CHECKING:
    import pyarrow as pa

_VOCABULARY = Column("vocabulary", "tokenizer.json", "The tokens, their ids and merges.", ("text",))
_EXCERPT_BYTES = 4096
_MEASURED_BYTES = 2_000_000


class Tokenizer(FittedAsset):
    kind = "tokenizer"
    tables = (Table("tokenizer", (_VOCABULARY,), is_view=False),)

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        self._settings = config.tokenizers[name]
        if self._settings.pretrained:
            self.description = "A pretrained tokenizer, copied into the store so that it cannot change."
        else:
            self.description = "A byte-level BPE tokenizer, trained once on a sample of the train split."
            self.upstream, self.train_on = ("selection",), self._settings.train_on

    @classmethod
    def names(cls, config: Config) -> list[str]:
        return list(config.tokenizers)

    def settings(self, partition: str | None) -> dict[str, Any]:
        if folder := self._folder():
            return {"content": folder_content(self, folder, TOKENIZER_ENDINGS)}
        usual = {role for role, token in settings.ROLE_TOKENS.items() if getattr(self._settings, role) == token}
        return self._settings.written(exclude={"max_length", "structure", *usual})

    def _folder(self) -> Path | None:
        return pretrained_folder(self, self._settings.pretrained, "tokenizer.json")

    def build(self, context: Context) -> Output:
        if name := self._settings.pretrained:
            folder = self._folder()
            return from_folder(
                context.fit(partial(_import, str(folder or name), self._settings.revision)), name, folder
            )
        draws = plan_sample(context.partitions, int(self._settings.sample_mb * 1e6), self._settings.seed)
        return context.fit(partial(_train, self._settings, draws), files_of(draws), sum(draw.size for draw in draws))


def _import(name: str, revision: str | None, task: Task) -> list[Part]:
    commits = []
    folder = task.write("", lambda draft: commits.append(import_tokenizer(name, revision, draft)))
    return [Part({"tokenizer": folder}, report=_describe(task.read(folder), commit=commits[0]))]


def _train(chosen: settings.Tokenizer, draws: Sequence[Draw], task: Task) -> list[Part]:
    from data_assets.store.tables import ragged
    from data_assets.tokenization.encoding import Encoder
    from data_assets.tokenization.training import train_tokenizer

    size = sum(draw.size for draw in draws)
    counts = {"documents": 0, "bytes": 0}
    excerpts: list[str] = []  # A few megabytes, spread evenly over the sample.

    def sample() -> Iterator["pa.Array"]:
        for _, texts in read_sample(task, draws, chosen.seed):
            yield texts
            data, offsets = ragged(texts)
            data, step = data[offsets[0] : offsets[-1]], _EXCERPT_BYTES * max(1, size // _MEASURED_BYTES)
            starts = range(0, len(data), step)
            excerpts.extend(data[at : at + _EXCERPT_BYTES].tobytes().decode(errors="ignore") for at in starts)
            counts["documents"] += len(texts)
            counts["bytes"] += len(data)
            task.progress(counts["bytes"] / size)

    folder = task.write("", partial(train_tokenizer, sample(), chosen))
    tokens = len(Encoder(path := task.read(folder)).encode(excerpts)[0])
    ratio = round(len("".join(excerpts).encode()) / max(1, tokens), 3)
    return [Part({"tokenizer": folder}, counts, _describe(path, bytes_per_token=ratio))]


def _describe(folder: Path, **more: Any) -> dict[str, Any]:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    config = json.loads((folder / "tokenizer_config.json").read_bytes())

    def id_of(*roles: str) -> int | None:
        tokens = (config[role] for role in roles if config.get(role))
        return next((tokenizer.token_to_id(t if isinstance(t, str) else t["content"]) for t in tokens), None)

    size = max(tokenizer.get_vocab().values()) + 1
    ids = id_of("bos_token", "cls_token"), id_of("eos_token", "sep_token"), id_of("pad_token"), id_of("unk_token")
    summary = f"{type(tokenizer.model).__name__} of {size:,} ids"
    return dict(msgspec.to_builtins(TokenizerReport(summary, size, *ids, **more)))
