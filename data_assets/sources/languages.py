"""Programming languages, and the endings of their files."""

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
