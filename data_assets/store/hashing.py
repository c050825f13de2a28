"""Content hashes: BLAKE3, cut to 128 bits."""

from pathlib import Path

import msgspec
from blake3 import blake3

_BLOCK_BYTES = 1 << 20


def _plain(value: object) -> str:
    if not isinstance(value, str):  # An `AssetKey` is one.
        raise TypeError(f"{value!r} has no JSON form")
    return str.__str__(value)


canonical_json = msgspec.json.Encoder(order="deterministic", enc_hook=_plain).encode


def hash_bytes(data: bytes | memoryview) -> str:
    return blake3(data).hexdigest(length=16)


def digest(*values: object) -> str:
    """The hash of JSON-like values, whatever the order of their keys."""
    return hash_bytes(canonical_json(values))


def hash_file(path: str | Path) -> str:
    hasher = blake3()
    with open(path, "rb", buffering=0) as stream:
        while block := stream.read(_BLOCK_BYTES):
            hasher.update(block)
    return hasher.hexdigest(length=16)
