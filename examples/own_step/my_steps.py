"""Steps are plain functions. Parameters are filled by name, from `with` or from the document."""

from data_assets import Drop


def drop_quotes(text: str, marker: str) -> str | Drop:
    """Remove the lines that quote an earlier message."""
    own = "".join(line for line in text.splitlines(keepends=True) if not line.startswith(marker))
    return own if own.strip() else Drop("only_quotes")


def measure(text: str) -> dict[str, float]:
    words = text.lower().split()
    return {"words": len(words), "distinct_words": len(set(words)) / len(words)}
