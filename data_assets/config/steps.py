"""One entry of the `steps` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from data_assets.config.section import Section
from data_assets.config.selection import LocalPath, OneOrMore

Kind = Literal["map", "annotate", "filter", "where"]

_KINDS: tuple[Kind, ...] = ("map", "annotate", "filter", "where")
_TAKEN = {
    *("partition", "split", "id", "text", "original_text", "meta", "source_file", "source_row"),
    *("bytes", "text_hash", "flaw", "row", "input_ids", "selection"),
}


def _free(name: str) -> str:
    if name.lower() in _TAKEN:
        raise ValueError(f"{name!r} names a column or an asset already, so a step cannot have that name")
    return name


StepName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$"), AfterValidator(_free)]


class Step(Section):
    # One of these: a built-in step's name, FILE.py:NAME or MODULE:NAME; for `where`, a condition in SQL.
    map: str | None = None
    annotate: str | None = None
    filter: str | None = None
    where: str | None = None

    arguments: dict[str, Any] = Field({}, alias="with")
    batched: bool = False
    inputs: Annotated[tuple[LocalPath, ...], OneOrMore] = ()  # Other files or folders that it reads.
    version: str | None = None
    gpus: Literal[0, 1] = 0
    partitions: Annotated[tuple[str, ...], OneOrMore] = ()  # Globs. Default: all.

    @property
    def kind(self) -> Kind:
        return next(kind for kind in _KINDS if getattr(self, kind))

    @property
    def target(self) -> str:
        return str(getattr(self, self.kind))

    @classmethod
    def _hint(cls, key: str, given: Any, known: list[str]) -> str:
        hint = super()._hint(key, given, known)
        if "where" in given:
            return hint
        return f"{hint}{'' if hint.endswith(('?', '.')) else '.'} The step's own settings go under `with`."

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in _KINDS) != 1:
            raise ValueError("give one of `map`, `annotate`, `filter` and `where`")
        if self.where and (self.arguments or self.batched or self.inputs or self.gpus):
            raise ValueError("`where` is SQL over one document, and takes no `with`, `batched`, `inputs` or `gpus`")
        return self
