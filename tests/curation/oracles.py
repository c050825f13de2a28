"""Words, shingles and Jaccard similarity in plain Python."""

import re
import unicodedata
from collections import Counter, defaultdict
from itertools import combinations

_UNSPACED = "\u0e01-\u0e30\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}\U0001f300-\U0001f3fa\U0001f400-\U0001f64f]|[^\\W{_UNSPACED}]+")


def runs(text, length):
    words = _WORD.findall(unicodedata.normalize("NFKC", text).lower())
    return [tuple(words[start : start + length]) for start in range(len(words) - length + 1)]


def similarities(texts, length=5):
    """The Jaccard similarity of every pair of texts that has a shingle in common, by their indices."""
    sets, holders = [set(runs(text, length)) for text in texts], defaultdict(list)
    for index, shingles in enumerate(sets):
        for shingle in shingles:
            holders[shingle].append(index)
    shared = Counter(pair for indices in holders.values() for pair in combinations(indices, 2))
    return {(a, b): count / (len(sets[a]) + len(sets[b]) - count) for (a, b), count in shared.items()}
