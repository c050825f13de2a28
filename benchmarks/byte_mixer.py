"""A byte model that shares no code, parameters or text with the entropy models: a small context-mixing compressor.

Each bit is predicted after several contexts, and a logistic mixer joins the predictions. Both learn as they read, so
it needs no training run, and unlike the entropy models it learns from the document that it is in.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

_ORDERS = (0, 1, 2, 3, 4, 6, 8)  # Bytes of context. The word so far is one more.
_SLOT_BITS = 22
_MIXER_RATE, _LONGEST_MEMORY = 0.01, 255
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@njit(cache=True)
def byte_costs(text: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The bits that each byte costs, given all before it."""
    models = len(_ORDERS) + 1
    cells = np.zeros((models, 1 << _SLOT_BITS, 2), np.float32)  # How often a 0 and a 1 came next.
    weights = np.full((256, 2 * models), 0.15)
    hashes, slots, inputs = np.zeros(models, np.uint64), np.zeros(models, np.uint64), np.zeros(2 * models)
    costs, history, word = np.zeros(len(text), np.float32), np.uint64(0), np.uint64(0)
    for at, byte in enumerate(text):
        for model, order in enumerate(_ORDERS):
            hashes[model] = (history >> np.uint64(64 - 8 * order)) * _GOLDEN if order else np.uint64(0)
        hashes[-1], begun = word, 1
        for place in range(7, -1, -1):
            logit = 0.0
            for model in range(models):
                slots[model] = (hashes[model] + np.uint64(begun)) * _GOLDEN >> np.uint64(64 - _SLOT_BITS)
                zeros, ones = cells[model, slots[model], 0], cells[model, slots[model], 1]
                inputs[2 * model] = np.log((ones + 0.1) / (zeros + 0.1))
                inputs[2 * model + 1] = (ones - zeros) / (ones + zeros + 0.2)
            for index in range(2 * models):
                logit += weights[begun, index] * inputs[index]
            bit, one = byte >> place & 1, 1 / (1 + np.exp(-min(max(logit, -12), 12)))
            costs[at] -= np.log2(one if bit else 1 - one)
            for index in range(2 * models):
                weights[begun, index] += _MIXER_RATE * (bit - one) * inputs[index]
            for model in range(models):
                cell = cells[model, slots[model]]
                cell[bit] = min(cell[bit] + 1, _LONGEST_MEMORY)
                cell[1 - bit] = min(cell[1 - bit], cell[1 - bit] * 0.7 + 0.6)  # Recent bits count for more.
            begun = 2 * begun + bit
        history = history >> np.uint64(8) | np.uint64(byte) << np.uint64(56)
        word = (word + np.uint64(byte)) * _GOLDEN if 97 <= byte | 32 <= 122 else np.uint64(0)
    return costs
