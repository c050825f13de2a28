"""The `checks` section."""

from pydantic import Field

from data_assets.config.section import Section


class Checks(Section):
    max_reject_rate: float = Field(0.01, ge=0, le=1)
