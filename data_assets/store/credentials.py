"""Settings made fit to leave the machine."""

import re
from typing import Any

from data_assets.config.sources import without_credentials

_SECRET = re.compile(
    r"(^|[\W_])(token|key|auth|pass|pwd)($|[\W_])|secret|passw|passphrase|credential|authorization|cookie|bearer"
    r"|(api|access|auth|private)(key|token)",
    re.IGNORECASE,
)
_LEFT_OUT = "(left out)"


def without_secrets(value: Any, *, is_users: bool = False) -> Any:
    """Less `storage_options`, the credentials in URLs, and those of a step's `with` that are named as credentials."""
    if isinstance(value, dict):
        return {
            name: _LEFT_OUT
            if is_users and _SECRET.search(str(name)) and not isinstance(inner, bool | int | float)
            else without_secrets(inner, is_users=is_users or name == "with")
            for name, inner in value.items()
            if name != "storage_options"
        }
    if isinstance(value, list):
        return [without_secrets(inner, is_users=is_users) for inner in value]
    return without_credentials(value) if isinstance(value, str) and "://" in value else value
