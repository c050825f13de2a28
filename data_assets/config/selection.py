"""The `selection` section."""

from data_assets.config.section import Section


class Selection(Section):
    """Which documents go on to later stages."""
