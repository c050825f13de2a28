"""`extract_html`: a page's main text."""

from collections.abc import Callable
from functools import partial

from data_assets.curation.builtin.extras import import_extra
from data_assets.curation.drop import Drop
from data_assets.errors import UserError

MAX_BYTES = 10_000_000
MAX_DEPTH = 512  # Chromium nests no deeper.
MAX_WORK = {"resiliparse": 20_000_000, "trafilatura": 2_000_000}  # In the units of `nesting.measure`.


class ExtractHtml:
    def __init__(self, method: str = "resiliparse") -> None:
        self._extract: Callable[[str], str | None]
        if method == "resiliparse":
            from resiliparse.extract.html2text import extract_plain_text

            self._extract = partial(
                extract_plain_text, main_content=True, alt_texts=False, list_bullets=False, comments=False
            )
        elif method == "trafilatura":
            self._extract = partial(import_extra("trafilatura").extract, favor_precision=True, include_comments=False)
        else:
            raise UserError(f"`method` is resiliparse or trafilatura, not {method!r}")
        self._max_work = MAX_WORK[method]

    def __call__(self, text: str) -> str | Drop:
        import numpy as np

        from data_assets.curation.builtin.nesting import measure

        if len(html := text.encode()) > MAX_BYTES:
            return Drop("too_large")
        depth, work = measure(np.frombuffer(html, np.uint8), MAX_DEPTH, self._max_work)
        if depth > MAX_DEPTH:
            return Drop("too_deep")
        if work > self._max_work:
            return Drop("too_complex")
        return (self._extract(text) or "").strip() or Drop("no_text")
