"""FineWeb's recipe from WARC files to the selection, beside datatrove; and what the steps' mechanism costs.

    python -m benchmarks.steps CRAWL_DIR [--no-datatrove]

`benchmarks.make_crawl` writes a crawl. Both sides load a block list of made-up domains, which drops no page.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

from benchmarks import peers
from benchmarks.harness import ask, bare_parser, data_assets, print_header, print_row, project, run, write_config
from data_assets.machine import usable_cores

HERE = Path(__file__).parent
BLOCKED_DOMAINS = 100_000
FUNCTIONS = "def same(text):\n    return text\n\n\ndef longer(text):\n    return text + ' '\n"
BARE_LOOP = """
import multiprocessing, sys
import pyarrow as pa, pyarrow.parquet as pq

def rewrite(path):
    table = pq.read_table(path, use_threads=False)
    texts = pa.array([(lambda text: text)(text) for text in table["text"].to_pylist()])
    table = table.set_column(table.column_names.index("text"), "text", texts)
    pq.write_table(table, f"{sys.argv[2]}/{path.rpartition('/')[2]}", compression="zstd", compression_level=1)

with multiprocessing.get_context("fork").Pool(int(sys.argv[1])) as pool:
    pool.map(rewrite, sys.argv[3:], 1)
"""


def recipe(crawl: Path, domains: Path, **extraction: str) -> dict[str, Any]:
    config: dict[str, Any] = yaml.safe_load((HERE.parent / "examples/fineweb.yaml").read_text())
    config["sources"]["crawl"]["path"] = str(crawl)
    config["steps"] = {"blocked": {"filter": "url", "with": {"domains": str(domains)}}} | config["steps"]
    config["steps"]["page"]["with"] = extraction
    return config


def mechanism(config: Path, sections: dict[str, Any]) -> None:
    """On a store that has the recipe built."""
    from data_assets.graph import open_project
    from data_assets.store.refs import Node

    print_header(["Edit or step", "Seconds", "Times the bare loop's"])
    sections["steps"]["fineweb"]["with"] = {"min_punctuated_lines": 0.2}
    write_config(config.parent, **sections)
    print_row("the last filter's threshold", data_assets(config, "build", "--select", "selection").seconds, "")
    store = open_project(config).store
    chunks = store.current(Node("chunks", "crawl"))
    assert chunks
    with tempfile.TemporaryDirectory() as folder:
        paths = [store.objects.path(part.files["documents"]) for part in chunks.parts]
        bare = run(sys.executable, "-c", BARE_LOOP, str(usable_cores()), folder, *paths).seconds
    print_row("a bare loop that reads and writes the chunks", bare, 1.0)
    (config.parent / "own.py").write_text(FUNCTIONS)
    for name, title in [("same", "a function that does nothing"), ("longer", "one that changes every text")]:
        write_config(config.parent, sources=sections["sources"], steps={name: {"map": f"own.py:{name}"}})
        seconds = data_assets(config, "build", "--select", "steps").seconds
        print_row(title, seconds, seconds / bare)


def compare(crawl: Path, domains: Path, out: Path | None) -> None:
    """`out` is datatrove's folder, if it is to run."""
    files, rows = sorted(crawl.glob("*.warc.gz")), []
    variants = {"the first file alone": recipe(files[0], domains), "default": recipe(crawl, domains)}
    variants |= {"trafilatura": recipe(crawl, domains, method="trafilatura")} if out else {}
    peer = out and run(*peers.datatrove_command("fineweb"), crawl, out, domains, str(usable_cores()))
    for title, sections in variants.items():
        with project(**sections) as config:
            done = data_assets(config, "build", "--select", "selection")
            rows.append((title, done, ask(config, "SELECT count(*) FROM kept")[0]))
            if title == "default":
                mechanism(config, sections)
    print_header([f"{len(files)} files", "Seconds", "Times datatrove's speed", "Peak GB", "Documents kept"])
    for number, (title, done, count) in enumerate(rows):
        print_row(
            title, done.seconds, peer.seconds / done.seconds if peer and number else "", done.peak_bytes / 1e9, count
        )
    if peer:
        print_row("datatrove", peer.seconds, "", peer.peak_bytes / 1e9, int(peer.output.split()[-1]))


def main() -> None:
    parser = bare_parser(__doc__)
    parser.add_argument("crawl", type=Path)
    parser.add_argument("--no-datatrove", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (domains := Path(folder, "domains.txt")).write_text(
            "".join(f"site{n}.example\n" for n in range(BLOCKED_DOMAINS))
        )
        compare(options.crawl.absolute(), domains, None if options.no_datatrove else Path(folder, "datatrove"))


if __name__ == "__main__":
    main()
