"""Write real HTML as a crawl, in `.warc.gz` files laid out as Common Crawl's are.

    python -m benchmarks.make_crawl OUT_DIR PAGES.jsonl.zst --mb 1000 --files 16    # needs `apt-get update` once

PAGES has `url` and `html` in each row, as `benchmarks.extraction` describes. Half of the bytes are those pages, and
half are Debian's HTML manuals. Both repeat as the size needs, under new URLs, so a large crawl has many duplicates.
The pages belong to their authors: use them for measuring, and commit none of them.
"""

import gzip
import random
import uuid
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from benchmarks.harness import bare_parser, read_records
from benchmarks.make_corpus import package_files

MANUALS = ["python3.11-doc", "postgresql-doc-15", "debian-handbook", "linux-doc-6.1"]
PAGE_BYTES = 1 << 20  # Common Crawl long cut pages at this size.

Page = tuple[str, bytes]


def manuals() -> Iterator[Page]:
    for package in MANUALS:
        for name, html in package_files(package, (".html",)):
            if len(html) <= PAGE_BYTES:
                yield f"https://{package}.example/{name}", html


def repeated(pages: list[Page], chance: random.Random) -> Iterator[Page]:
    for copy in count():
        for url, html in chance.sample(pages, len(pages)):
            yield f"{url}{'&' if '?' in url else '?'}copy={copy}", html


def record(chance: random.Random, kind: str, content_type: str, block: bytes, *headers: str) -> bytes:
    """Each is a gzip member of its own."""
    lines = [
        "WARC/1.0",
        f"WARC-Type: {kind}",
        "WARC-Date: 2024-05-01T00:00:00Z",
        f"WARC-Record-ID: <{uuid.UUID(int=chance.getrandbits(128), version=4).urn}>",
        f"Content-Length: {len(block)}",
        f"Content-Type: {content_type}",
        *headers,
    ]
    return gzip.compress("\r\n".join(lines).encode() + b"\r\n\r\n" + block + b"\r\n\r\n", 6, mtime=0)


def capture(chance: random.Random, url: str, html: bytes) -> bytes:
    target, http = f"WARC-Target-URI: {url}", "application/http; msgtype="
    response = b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=UTF-8\r\nContent-Length: %d\r\n\r\n" % len(html)
    return (
        record(chance, "request", f"{http}request", f"GET {url} HTTP/1.1\r\nAccept: text/html\r\n\r\n".encode(), target)
        + record(
            chance, "response", f"{http}response", response + html, target, "WARC-Identified-Payload-Type: text/html"
        )
        + record(chance, "metadata", "application/warc-fields", b"fetchTimeMs: 100\r\n", target)
    )


def main() -> None:
    parser = bare_parser(__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("pages", type=Path)
    parser.add_argument("--mb", type=float, default=1000, help="of HTML, in all")
    parser.add_argument("--files", type=int, default=16)
    options = parser.parse_args()
    chance = random.Random(0)
    web = [(page["url"], page["html"].encode()) for page in read_records(options.pages)]
    kinds, sizes, pages = [repeated(web, chance), repeated(list(manuals()), chance)], [0, 0], 0
    options.out.mkdir(parents=True, exist_ok=True)
    for number in range(options.files):
        with (options.out / f"crawl-{number:05}.warc.gz").open("wb") as file:
            file.write(record(chance, "warcinfo", "application/warc-fields", b"format: WARC File Format 1.0\r\n"))
            while sum(sizes) < options.mb * 1e6 * (number + 1) / options.files:
                behind = sizes.index(min(sizes))
                url, html = next(kinds[behind])
                file.write(capture(chance, url, html))
                sizes[behind] += len(html)
                pages += 1
    print(f"{pages:,} pages, {sum(sizes) / 1e6:,.0f} MB of HTML, in {options.files} files")


if __name__ == "__main__":
    main()
