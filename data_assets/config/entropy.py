"""The `entropy` and `patches` sections."""

from data_assets.config.section import Section


class Entropy(Section):
    """The next-byte model."""


class Patches(Section):
    """The rule that cuts bytes into patches."""
