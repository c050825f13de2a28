"""FineWeb's recipe from WARC files to the selection, beside datatrove; and what the steps' mechanism costs.

    python -m benchmarks.steps CRAWL_DIR --domains FILE [--peer PYTHON --language-model lid.176.ftz]

`benchmarks.make_crawl` writes a crawl, and `benchmarks/fineweb_peer.py` says what the peer's environment needs.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

from benchmarks.harness import data_assets, print_header, print_row, project, run, write_config
from data_assets.machine import silence_telemetry, usable_cores

HERE = Path(__file__).parent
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


def kept(config: Path) -> int:
    return int(json.loads(data_assets(config, "sql", "--json", "SELECT count(*) AS n FROM kept").output)[0]["n"])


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


def main() -> None:
    silence_telemetry()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("crawl", type=Path)
    parser.add_argument("--domains", type=Path, required=True, help="a block list")
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--language-model", type=Path, help="the peer's")
    options = parser.parse_args()
    crawl, domains = options.crawl.absolute(), options.domains.absolute()
    files, rows = sorted(crawl.glob("*.warc.gz")), []
    variants = {"the first file alone": recipe(files[0], domains), "default": recipe(crawl, domains)}
    variants |= {"trafilatura": recipe(crawl, domains, method="trafilatura")} if options.peer else {}
    for title, sections in variants.items():
        with project(**sections) as config:
            rows.append((title, data_assets(config, "build", "--select", "selection"), kept(config)))
            if title == "default":
                mechanism(config, sections)
    print_header([f"{len(files)} files", "Seconds", "Peak GB", "Documents kept"])
    for title, done, count in rows:
        print_row(title, done.seconds, done.peak_bytes / 1e9, count)
    if options.peer:
        with tempfile.TemporaryDirectory() as folder:
            command = [options.peer, HERE / "fineweb_peer.py", crawl, f"{folder}/out", "--minhash"]
            command += ["--language-model", options.language_model, "--domains", domains]
            peer = run(*command, "--tasks", str(usable_cores()))
        print_row("datatrove", peer.seconds, peer.peak_bytes / 1e9, json.loads(peer.output.splitlines()[-1])["kept"])
        for title, done, _ in rows[1:]:
            print(f"{title}: {peer.seconds / done.seconds:.1f} times datatrove's speed")


if __name__ == "__main__":
    main()
