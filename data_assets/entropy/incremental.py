"""Patching a document as it is generated, a byte at a time: the rules of `rules`, for one position."""

from collections.abc import Callable

from data_assets.entropy.rules import SPACE_LIKE, PatchRule
from data_assets.entropy.scorers import Scorer
from data_assets.entropy.tokens import BOS, BYTE_OFFSET
from data_assets.errors import UserError

_SPACE_LIKE: list[bool] = SPACE_LIKE.tolist()


class IncrementalPatcher:
    """One document, from its BOS. `starts_patch` says whether the token to come starts a patch, whatever it is."""

    def __init__(self, rule: PatchRule, scorer: Scorer | None = None) -> None:
        if rule.mode == "bpe":
            raise UserError(
                "patches of mode bpe depend on the bytes that follow, so they cannot be cut a byte at a time"
            )
        self._rule = rule
        self._position = 1  # Of the token to come.
        self._token = BOS
        self._length = 1  # Of the patch that the last token is in.
        self._starts: Callable[[int], bool] = self._by_space if rule.mode == "space" else self._by_size
        if rule.mode == "entropy":
            if scorer is None or rule.threshold is None:
                raise ValueError("entropy mode needs a model and a threshold")
            self._starts, self._threshold = self._by_entropy, rule.threshold
            self._entropy_after, self._entropy = scorer.incremental(), 0.0
        self.starts_patch = rule.mode != "static" or rule.size == 1 or rule.max_patch_length == 1

    def push(self, byte: int) -> bool:
        """Take the next byte, and say whether a patch starts after it."""
        if not 0 <= byte <= 255:
            raise ValueError(f"push takes a byte from 0 to 255, not {byte}. A byte token is its byte + {BYTE_OFFSET}.")
        byte = int(byte)  # NumPy's integers would overflow.
        self._length = 1 if self.starts_patch else self._length + 1
        self._position += 1
        self.starts_patch = self._starts(byte) or self._length == self._rule.max_patch_length
        return self.starts_patch

    def _by_entropy(self, byte: int) -> bool:
        rule, before = self._rule, self._entropy
        self._entropy = entropy = self._entropy_after(byte)
        if rule.monotonicity:
            return self._position == 2 or entropy - before > self._threshold
        if rule.threshold_add is None:
            return entropy > self._threshold
        if self._position <= 3:
            return self._position == 2
        return entropy > self._threshold and entropy - before > rule.threshold_add

    def _by_space(self, byte: int) -> bool:
        before, self._token = self._token, byte + BYTE_OFFSET
        return _SPACE_LIKE[self._token] and not _SPACE_LIKE[before]

    def _by_size(self, byte: int) -> bool:
        return self._rule.mode == "byte" or self._position % self._rule.size == 0
