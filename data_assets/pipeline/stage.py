"""What a stage is. To add one, write a module in `stages/` and name it in `project.py`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from data_assets.config.project import Config
from data_assets.pipeline.context import Context
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Part
from data_assets.store.origins import SourceFile


@dataclass(frozen=True)
class Output:
    parts: list[Part]
    report: dict[str, Any] = field(default_factory=dict)
    sources: list[SourceFile] = field(default_factory=list)


class Stage(ABC):
    """Makes one asset, a partition at a time."""

    asset: str
    description: str
    upstream: Sequence[str] = ()
    version: ClassVar[int] = 1  # Raise it when the same inputs and settings give other bytes.
    uses_gpu = False

    def __init__(self, config: Config, store: Store) -> None:
        self.config, self.store = config, store

    def settings(self, partition: str | None) -> dict[str, Any]:
        """All that affects the output, beside the upstream assets, as JSON values."""
        return {}

    def validate(self) -> None:  # noqa: B027
        """Raise `UserError` for a setting that takes too long to check each time the config is read."""

    def outside_change(self, partition: str | None, built: Manifest | None) -> str | None:
        """How something outside the store and the config has changed since `built`, if it has.

        Raises `UserError` for as long as it rules a build out.
        """
        return None

    @abstractmethod
    def build(self, context: Context) -> Output:
        """Plan the work, and hand it to `context`. This runs in a thread of the build, so it touches no data."""


class FittedStage(Stage):
    """Makes one asset for all partitions, once: new data or a new release never refits it. See `Context.fit`."""

    train_on: Sequence[str] | None = None  # Default: every partition.
