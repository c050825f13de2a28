"""Errors that are shown as one message, with no traceback."""

import difflib


class UserError(Exception):
    """Something the user can put right. The message names the cause and, where there is one, the fix."""


class TransientError(UserError):
    """An error that may be gone on the next try, such as a lost worker or a file that is still being written."""


class OutOfMemoryError(TransientError):
    """A worker ran out of memory, or died as one does that the kernel ends for it."""


def suggest(word: str, known: list[str]) -> str:
    """The end of a message about an unknown `word`."""
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(known[:20])}{', ...' if len(known) > 20 else ''}" if known else "there are none"
