"""Programming languages, and the endings of their files."""

LANGUAGE_ENDINGS = {
    "python": ("py", "pyi"),
    "javascript": ("js", "mjs", "cjs", "jsx"),
    "typescript": ("ts", "tsx"),
    "java": ("java",),
    "c": ("c",),
    "cpp": ("cc", "cpp", "cxx", "h", "hh", "hpp", "cu", "cuh"),
    "csharp": ("cs",),
    "go": ("go",),
    "rust": ("rs",),
    "sql": ("sql",),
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
_OTHER_NAMES = {"c++": "cpp", "c#": "csharp", "c-sharp": "csharp"}


def language_named(word: str) -> str | None:
    return word if word in LANGUAGE_ENDINGS else _OTHER_NAMES.get(word)
