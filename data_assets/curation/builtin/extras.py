"""Libraries that are installed only with an extra of the package."""

import importlib
from typing import Any

from data_assets.errors import UserError


def import_extra(name: str) -> Any:
    """The extra has the module's name."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UserError(f"this step needs {name} ({error}). Run `pip install 'data-assets[{name}]'`.") from None
