"""Plain, slow statements of what the fast code must give."""

import math
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np

ODD_DOCUMENTS = ["", "a", "é", "\n", "日本語 🙂", "</s>", "\0\0", "a\n\nb\n", " " * 700]


def tokens_of(document):
    return [1, *(byte + 4 for byte in document), 2]


def space_like(token):
    byte = token - 4
    return token < 4 or not (48 <= byte <= 57 or 65 <= byte <= 90 or 97 <= byte <= 122 or 0x80 <= byte <= 0xBF)


def patches_of(rule, document, entropies=(), token_starts=()):
    t, e = tokens_of(document), [float(value) for value in entropies]
    end = len(t) + rule.include_next_token

    def starts(p):
        if rule.mode in ("static", "byte"):
            return rule.mode == "byte" or p % rule.size == 0
        if p < 2:
            return True
        if rule.mode == "space":
            return t[p - 1] < 4 or (space_like(t[p - 1]) and not space_like(t[p - 2]))
        if rule.mode == "bpe":
            return p - 1 in token_starts or p == len(t) - 1
        if rule.monotonicity:
            return p == 2 or e[p - 1] - e[p - 2] > rule.threshold
        if rule.threshold_add is not None:
            return p == 2 or (p != 3 and e[p - 1] > rule.threshold and e[p - 1] - e[p - 2] > rule.threshold_add)
        return e[p - 1] > rule.threshold

    most = rule.max_patch_length or end
    edges = [*filter(starts, range(end)), end]
    return [min(most, stop - at) for start, stop in pairwise(edges) for at in range(start, stop, most)]


class PlainNgram:
    """The n-gram model with dictionaries, and whole distributions."""

    def __init__(self, documents):
        total = sum(map(len, documents))
        documents = [document[: int(total * max(0.002, 4 / len(documents)))] for document in documents]
        grams = [(index == 0, gram) for document in documents for index, gram in enumerate(self._grams(document))]
        cuts = {part * len(grams) // 64 for part in range(64)}
        counts, groups, group = Counter(), defaultdict(set), -1
        for place, (opens, gram) in enumerate(grams):
            group += opens or place in cuts
            counts[gram] += 1
            groups[gram].add(group % 64)
        self.followers = defaultdict(dict)
        for length in range(6, -1, -1):
            spread = defaultdict(set)
            for gram in counts:
                spread[gram[:-1]] |= groups[gram]
            shorter = Counter()
            for gram, count in counts.items():
                kept = len(spread[gram[:-1]]) >= 10 or not length
                if kept:
                    self.followers[gram[:-1]][gram[-1]] = count, 0.9 * max(count / len(groups[gram]), 1)
                shorter[gram[1:]] += 1 if kept else len(groups[gram])
                groups[gram[1:]] |= groups[gram]
            counts = shorter

    @staticmethod
    def _grams(document):
        padded = [1] * 5 + tokens_of(document)
        return [tuple(padded[start : start + 7]) for start in range(len(padded) - 6)]

    def distribution(self, context):
        result = self.distribution(context[1:]) if context else np.full(260, 1 / 260)
        if followers := self.followers.get(context):
            counts, discounts = map(sum, zip(*followers.values(), strict=True))
            result = result * discounts / counts
            for token, (count, discount) in followers.items():
                result[token] += (count - discount) / counts
        return result

    def entropies(self, document):
        grams = self._grams(document)
        distributions = map(self.distribution, [*(gram[:-1] for gram in grams), grams[-1][1:]])
        return [-(p * np.log(p)).sum() for p in distributions]

    def bits_per_byte(self, documents):
        grams = [gram for document in documents for gram in self._grams(document)]
        return -sum(math.log2(self.distribution(gram[:-1])[gram[-1]]) for gram in grams) / len(grams)
