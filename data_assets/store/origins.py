"""What `raw` records of each source file."""

import msgspec


class SourceFile(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    path: str  # Inside the source, with forward slashes.
    size: int
    hash: str
