"""datatrove's side of `benchmarks.filters`.

It reads records as JSON Lines and takes their texts up to a number of bytes. It prints the texts and, for each run of
filters, its CPU seconds and what it makes of each text: the text that is kept, or null.
"""

import json
import sys
import time

import trafilatura
from datatrove.data import Document
from datatrove.pipeline import filters

STEPS = {
    "gopher_repetition": filters.GopherRepetitionFilter(),
    "gopher": filters.GopherQualityFilter(),
    "c4": filters.C4QualityFilter(filter_no_terminal_punct=False),
    "fineweb": filters.FineWebQualityFilter(),
    "c4, final punctuation": filters.C4QualityFilter(),
}


def read_texts(room: int) -> list[str]:
    texts = []
    for record in map(json.loads, sys.stdin):
        text = record.get("text") or trafilatura.extract(record["html"], favor_precision=True, include_comments=False)
        if text and (room := room - len(text.encode())) < 0:
            break
        texts += [text] if text else []
    return texts


def run(names: list[str], texts: list[str]) -> tuple[float, list[str | None]]:
    started, documents = time.process_time(), [Document(text, "") for text in texts]
    kept = [each.text if all(STEPS[name].filter(each) is True for name in names) else None for each in documents]
    return time.process_time() - started, kept


if __name__ == "__main__":
    texts = read_texts(int(sys.argv[1]))
    run(["gopher"], ["This loads spaCy."])
    json.dump([texts, {name: run(names, texts) for name, names in json.loads(sys.argv[2]).items()}], sys.stdout)
