"""`classifier`: a label and a score from a `transformers` or fastText model. It is batched."""

from collections.abc import Iterator
from pathlib import Path
from pickle import UnpicklingError

import pyarrow as pa
import pyarrow.compute as pc

from data_assets.curation.builtin.models import FastText, model_path
from data_assets.errors import UserError

RESULT = pa.struct([("label", pa.string()), ("score", pa.float64())])
_BATCH_TOKENS = {"cpu": 2048, "cuda": 65_536}
_TEXTS_AT_ONCE = 2048
_CHARACTERS_PER_TOKEN = 32  # Far more than usual. Text past that is not worth tokenizing, as the model never sees it.


class Classifier:
    def __init__(self, model: str, revision: str | None = None) -> None:
        path = model_path(model, revision)
        self._model = FastText(path) if path.is_file() else _Transformer(path, model)

    def __call__(self, text: pa.Array) -> pa.Array:
        if isinstance(self._model, FastText):
            return pa.array([self._model(each.as_py()) for each in text], RESULT)
        starts = range(0, len(text), _TEXTS_AT_ONCE)
        return pa.array([row for start in starts for row in self._model(text.slice(start, _TEXTS_AT_ONCE))], RESULT)


class _Transformer:
    def __init__(self, folder: Path, name: str) -> None:
        import torch
        from safetensors import SafetensorError
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        try:
            model, loaded = AutoModelForSequenceClassification.from_pretrained(
                folder, trust_remote_code=False, weights_only=True, dtype=torch.float32, output_loading_info=True
            )
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, truncation_side="right")
        except UnpicklingError:
            raise UserError(f"model: {name} is damaged, or has code among its weights, which is never run") from None
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise UserError(f"model: {name} cannot be loaded: {str(error).splitlines()[0]}") from None
        if missing := sorted(loaded["missing_keys"]):  # They would be random.
            raise UserError(f"model: {name} is not a trained text classifier. It lacks {', '.join(missing[:3])}.")
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise UserError(f"model: {name} has no tokenizer. Save it beside the weights.")
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model, self._tokenizer, self._config = model.to(self._device).eval(), tokenizer, model.config
        positions = getattr(self._config, "max_position_embeddings", None) or 512
        if reserved := getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None):
            positions -= reserved + 1  # RoBERTa's positions start after its padding id.
        self._length = min(tokenizer.model_max_length, positions)
        self._padding = getattr(self._config, "pad_token_id", None)

    def __call__(self, text: pa.Array) -> list[tuple[str | None, float | None]]:
        import torch
        from torch.nn.utils.rnn import pad_sequence

        starts = pc.utf8_slice_codeunits(text, 0, self._length * _CHARACTERS_PER_TOKEN).to_pylist()
        tokens = self._tokenizer(starts, truncation=True, max_length=self._length)["input_ids"]
        results: list[tuple[str | None, float | None]] = [(None, None)] * len(tokens)
        for batch in self._batches([len(ids) for ids in tokens]):
            rows = [torch.tensor(tokens[index]) for index in batch]
            ids = pad_sequence(rows, batch_first=True, padding_value=self._padding or 0)
            mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
            with torch.inference_mode(), torch.autocast("cuda", torch.float16, enabled=self._device == "cuda"):
                logits = self._model(input_ids=ids.to(self._device), attention_mask=mask.to(self._device)).logits
            logits = logits.float().cpu()
            if not logits.isfinite().all():
                raise UserError("model: it gave a score that is not a number")
            is_regression = logits.shape[1] == 1 or self._config.problem_type == "regression"
            if self._config.problem_type == "multi_label_classification":
                logits = logits.sigmoid()
            elif not is_regression:
                logits = logits.softmax(1)
            scores, labels = logits.max(1)
            for index, label, score in zip(batch, labels.tolist(), scores.tolist(), strict=True):
                results[index] = self._config.id2label[label] if logits.shape[1] > 1 else None, score
        return results

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        """Texts of like length, so that little is padding. A model with no padding token takes one at a time."""
        order = sorted(filter(lengths.__getitem__, range(len(lengths))), key=lambda index: -lengths[index])
        while order:
            count = 1 if self._padding is None else max(_BATCH_TOKENS[self._device] // lengths[order[0]], 1)
            yield order[:count]
            order = order[count:]
