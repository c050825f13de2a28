"""Users' text, made fit for a terminal."""

import re

# Control characters but newline and tab, direction overrides, and the stand-ins for a file name's invalid bytes.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CONTINUED = re.compile(rb"[\x80-\xbf]*")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def piece_of(text: bytes, start: int, stop: int) -> str:
    """A character is shown in the piece where it begins. Its bytes in later pieces are a dot each."""
    if start >= min(stop, len(text)):
        return ""
    first, end = (match.end() if (match := _CONTINUED.match(text, at)) else at for at in (start, stop))
    return "·" * (min(first, stop) - start) + text[first:end].decode()
