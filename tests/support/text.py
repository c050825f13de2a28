"""Made-up documents."""

import json
import random

WORDS = (  # noqa: SIM905
    "the a of to and in is that for with river stone lantern harbour measure quiet ledger orchard signal winter "
    "carries opens follows gathers returns über naïve 日本語 данные 🙂"
).split()


def prose(count, seed=0, words=60):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, 2 * words))).capitalize() + ".\n" for _ in range(count)]


def code(count, seed=0):
    rng = random.Random(seed)

    def function():
        name, left, right = rng.sample(WORDS[10:25], 3)
        body = f"    if {left} > {rng.randint(0, 999)}:\n        return {right}\n    return [{left}, {right}]\n"
        return f"def {name}({left}, {right}):\n{body}"

    return ["\n\n".join(function() for _ in range(rng.randint(1, 6))) for _ in range(count)]


def jsonl(rows):
    """Rows are dicts, or texts."""
    records = (row if isinstance(row, dict) else {"text": row} for row in rows)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
