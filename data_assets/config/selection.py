"""The `selection` section."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from data_assets.config.section import Section


def _listed(given: Any) -> Any:
    return () if given is None else given if isinstance(given, list | tuple) else [given]


def _local(path: str) -> str:
    if not path or "://" in path:
        raise ValueError("name a file, folder or glob on this machine")
    return path


LocalPath = Annotated[str, AfterValidator(_local)]
OneOrMore = BeforeValidator(_listed)
Preset = Literal["gopher", "starcoder"]


class Selection(Section):
    """Which documents go on to later stages. With nothing set, all do."""

    where: str | None = None  # A DuckDB predicate that a document must meet.
    filters: Annotated[tuple[Preset, ...], OneOrMore] = ()

    dedup: Literal["none", "exact", "near"] = "none"
    dedup_scope: Literal["partition", "all"] = "partition"
    prefer: Annotated[tuple[str, ...], OneOrMore] = ()  # Partitions or globs, whose copies survive in this order.
    shingle_words: int = Field(default=5, ge=1, le=100)
    jaccard_threshold: float = Field(default=0.8, ge=0.5, le=1)

    decontaminate: Annotated[tuple[LocalPath, ...], OneOrMore] = ()  # Evaluation files, folders or globs.
    decontaminate_fields: Annotated[tuple[str, ...], OneOrMore] = ()  # Default: all of each record's fields.
    decontaminate_words: int = Field(default=13, ge=1, le=100)

    @property
    def dedups_across(self) -> bool:
        return self.dedup != "none" and self.dedup_scope == "all"

    def overridden_by(self, other: "Selection | None") -> "Selection":
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set}) if other else self
