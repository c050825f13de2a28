"""datatrove's side of `benchmarks.filters`. It runs in the peer's environment, so it imports nothing of ours.

It reads a JSON list of texts. For each filter it prints the CPU seconds and result of each text: the text that is
kept, or a list of the reason for dropping it.
"""

import json
import sys
import time

from datatrove.data import Document
from datatrove.pipeline import filters

if __name__ == "__main__":
    steps = {
        "gopher_repetition": filters.GopherRepetitionFilter(),
        "gopher": filters.GopherQualityFilter(),
        "c4": filters.C4QualityFilter(filter_no_terminal_punct=False),
        "fineweb": filters.FineWebQualityFilter(),
    }

    def apply(name: str, text: str) -> tuple[float, str | list[str]]:
        document, started = Document(text, ""), time.process_time()
        verdict = steps[name].filter(document)
        return time.process_time() - started, document.text if verdict is True else [verdict[1]]

    apply("gopher", "This loads spaCy.")
    texts = json.load(sys.stdin)
    json.dump({name: [apply(name, text) for text in texts] for name in steps}, sys.stdout)
