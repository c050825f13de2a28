"""`language_id`: a document's language, by CLD2 or by a fastText model."""

import re
from typing import TypedDict

from data_assets.curation.builtin.models import FastText, model_path
from data_assets.errors import UserError

UNDETERMINED = "und"
# CLD2 has two withdrawn codes, `xx` for a script alone, and Pig Latin.
_ISO_CODES = {"iw": "he", "jw": "jv", "un": UNDETERMINED, "xx": UNDETERMINED, "zzp": UNDETERMINED}
_NONCHARACTERS = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
_REFUSED_BY_CLD2 = re.compile(f"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef{_NONCHARACTERS}]")


class Language(TypedDict):
    code: str
    score: float


class LanguageId:
    def __init__(self, model: str | None = None, revision: str | None = None) -> None:
        if revision and not model:
            raise UserError("`revision` applies only with `model`")
        self._model = FastText(model_path(model, revision)) if model else None

    def __call__(self, text: str) -> Language:
        if self._model:
            label, score = self._model(text) if text.strip() else (None, 0.0)
            code = (label or UNDETERMINED).partition("_")[0]  # Some add the script, as in eng_Latn.
        else:
            code, score = _cld2(text)
        return {"code": code, "score": 0.0 if code == UNDETERMINED else score}


def _cld2(text: str) -> tuple[str, float]:
    """The score is the share of the text that is in that language."""
    import pycld2

    try:
        found = pycld2.detect(text, isPlainText=True)
    except (pycld2.error, ValueError):
        found = pycld2.detect(_REFUSED_BY_CLD2.sub(" ", text), isPlainText=True)
    _, code, percent, _ = found[2][0]
    code = code.partition("-")[0]
    return _ISO_CODES.get(code, code), percent / 100
