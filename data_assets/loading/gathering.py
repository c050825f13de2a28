"""Copying pieces of documents out of many mapped files in one call.

Numba cannot take a changing set of arrays cheaply, so the kernel is given their addresses. Every read is checked
against the sizes beside them.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from numba.np.numpy_support import carray
from numpy.typing import NDArray

from data_assets.loading.shuffling import Integers, Pieces, last_at_most

DAMAGED = -1


class Frame(NamedTuple):
    """A document is read as `head` (unless that is 0), its stored values plus `shift`, and `tail` from there on."""

    head: int = 0
    shift: int = 0
    tail: int = 0


def addresses_of(values: NDArray[Any], offsets: NDArray[np.int32]) -> tuple[int, ...]:
    """A file's row in the table that `gather` reads. A row of zeros stands for a file that is not mapped."""
    return offsets.ctypes.data, len(offsets), values.ctypes.data, len(values), values.itemsize


def _type_pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


_pointer: Any = intrinsic(_type_pointer)


@njit(cache=True)
def size_of(pieces: Pieces) -> int:
    """On the few pieces of a row, NumPy's overhead would outweigh the copy."""
    size = 0
    for piece in range(len(pieces)):
        size += pieces[piece, 2] - pieces[piece, 1]
    return size


@njit(cache=True)
def gather(
    pieces: Pieces,
    first_piece: int,
    file_starts: Integers,
    rows: NDArray[np.int32],
    addresses: Integers,
    head: int,
    shift: int,
    tail: int,
    out: NDArray[np.int32],
    at: int,
) -> tuple[int, int, int]:
    """Fill `out` from `at` on. Returns the piece, the place and the file at which it stopped for want of a mapping."""
    for piece in range(first_piece, len(pieces)):
        document, begin, end = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        file = last_at_most(file_starts, document)
        if not addresses[file, 0]:
            return piece, at, file
        row = rows[document]
        if row + 1 >= addresses[file, 1]:
            return piece, DAMAGED, file
        offsets = carray(_pointer(addresses[file, 0]), addresses[file, 1], np.int32)
        low, high = np.int64(offsets[row]), np.int64(offsets[row + 1])
        if not 0 <= low <= high <= addresses[file, 3]:
            return piece, DAMAGED, file

        stop = at + end - begin
        if head:
            if begin == 0:
                out[at] = head
                at += 1
            else:
                begin -= 1
        width, into = addresses[file, 4], out[at:stop]
        count = len(into) if low + begin + len(into) <= high else high - low - begin if low + begin < high else 0
        source = _pointer(addresses[file, 2] + (low + begin) * width)
        if width == 1:
            narrow = carray(source, count, np.uint8)
            for index in range(count):
                into[index] = narrow[index] + shift
        elif width == 2:
            middling = carray(source, count, np.uint16)
            for index in range(count):
                into[index] = middling[index] + shift
        else:
            wide = carray(source, count, np.uint32)
            for index in range(count):
                into[index] = wide[index] + shift
        for index in range(count, len(into)):
            into[index] = tail
        at = stop
    return len(pieces), at, 0
