"""How well and how fast `extract_html` finds a page's article, on one core.

    python -m benchmarks.extraction PAGES.jsonl.zst

Each row has `url`, `html` and `article`, such as the pages of Scrapinghub's article-extraction-benchmark. F1 is that
benchmark's: shingles of four words, with precision and recall averaged over pages.
"""

import re
import time
from collections import Counter
from pathlib import Path
from statistics import fmean

from benchmarks.harness import bare_parser, print_header, print_row, read_records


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

    parser = bare_parser(__doc__)
    parser.add_argument("pages", type=Path)
    pages = list(read_records(parser.parse_args().pages))
    print_header([f"{len(pages)} pages", "Precision", "Recall", "F1", "Dropped", "MB of HTML a CPU second"])
    megabytes = sum(len(page["html"].encode()) for page in pages) / 1e6
    for method in ("resiliparse", "trafilatura"):
        extract, seconds = ExtractHtml(method), []
        for _ in range(3):
            start = time.process_time()
            found = [extract(page["html"]) or "" for page in pages]
            seconds.append(time.process_time() - start)
        cells = (f"{score:.3f}" for score in scores(found, [page["article"] for page in pages]))
        print_row(method, *cells, found.count(""), round(megabytes / min(seconds)))


if __name__ == "__main__":
    main()
