"""What the benchmarks share. A corpus is a folder with one subfolder of `.jsonl.zst` files for each partition."""

import argparse
import io
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import psutil
import pyarrow as pa

from data_assets.machine import silence_telemetry

if TYPE_CHECKING:
    from data_assets.engine.workers import Workers
    from data_assets.store.manifests import Manifest

Result = TypeVar("Result")


def bare_parser(description: str | None) -> argparse.ArgumentParser:
    silence_telemetry()
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def parser(description: str | None, *, large: bool = True) -> argparse.ArgumentParser:
    result = bare_parser(description)
    result.add_argument("corpus", type=_absolute)
    if large:
        result.add_argument("--large", type=_absolute, help="ten times the corpus, from benchmarks.scale_corpus")
    return result


def _absolute(text: str) -> Path:
    return Path(text).absolute()


def corpus_files(corpus: Path) -> list[Path]:
    return sorted(corpus.rglob("*.jsonl.zst"))


def read_records(file: Path) -> Iterator[dict[str, Any]]:
    with io.BufferedReader(pa.input_stream(file), 1 << 20) as lines:
        yield from map(msgspec.json.decode, lines)


def texts_of(*folders: Path) -> list[str]:
    return [record["text"] for folder in folders for file in corpus_files(folder) for record in read_records(file)]


def write_texts(folder: Path, texts: Sequence[str], files: int = 1) -> None:
    folder.mkdir(parents=True)
    for number in range(files):
        own = texts[number * len(texts) // files : (number + 1) * len(texts) // files]
        (folder / f"{number}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines({"text": text} for text in own))


def corpus_sources(corpus: Path) -> dict[str, dict[str, Any]]:
    return {path.name: {"path": str(path), "language": path.name} for path in sorted(corpus.iterdir()) if path.is_dir()}


def write_config(folder: Path, **sections: Any) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "data_assets.yaml").write_text(json.dumps(sections))
    return folder / "data_assets.yaml"


def update_config(config: Path, **sections: Any) -> None:
    write_config(config.parent, **json.loads(config.read_text()) | sections)


@contextmanager
def project(**sections: Any) -> Iterator[Path]:
    """A config file in a temporary folder, which also gets the store."""
    with tempfile.TemporaryDirectory() as folder:
        yield write_config(Path(folder), **sections)


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int  # The highest sum of resident memory over the process and its descendants.
    output: str


def run(*command: str | Path) -> Run:
    """Time a whole process."""
    started = time.perf_counter()
    process = psutil.Popen([str(word) for word in command], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    sums, ended = [0], threading.Event()

    def watch() -> None:
        while not ended.wait(0.1):
            with suppress(psutil.Error):
                sums.append(sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))

    threading.Thread(target=watch, daemon=True).start()
    output, errors = process.communicate()
    ended.set()
    if process.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{errors}")
    return Run(time.perf_counter() - started, max(sums), output)


def data_assets(config: Path, *arguments: str) -> Run:
    return run(sys.executable, "-m", "data_assets", *arguments, "-c", config)


def floor(name: str, plan: dict[str, Any]) -> float:
    """The seconds of one of `benchmarks.floors`, as a whole process."""
    with tempfile.TemporaryDirectory() as out:
        (file := Path(out, "plan.json")).write_text(json.dumps(plan | {"out": out}))
        return run(sys.executable, "-m", "benchmarks.floors", name, file).seconds


def build(
    config: Path, *assets: str, partitions: Sequence[str] = (), workers: "Workers | None" = None
) -> tuple[float, list["Manifest"]]:
    """The engine alone, in this process: its seconds, with hashing, syncing and checks, and the assets' manifests."""
    from data_assets.engine.build import Build
    from data_assets.engine.plan import make_plan
    from data_assets.graph import open_project

    started, opened = time.perf_counter(), open_project(config)
    nodes = opened.nodes(assets, partitions)
    with Build(opened, make_plan(opened, nodes), workers=workers) as outcomes:
        states = {outcome.node: outcome.state for outcome in outcomes}
    if failed := [f"{node}: {state.reason}" for node, state in states.items() if state.condition != "fresh"]:
        raise RuntimeError(failed[0])
    return time.perf_counter() - started, [states[node].manifest for node in nodes]


def ask(config: Path, query: str) -> list[Any]:
    """The answer's first column."""
    from data_assets import open_store

    return open_store(config).sql(query).column(0).to_pylist()


def text_bytes(config: Path) -> int:
    return int(json.loads(data_assets(config, "sql", "--json", "SELECT sum(bytes) AS n FROM documents").output)[0]["n"])


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def print_row(*cells: object) -> None:
    """A row of a Markdown table, printed as soon as it is measured."""
    print("| " + " | ".join(f"{c:,.2f}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def print_header(headers: Sequence[str]) -> None:
    print()
    print_row(*headers)
    print_row(*["---"] * len(headers))
