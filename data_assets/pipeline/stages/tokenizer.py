"""`tokenizer/NAME`: a tokenizer trained on the data, or a pretrained one pinned by its content."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_assets.config import tokenizers as settings
from data_assets.config.project import Config
from data_assets.pipeline.context import Context
from data_assets.pipeline.pretrained import folder_content, folder_report, pretrained_folder
from data_assets.pipeline.sampling import Draw, plan_sample, read_sample
from data_assets.pipeline.stage import FittedStage, Output
from data_assets.pipeline.work import Task
from data_assets.store.layout import Store
from data_assets.store.manifests import Part
from data_assets.tokenization.pretrained import TOKENIZER_ENDINGS, import_tokenizer

if TYPE_CHECKING:
    import pyarrow as pa


class Tokenizer(FittedStage):
    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store)
        self.asset = f"tokenizer/{name}"
        self._settings = config.tokenizers[name]
        if self._settings.pretrained:
            self.description = "A pretrained tokenizer, copied into the store so that it cannot change."
        else:
            self.description = "A byte-level BPE tokenizer, trained once on a sample of the train split."
            self.upstream, self.train_on = ("selection",), self._settings.train_on

    def settings(self, partition: str | None) -> dict[str, Any]:
        if folder := self._folder():
            return {"content": folder_content(self.store, self.asset, folder, TOKENIZER_ENDINGS)}
        usual = {role for role, token in settings.ROLE_TOKENS.items() if getattr(self._settings, role) == token}
        return self._settings.chosen(exclude={"max_length", "structure", *usual})

    def _folder(self) -> Path | None:
        return pretrained_folder(self, self._settings.pretrained, "tokenizer.json")

    def build(self, context: Context) -> Output:
        if name := self._settings.pretrained:
            part = context.fit(partial(_import, str(self._folder() or name), self._settings.revision))
        else:
            draws = plan_sample(context.training, int(self._settings.sample_mb * 1e6), self._settings.seed)
            part = context.fit(partial(_train, self._settings, draws), size=sum(draw.size for draw in draws))
        return Output([part], part.report | folder_report(self._settings.pretrained, self._folder()))


def _import(name: str, revision: str | None, task: Task) -> list[Part]:
    from data_assets.tokenization.report import describe_tokenizer

    commits = []
    folder = task.store.objects.write("", lambda draft: commits.append(import_tokenizer(name, revision, draft)))
    report = describe_tokenizer(task.store.objects.path(folder)) | {"commit": commits[0]}
    return [Part({"tokenizer": folder}, report=report)]


def _train(chosen: settings.Tokenizer, draws: Sequence[Draw], task: Task) -> list[Part]:
    import pyarrow.compute as pc

    from data_assets.tokenization.report import bytes_per_token, describe_tokenizer, excerpts
    from data_assets.tokenization.training import train_tokenizer

    size = sum(draw.size for draw in draws)
    counts = {"documents": 0, "bytes": 0}
    measured: list[str] = []

    def sample() -> Iterator["pa.Array"]:
        for _, texts in read_sample(task.store, draws, chosen.seed):
            yield texts
            measured.extend(excerpts(texts, size))
            counts["documents"] += len(texts)
            counts["bytes"] += pc.sum(pc.binary_length(texts), min_count=0).as_py()
            task.progress(counts["bytes"] / size)

    folder = task.store.objects.write("", partial(train_tokenizer, sample(), chosen))
    path = task.store.objects.path(folder)
    report = describe_tokenizer(path) | {"bytes_per_token": bytes_per_token(path, measured)}
    return [Part({"tokenizer": folder}, counts, report)]
