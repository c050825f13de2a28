"""One entry of the `sources` section."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from data_assets.config.section import Section
from data_assets.config.selection import Selection

_URL = re.compile(r"[a-zA-Z][\w+.:-]*://")
_SPLIT_NAME = re.compile(r"\w[\w.-]{0,79}")
# User info, even with a slash in its password, and a query string.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/?\s]*|[^/:\s]*:(?!\d+/)[^@\s]*)@|\?[^\s=]*=[^\s'\"]*")
_WEB_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*")  # Elsewhere, a bare question mark is a wildcard.

Words = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


def without_credentials(text: str) -> str:
    """A URL, or a message that quotes one, made fit to be stored or shown."""
    return _WEB_QUERY.sub(r"\1", _CREDENTIALS.sub("", text))


class Source(Section):
    path: str | None = Field(None, min_length=1, repr=False)  # A file, folder, glob or URL. Show `location` instead.
    storage_options: dict[str, Any] = Field({}, repr=False)  # For the URL's fsspec driver.
    hub: str | None = Field(None, min_length=1)
    config: str | None = None
    data_dir: str | None = None
    revision: str | None = None

    files: Words = Field([])  # Globs; each file that matches is one document.
    exclude: Words = Field([])
    format: Literal["jsonl", "json", "parquet", "arrow", "csv", "tsv", "text", "warc", "wet"] | None = None
    columns: Words = Field([])  # Of a CSV or TSV file that has no header.
    text_field: str | list[str] | None = None  # The texts of several are joined.
    per_line: bool = False  # Each line of a text file is one document.
    starcoder_header: bool = False

    splits: dict[str, Words] | Words | None = Field(None, min_length=1)  # Globs by name, or the names to take.
    partition_by_folder: bool = False
    partition_by_field: str | None = None

    sample_rate: float = Field(1.0, gt=0, le=1)
    seed: int = 0
    skip: NonNegativeInt = 0
    limit: PositiveInt | None = None

    language: str | None = None
    domain: str | None = None
    selection: Selection | None = None
    deps: Words = Field([])  # Keys of the user's own Dagster assets that write it.

    @property
    def is_remote(self) -> bool:
        return bool(self.hub or _URL.match(self.path or ""))

    @property
    def is_partitioned(self) -> bool:
        return bool(self.partition_by_folder or self.partition_by_field)

    @property
    def split_globs(self) -> dict[str, list[str]]:
        return self.splits if isinstance(self.splits, dict) else {}

    @property
    def location(self) -> str:
        """Where the source lies, with no credentials."""
        if self.hub:
            return self.hub
        return without_credentials(str(self.path)) if self.is_remote else str(self.path)

    @field_validator("path", mode="before")
    @classmethod
    def _one_path(cls, given: Any) -> Any:
        if isinstance(given, list):
            raise ValueError('a source has one path. Give each its own source, or use a glob such as "{docs,src}"')
        return given

    @field_validator("columns", "text_field")
    @classmethod
    def _distinct_names(cls, given: Any) -> Any:
        if isinstance(given, list) and (not given or not all(given) or len(set(given)) < len(given)):
            raise ValueError("give one or more names, each once")
        return given

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        if (self.path is None) == (self.hub is None):
            raise ValueError("give either `path` or `hub`")
        for key in ("config", "data_dir", "revision"):
            if getattr(self, key) is not None and not self.hub:
                raise ValueError(f"`{key}` applies only with `hub`")
        for first, second in [
            ("partition_by_folder", "partition_by_field"),
            ("files", "partition_by_field"),
            ("files", "text_field"),
            ("files", "format"),
            ("files", "columns"),
        ]:
            if getattr(self, first) and getattr(self, second):
                raise ValueError(f"`{first}` and `{second}` cannot be used together")
        if self.columns and self.format not in (None, "csv", "tsv"):
            raise ValueError("`columns` applies only to CSV and TSV files")
        if self.text_field and self.format in ("warc", "wet"):
            raise ValueError("`text_field` does not apply to WARC and WET files")
        if self.storage_options and (self.hub or not self.is_remote or str(self.path).startswith("http")):
            raise ValueError("`storage_options` applies only to a URL that fsspec opens, such as s3://")
        if self.is_remote and "@" in self.location and re.search(r"://[^/]*:", str(self.path)):
            raise ValueError("it is unclear where this URL's password ends. Write / in it as %2F, and other @ as %40.")
        for name in self.splits or ():
            if not _SPLIT_NAME.fullmatch(name):
                raise ValueError(f'{name!r} cannot name a split. Give globs by name: `splits: {{train: "train/*"}}`')
        return self
