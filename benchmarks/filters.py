"""The filters of FineWeb's recipe against datatrove's, on one core: speed in CPU time, and agreement.

A source is a folder of HTML files, or a JSON Lines file (plain or compressed) whose records have `text` or `html`. Each
gives a random sample, and an equal share of the text. trafilatura takes the text from HTML, outside the timing.
"""

import json
import random
import subprocess
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa

from benchmarks import peers
from benchmarks.harness import bare_parser, print_header, print_row, read_records
from data_assets.curation.builtin.c4 import c4
from data_assets.curation.builtin.fineweb import fineweb
from data_assets.curation.builtin.gopher import gopher
from data_assets.curation.builtin.gopher_repetition import gopher_repetition

STEPS: dict[str, Callable[[pa.Array], Sequence[object]]] = {
    "gopher_repetition": gopher_repetition,
    "gopher": gopher,
    "c4": partial(c4, final_punctuation=False),
    "fineweb": fineweb,
    "c4, final punctuation": c4,
}
RUNS = {name: [name] for name in STEPS} | {"the first four in turn": list(STEPS)[:4]}
MOST_RECORDS = 2000  # Of one source.
REPEATS = 10  # Of our side, which is too quick to time once.


def sample(source: Path) -> str:
    rng = random.Random(0)
    if source.is_dir():
        files = sorted(file for file in source.rglob("*.html") if file.is_file())
        chosen = rng.sample(files, min(len(files), MOST_RECORDS))
        records = [{"html": file.read_text(errors="replace")} for file in chosen]
    else:
        records = list(read_records(source))
        records = rng.sample(records, min(len(records), MOST_RECORDS))
    return "\n".join(map(json.dumps, records))


def run(names: Sequence[str], texts: pa.Array) -> dict[int, str]:
    """The texts that are kept, by row. As in a build, each step sees only what the earlier ones kept."""
    rows = list(range(len(texts)))
    for name in names:
        results = STEPS[name](texts)
        kept = [index for index, result in enumerate(results) if result is True or isinstance(result, str)]
        rows = [rows[index] for index in kept]
        if name.startswith("c4"):
            texts = pa.array([results[index] for index in kept], pa.string())
        else:
            texts = texts.take(pa.array(kept, pa.int64()))
    return dict(zip(rows, texts.to_pylist(), strict=True))


def report(title: str, texts: list[str], peer: dict[str, tuple[float, list[str | None]]]) -> None:
    column, megabytes = pa.array(texts, pa.string()), sum(len(text.encode()) for text in texts) / 1e6
    heading = f"{title}: {len(texts):,} documents, {megabytes:.1f} MB"
    print_header([heading, "MB/s", "datatrove", "Times", "Kept", "By datatrove", "Same verdict", "Same text"])
    for name, (peer_seconds, theirs) in peer.items():
        ours, started = run(RUNS[name], column), time.process_time()
        for _ in range(REPEATS):
            run(RUNS[name], column)
        seconds = (time.process_time() - started) / REPEATS
        agreed = sum((row in ours) == (text is not None) for row, text in enumerate(theirs))
        equal = [text == theirs[row] for row, text in ours.items() if theirs[row] is not None]
        rewrites = equal and any(step.startswith("c4") for step in RUNS[name])
        speeds = megabytes / seconds, megabytes / peer_seconds, round(peer_seconds / seconds)
        shares = f"{agreed / len(texts):.2%}", f"{sum(equal) / len(equal):.2%}" if rewrites else ""
        print_row(name, *speeds, len(ours), len(theirs) - theirs.count(None), *shares)


def main() -> None:
    parser = bare_parser(__doc__)
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--megabytes", type=float, default=4, help="of text in all (default: 4)")
    options = parser.parse_args()
    share = str(int(options.megabytes * 1e6 / len(options.sources)))
    command = [*peers.datatrove_command("filters"), share, json.dumps(RUNS)]
    every_text, totals = [], {name: (0.0, []) for name in RUNS}
    for source in options.sources:
        output = subprocess.run(command, input=sample(source), stdout=subprocess.PIPE, text=True, check=True).stdout
        texts, peer = json.loads(output)
        if not texts:
            parser.error(f"{source} gave no text within its share of --megabytes")
        report(source.name, texts, peer)
        every_text += texts
        totals = {name: (seconds + peer[name][0], kept + peer[name][1]) for name, (seconds, kept) in totals.items()}
    if len(options.sources) > 1:
        report("All", every_text, totals)


if __name__ == "__main__":
    main()
