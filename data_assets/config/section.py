"""What all sections of the config share."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from data_assets.errors import suggest

# These become file names, Dagster keys and shell arguments.
_PARTITION_KEY = re.compile(r"(?!.*\.\.)\w[\w.+#-]{0,79}")


def explain_invalid(error: ValidationError) -> str:
    """A line for each mistake, which starts with its key."""
    return "\n".join(
        ": ".join(filter(None, [".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, ")]))
        for item in error.errors()
    )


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
                homes = " or ".join(cls._sections_with(key))
                hint = f"it belongs under {homes}" if homes else suggest(str(key), known)
                raise ValueError(f"unknown key {key!r}; {hint}")
        return given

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
