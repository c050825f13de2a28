"""Errors that are shown as one message, with no traceback."""


class UserError(Exception):
    """Something the user can put right. The message names the cause and, where there is one, the fix."""


class TransientError(UserError):
    """An error that may be gone on the next try, such as a lost worker or a file that is still being written."""


class OutOfMemoryError(TransientError):
    """A worker ran out of memory, or died as one does that the kernel ends for it."""
