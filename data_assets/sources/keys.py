"""The keys of partitions that are found in the data, and the programming languages that they may name."""

import re
from functools import lru_cache

from data_assets.errors import UserError
from data_assets.store.hashing import digest

MAX_PARTITIONS = 1000  # From one field.
NO_VALUE = "unknown"
_KEY_CHARACTERS = 80
_SEPARATORS = re.compile(r"(?:[^\w.+#]|\.{2,})+")


def key_words(text: str) -> str:
    """With a hyphen for each run of characters that a key cannot have."""
    return _SEPARATORS.sub("-", text).strip("-")


@lru_cache(maxsize=4096)
def partition_key(source: str, value: str) -> str:
    """`Wikipedia (en)` in the source `pile` gives `pile-wikipedia-en`; `C`, `C++` and `C#` stay apart."""
    words = key_words(value.lower())
    key = f"{source}-{words}"
    if words and len(key) <= _KEY_CHARACTERS:
        return key
    return key[: _KEY_CHARACTERS - 8] + digest(value.encode(errors="replace"))[:8]


def folder_key(source: str, folder: str) -> str:
    """Files that lie in no folder go by the source's own name."""
    return partition_key(source, folder) if folder else source


def too_many_partitions(field: str) -> UserError:
    return UserError(f"{field} has more than {MAX_PARTITIONS:,} values, which is the most partitions a field may make")


_ENDINGS = {
    "python": ("py", "pyi", "pyw"),
    "javascript": ("js", "mjs", "cjs", "jsx"),
    "typescript": ("ts", "tsx"),
    "java": ("java",),
    "c": ("c",),
    "cpp": ("cpp", "c++", "cc", "cxx", "hpp", "h++", "hh", "hxx", "h", "inl", "ipp", "tcc", "cu", "cuh"),
    "csharp": ("cs",),
    "go": ("go",),
    "rust": ("rs",),
    "sql": ("sql", "ddl"),
    "ruby": ("rb",),
    "php": ("php",),
    "kotlin": ("kt", "kts"),
    "scala": ("scala",),
    "swift": ("swift",),
    "haskell": ("hs",),
    "julia": ("jl",),
    "lua": ("lua",),
    "r": ("r",),
    "shell": ("sh", "bash"),
}
LANGUAGE_BY_ENDING = {ending: name for name, endings in _ENDINGS.items() for ending in endings}
_OTHER_NAMES = {"c++": "cpp", "c#": "csharp", "c-sharp": "csharp"}


def language_named(word: str) -> str | None:
    return word if word in _ENDINGS else _OTHER_NAMES.get(word)
