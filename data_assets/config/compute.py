"""The `compute` section."""

from pydantic import PositiveInt

from data_assets.config.section import Section


class Compute(Section):
    workers: PositiveInt | None = None  # Default: the cores this process may use.
