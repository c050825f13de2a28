"""What all sections of the config share."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from data_assets.errors import suggest

# These become file names, Dagster keys and shell arguments.
_PARTITION_KEY = re.compile(r"(?!.*\.\.)\w[\w.+#-]{0,79}")
QUOTING_HINT = "Inside {...}, put quotes around a value that has a comma, a colon or a bracket."
# By Pydantic's type of error, where its own message speaks of Python and not of YAML.
_MESSAGES = {
    "missing": "this key is required",
    "tuple_type": "must be a list, such as [a, b]",
    "dict_type": "must be keys with values, such as {a: 1}",
    "string_pattern_mismatch": "this cannot be a name: use up to 64 letters, digits and _, and start with a letter",
}


def explain_invalid(error: ValidationError) -> str:
    """A line for each mistake, which starts with its key. A list's items count from 1."""
    items, lines = error.errors(), []
    parents = {item["loc"][:depth] for item in items for depth in range(len(item["loc"]))}
    for item in items:
        if item["type"] == "too_short" and item["loc"] in parents:  # Only because its items were refused.
            continue
        key = "".join(f"[{each + 1}]" if isinstance(each, int) else f".{each}" for each in item["loc"])
        message = re.sub(r"^Value error, | after validation", "", _MESSAGES.get(item["type"], item["msg"]))
        message = re.sub(r"^(Input|String|Tuple|Dictionary) should", "must", message)
        lines.append(": ".join(filter(None, [key.removeprefix(".").removesuffix(".[key]"), message])))
    return "\n".join(lines)


def valid_partition_key(key: str) -> str:
    if not _PARTITION_KEY.fullmatch(key):
        raise ValueError(f"{key!r} cannot name a partition: use up to 80 letters, digits and _ . + # -")
    return key


PartitionKey = Annotated[str, AfterValidator(valid_partition_key)]
TrainOn = Annotated[
    tuple[PartitionKey, ...], Field(min_length=1), AfterValidator(lambda keys: tuple(sorted(set(keys))))
]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)
    # The defaults of store format 1, for the settings of fitted assets. Never change these: see `written`.
    first_defaults: ClassVar[dict[str, Any]] = {}

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if given is None:  # `bpe:` with nothing after it
            return {}
        if not isinstance(given, dict | cls):
            raise ValueError(f"expected keys with values, such as {{{next(iter(cls.model_fields))}: ...}}")
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                raise ValueError(f"unknown key {key!r}; {cls._hint(str(key), given, known)}")
        return given

    @classmethod
    def _hint(cls, key: str, given: Any, known: list[str]) -> str:
        if homes := " or ".join(cls._sections_with(key)):
            return f"it belongs under {homes}"
        if not key.isidentifier() and given.get(key) is None:  # YAML has cut `{where: a IN (1, 2)}` at the comma.
            return f"it has no value. {QUOTING_HINT}"
        return suggest(key, known)

    @classmethod
    def _sections_with(cls, key: str) -> Iterator[str]:
        for name, field in cls.model_fields.items():
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, Section) and key in kind.model_fields:
                    yield f"{name}.NAME" if get_origin(field.annotation) is dict else name

    def chosen(self, *, exclude: set[str] | None = None) -> dict[str, Any]:
        """The settings that differ from their defaults, so that a release which adds one outdates nothing."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude=exclude)

    def written(self, *, exclude: set[str] | None = None) -> dict[str, Any]:
        """What keys a fit: the settings in the config, less those that spell out a first default.

        Today's defaults have no part in it, so a release that changes one refits nothing.
        """
        given = self.model_dump(mode="json", include=self.model_fields_set, exclude=exclude)
        return {name: value for name, value in given.items() if value != self.first_defaults.get(name)}
