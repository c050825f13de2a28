"""The benchmarks must keep up with the package. The cheap ones are run here, on a tiny corpus and with no peer."""

import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard

import benchmarks
from benchmarks.__main__ import MODULES
from tests.support.text import code, jsonl, prose

ROOT = Path(__file__).parents[1]
NAMES = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]


def test_every_benchmark_imports():
    assert "shards" in NAMES
    for name in NAMES:
        importlib.import_module(f"benchmarks.{name}")


def test_one_command_runs_every_benchmark_that_needs_no_gpu():
    commands = {name for name in NAMES if re.search(r"parser\(__doc__", (ROOT / f"benchmarks/{name}.py").read_text())}
    assert commands - {"__main__", "make_crawl"} == set(MODULES)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, article = tmp_path_factory.mktemp("benchmarks"), " ".join(prose(9))
    page = {"url": "https://a.example/", "html": f"<html><body><main><p>{article}</p></main></body></html>"}
    files = {"corpus/javascript/0": code(40), "corpus/prose/0": prose(60), "pages": [page | {"article": article}]}
    for name, rows in files.items():
        (path := folder / f"{name}.jsonl.zst").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(zstandard.compress(jsonl(rows)))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "last_row"),
    [
        ("benchmarks {0}/corpus --pages {0}/pages.jsonl.zst --only steps extraction", "trafilatura"),
        ("benchmarks.planning --chunks 20", "one new file"),
        ("benchmarks.exports {0}/corpus --repeats 1", "blt"),
        ("benchmarks.curation_dedup {0}/corpus --only small --documents 500", "500"),
        ("benchmarks.matrix {0}/corpus --features selection --inputs 1_MB", "selection | Dagster"),
    ],
    ids=["extraction", "planning", "exports", "curation_dedup", "matrix"],
)
def test_a_cheap_benchmark_prints_its_table(inputs, command, last_row):
    words = [word.replace("1_MB", "1 MB").format(inputs) for word in command.split()]
    done = subprocess.run([sys.executable, "-m", *words], cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert re.match(rf"\| {re.escape(last_row)} \| \d", done.stdout.splitlines()[-1])
    assert ("Skipped: it needs --crawl" in done.stdout) == ("steps" in words)
