"""The files of a step's `model`, and fastText's models."""

import mmap
import struct
from pathlib import Path

from data_assets.curation.builtin.extras import import_extra
from data_assets.errors import UserError

_SETTINGS = ["*.json", "vocab.txt", "merges.txt", "*.model"]
# Only the first kind that a repository has is downloaded.
_WEIGHTS = ["*.safetensors", "pytorch_model*.bin", "model.bin", "*.bin", "*.ftz"]
_FASTTEXT_MAGIC = 793712314


def model_path(model: str, revision: str | None) -> Path:
    """A fastText file, or a folder for `transformers`. An absolute path is local, and any other name is a Hub id."""
    if not (folder := Path(model)).is_absolute():
        folder = _download(model, revision)
    elif folder.is_file():
        return folder
    elif not folder.is_dir():
        raise UserError(f"model: {model} does not exist")
    for pattern in _WEIGHTS:
        if found := sorted(folder.glob(pattern)):
            if pattern in _WEIGHTS[:2]:
                return folder
            if len(found) > 1:
                raise UserError(f"model: {model} has {len(found)} fastText files. Give the path of one.")
            return found[0]
    raise UserError(f"model: {model} has no weights. They end in .safetensors, .bin or .ftz.")


def _download(model: str, revision: str | None) -> Path:
    from httpx2 import HTTPError
    from huggingface_hub import snapshot_download

    for pattern in _WEIGHTS:
        try:
            found = snapshot_download(
                model, revision=revision, allow_patterns=[*_SETTINGS, pattern], ignore_patterns="*/*"
            )
        except (OSError, ValueError, HTTPError) as error:
            raise UserError(f"model: {model} could not be downloaded from the Hub: {error}") from None
        if any(Path(found).glob(pattern)):
            break
    return Path(found)


class FastText:
    def __init__(self, path: Path) -> None:
        fasttext = import_extra("fasttext")
        try:
            _require_whole(path)
            self._model = fasttext.load_model(str(path))
            self._model.predict("")
        except (ValueError, RuntimeError, struct.error) as error:
            raise UserError(f"model: {path} is not a whole fastText classifier: {error}") from None

    def __call__(self, text: str) -> tuple[str | None, float]:
        """The likeliest label, and its probability."""
        labels, scores = self._model.predict(text.replace("\n", " "))
        if not labels:
            return None, 0.0
        return labels[0].removeprefix("__label__"), min(float(scores[0]), 1.0)  # fastText adds 0.00001.


def _require_whole(path: Path) -> None:
    """Follows the file's own sizes to its end. On a cut file fastText crashes, fills memory or gives wrong scores."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def take(layout: str) -> tuple[int, ...]:
            return struct.unpack(f"<{layout}", data.read(struct.calcsize(f"<{layout}")))

        if take("i60x") != (_FASTTEXT_MAGIC,):
            raise ValueError("it has another format")
        words, pruned = take("i16xq")
        for _ in range(words):  # Each ends in NUL, and has a count and a type.
            if (end := data.find(b"\0", data.tell())) < 0:
                raise ValueError("it stops in its dictionary")
            data.seek(end + 10)
        data.seek(8 * max(pruned, 0), 1)
        is_quantized = 1
        for _ in ("input", "output"):
            is_quantized &= take("?")[0]
            if not is_quantized:
                rows, columns = take("qq")
                data.seek(4 * rows * columns, 1)
                continue
            has_norms, rows, codes = take("?q8xi")
            for size in (codes, rows)[: 1 + has_norms]:
                data.seek(size, 1)
                data.seek(4 * 256 * take("i12x")[0], 1)  # The centroids.
