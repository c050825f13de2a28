"""Planning and publishing one partition of 100,000 files and as many chunks, about 3 TB of text.

The store is synthetic: a stand-in for the workers answers each job at once with a receipt and an empty file, so what
is timed is the build's own process.
"""

import resource
import time
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

from benchmarks import harness
from data_assets.engine.build import Build
from data_assets.engine.checks import queries_key
from data_assets.engine.context import Output
from data_assets.engine.plan import make_plan
from data_assets.engine.work import Job
from data_assets.graph import open_project
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Part, SourceFile
from data_assets.store.objects import File
from data_assets.store.receipts import Receipt

_ROLES = {"chunks": ["documents"], "shards/bpe": ["shards", "token_samples"], "tokenizer/bpe": ["tokenizer"]}
_COUNTS = {"documents": 4000, "bytes": 32_000_000, "tokens": 8_000_000}
_REPORT = {"summary": "", "vocab_size": 32768, "bytes_per_token": 4.0}
_REPORT |= dict.fromkeys(["bos_id", "eos_id", "pad_id", "unk_id"])


class InstantWorkers:
    slots = 1000

    def __init__(self, store: Store) -> None:
        self.store, self.seconds = store, 0.0

    def submit(self, job: Job) -> Future[list[Part]]:
        started = time.perf_counter()
        roles = _ROLES[job.node.asset] if job.unit.size else []
        files = {role: File(digest(job.unit.key, role), ".arrow", 0) for role in roles}
        for path in map(self.store.objects.path, files.values()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        counts = _COUNTS | {f"{name}:train": count for name, count in _COUNTS.items()} | {"rows": 4000}
        parts = [
            Part(
                files,
                counts if files else {},
                _REPORT if job.fitted else {"partition": "all"} if "documents" in files else {},
            )
        ]
        self.store.receipts.put(job.unit.key, Receipt(parts, queries_key(job.checks)))
        future: Future[list[Part]] = Future()
        future.set_result(parts)
        self.seconds += time.perf_counter() - started
        return future

    def close(self) -> None:
        pass


def build(config: Path, files: int) -> dict[str, float]:
    """Seconds for planning and for each asset, less those spent in the stand-in."""
    project = open_project(config)
    sources = [SourceFile(f"part-{number:06}.jsonl", 32_000_000, digest(number)) for number in range(files)]
    raw, workers = project.assets["raw"], InstantWorkers(project.store)
    with (
        mock.patch.object(raw, "build", lambda _: Output([], {"location": "", "splits": ["train"]}, sources)),
        mock.patch.object(raw, "outside_change", lambda _, built: built and len(built.sources) != files and "new"),
    ):
        planning, plan = harness.timed(lambda: make_plan(project, project.nodes(["shards"])))
        started = time.perf_counter()
        if plan.stale:
            with Build(project, plan, workers=workers) as outcomes:
                for outcome in outcomes:
                    if outcome.state.condition != "fresh":
                        raise RuntimeError(f"{outcome.node}: {outcome.state.reason}")
    return {"planning": planning, "building": time.perf_counter() - started - workers.seconds}


def main() -> None:
    parser = harness.bare_parser(__doc__)
    parser.add_argument("--chunks", type=int, default=100_000)
    chunks = parser.parse_args().chunks
    harness.print_header(["raw to shards", "planning, s", "dispatching and publishing, s", "peak GB so far"])
    with harness.project(sources={"all": {"path": "."}}) as config:
        for name, files in {"first build": chunks, "nothing to do": chunks, "one new file": chunks + 1}.items():
            seconds = build(config, files)
            harness.print_row(name, *seconds.values(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


if __name__ == "__main__":
    main()
