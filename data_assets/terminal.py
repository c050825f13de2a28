"""Users' text, made fit for a terminal."""

import re

# Control characters but newline and tab, direction overrides, and the stand-ins for a file name's invalid bytes.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
