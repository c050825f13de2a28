"""The whole config file, and reading it."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from data_assets.config.entropy import Entropy, Patches
from data_assets.config.mixtures import Mixture, MixtureName
from data_assets.config.quality import Checks
from data_assets.config.section import QUOTING_HINT, PartitionKey, Section, explain_invalid
from data_assets.config.selection import Selection
from data_assets.config.sources import Source
from data_assets.config.steps import Step, StepName
from data_assets.config.tokenizers import Tokenizer, TokenizerName
from data_assets.errors import UserError


class Compute(Section):
    workers: PositiveInt | None = None  # Default: as many as this process has cores and memory for.
    gpus: NonNegativeInt | None = None  # Default: all there are.
    ray: str | None = None

    @field_validator("ray")
    @classmethod
    def _names_a_cluster(cls, given: str | None) -> str | None:
        # Ray takes other words, such as "local", as a request to start a cluster.
        if given is not None and not re.fullmatch(r"auto|[^/\s]+:\d{1,5}", given):
            raise ValueError("must be auto, or the HOST:PORT of a running cluster's head node")
        return given

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.ray and self.workers:
            raise ValueError("workers counts this machine's processes, so it cannot go with ray")
        return self


CONFIG_NAME = "data_assets.yaml"


class Config(Section):
    store: str = "store"
    sources: dict[PartitionKey, Source] = Field(min_length=1)
    validation_fraction: float = Field(0, ge=0, lt=1)
    steps: dict[StepName, Step] = Field(default_factory=dict)
    selection: Selection = Field(default_factory=Selection)
    tokenizers: dict[TokenizerName, Tokenizer] = Field(default_factory=lambda: {"bpe": Tokenizer.model_validate({})})
    mixtures: dict[MixtureName, Mixture] = Field(default_factory=dict)
    entropy: Entropy = Field(default_factory=lambda: Entropy.model_validate({}))
    patches: Patches | None = Field(default_factory=lambda: Patches.model_validate({}))  # None for `false`.
    checks: Checks = Field(default_factory=lambda: Checks.model_validate({}))
    compute: Compute = Field(default_factory=Compute)

    _file: Path = PrivateAttr()

    @property
    def file(self) -> Path:
        return self._file

    def resolve(self, path: str) -> Path:
        """A path as written in the config, which starts at the config's folder."""
        return self._file.parent / Path(path).expanduser()

    @field_validator("patches", mode="before")
    @classmethod
    def _on_or_off(cls, given: Any) -> Any:
        return None if given is False else {} if given is True or given is None else given

    @field_validator("store")
    @classmethod
    def _store_is_a_folder(cls, given: str) -> str:
        if "://" in given:
            raise ValueError("a store is a folder on this machine or on a mounted file system, and cannot be a URL")
        return given

    @field_validator("sources", "steps", "tokenizers", mode="before")
    @classmethod
    def _entries_have_names(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict) or not all(isinstance(entry, dict | Section | None) for entry in given.values()):
            examples = {"sources": "web: {path: crawl}", "steps": "page: {map: extract_html}"}
            example = examples.get(str(info.field_name), "mine: {pretrained: ./my-tokenizer}")
            raise ValueError(f"give each one a name and then its keys, such as `{example}`")
        return given

    @model_validator(mode="after")
    def _mixtures_have_tokenizers(self) -> Self:
        for mixture in self.mixtures.values():
            mixture.tokenizer_among(self.tokenizers)
        return self

    @model_validator(mode="after")
    def _names_differ_beyond_case(self) -> Self:
        for names in (self.sources, self.steps, self.mixtures, self.tokenizers):
            seen: dict[str, str] = {}
            for name in names:
                if (other := seen.setdefault(name.casefold(), name)) != name:
                    raise ValueError(f"{other!r} and {name!r} differ only in case, which some file systems ignore")
        return self


class _Loader(yaml.CSafeLoader):
    """Keys are names: `no` (Norwegian) and `2024` stay text, and a repeated key does not replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


# As in YAML 1.2, only true and false are booleans, so that `language: no` is Norwegian.
_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith(":bool") or first in list("tTfF")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def load_config(file: Path) -> Config:
    try:
        with file.open("rb") as stream:
            config = Config.model_validate(yaml.load(stream, _Loader))
    except FileNotFoundError:
        raise UserError(f"{file} does not exist. Write one with `data-assets init`, or name another config.") from None
    except IsADirectoryError:
        raise UserError(f"{file} is a folder. Name the config file, such as {file / CONFIG_NAME}.") from None
    except yaml.YAMLError as error:
        hint = "\nPut a glob that starts with * in quotes." * ("alias" in str(error))
        hint += f"\n{QUOTING_HINT}" * ("flow mapping" in str(error))
        raise UserError(f"{file} is not valid YAML: {error}{hint}") from None
    except ValidationError as error:
        raise UserError(f"{file}: {explain_invalid(error)}") from None
    config._file = file.absolute()
    return config
