"""One entry of the `sources` section."""

from data_assets.config.section import Section
from data_assets.config.selection import Selection


class Source(Section):
    path: str
    files: str | None = None  # A glob; each file that matches is one document.
    text_field: str | None = None
    language: str | None = None
    domain: str | None = None
    selection: Selection | None = None
