"""What the curation benchmark compares with."""

from importlib.util import find_spec

from datatrove.data import Document
from datatrove.pipeline.filters import GopherQualityFilter

HAS_SPACY = bool(find_spec("spacy"))


def datatrove_gopher(text: str) -> str | None:
    """Its reason for dropping the text, with its default word tokenizer."""
    verdict = GopherQualityFilter().filter(Document(text, ""))
    return None if verdict is True else verdict[1]
