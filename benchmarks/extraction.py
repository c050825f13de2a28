"""How well and how fast `extract_html` finds a page's article, on one core.

    python -m benchmarks.extraction PAGES.jsonl.zst

Each row has `url`, `html` and `article`, such as the pages of Scrapinghub's article-extraction-benchmark. F1 is that
benchmark's: shingles of four words, with precision and recall averaged over pages.
"""

import json
import re
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import fmean

import zstandard


def read_pages(path: Path) -> list[dict[str, str]]:
    with zstandard.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def shingles(text: str) -> Counter[tuple[str, ...]]:
    words = re.findall(r"\w+", text)
    return Counter(tuple(words[start : start + 4]) for start in range(max(len(words) - 3, bool(words))))


def scores(found: list[str], articles: list[str]) -> tuple[float, float, float]:
    """Precision, recall and F1."""
    pairs = list(zip(map(shingles, found), map(shingles, articles), strict=True))
    precision = fmean((ours & true).total() / ours.total() for ours, true in pairs if ours)
    recall = fmean((ours & true).total() / true.total() for ours, true in pairs if true)
    return precision, recall, 2 * precision * recall / (precision + recall)


def main() -> None:
    from data_assets.curation.builtin.extraction import ExtractHtml

    pages = read_pages(Path(sys.argv[1]))
    megabytes = sum(len(page["html"].encode()) for page in pages) / 1e6
    for method in ("resiliparse", "trafilatura"):
        extract, seconds = ExtractHtml(method), []
        for _ in range(3):
            start = time.process_time()
            found = [extract(page["html"]) or "" for page in pages]
            seconds.append(time.process_time() - start)
        precision, recall, f1 = scores(found, [page["article"] for page in pages])
        print(
            f"{method}: F1 {f1:.3f}, precision {precision:.3f}, recall {recall:.3f}, {found.count('')} of "
            f"{len(pages)} pages dropped, {megabytes / min(seconds):.0f} MB of HTML a CPU second"
        )


if __name__ == "__main__":
    main()
