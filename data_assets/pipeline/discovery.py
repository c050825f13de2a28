"""Finding the partitions of sources whose keys lie in their data or on another machine."""

from collections.abc import Sequence

from data_assets.pipeline.context import Progress
from data_assets.pipeline.project import Project


def pending_sources(project: Project) -> list[str]:
    """The sources whose partition keys cannot be known without work. A plain local source never is one."""
    return []


def discover(project: Project, progress: Progress = lambda *_: None, partitions: Sequence[str] = ()) -> None:
    """Do that work, for all sources or for those of `partitions`. A source that fails shows as failed in a plan."""


def refresh_remote(project: Project, partitions: Sequence[str] = ()) -> dict[str, str]:
    """Ask remote sources what they hold now. Returns why, for each that gave no answer and so stays as it was."""
    return {}
