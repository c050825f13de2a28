"""Which patches train the better model: `python -m benchmarks.patchers CORPUS [--size gpu]`.

The same BLT is trained on the same bytes, cut by each patcher to the same mean size, with three seeds. The corpus's
python and prose are divided by document among the entropy models' fit, the BLT's training and the held-out text.
"""

import json
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import harness
from benchmarks.harness import print_header, print_row
from data_assets import open_store
from data_assets.engine.workers.local import LocalWorkers
from data_assets.entropy.rules import PatchRule, Scored, calibrate, patch_lengths
from data_assets.entropy.tokens import column_of
from data_assets.loading.reader import StoreReader

MEAN_SIZE = 6  # `static` needs a whole number, and `space` can be brought down to this by `max_patch_length`.
SEEDS = (0, 1, 2)
_T_95 = 4.303  # Student's t, two-sided, for three seeds.
_READ = ["train", "unseen"]


@dataclass(frozen=True)
class Size:
    train_bytes: int
    held_out_bytes: int
    piece_bytes: int  # Taken from each document, so that a small run reads many.
    row_bytes: int
    batch_size: int
    learning_rate: float
    transformer: dict[str, Any]
    blt: dict[str, int] = field(default_factory=dict)


SIZES = {
    "cpu": Size(900_000, 150_000, 1500, 192, 6, 8e-3, {"size": "tiny"}),
    "gpu": Size(
        24_000_000, 1_000_000, 16_000, 2048, 8, 1.5e-3, {"size": "small", "steps": 4000}, {"width": 256, "layers": 8}
    ),
}


def divide(corpus: Path, size: Size) -> dict[str, list[bytes]]:
    from benchmarks.entropy_models import read_documents

    documents = read_documents(corpus)
    rng = np.random.default_rng(0)
    documents, parts = sorted(set(documents)), {}
    rng.shuffle(documents)  # type: ignore[arg-type]
    for name, left in {"unseen": size.held_out_bytes, "train": size.train_bytes}.items():
        pieces: list[bytes] = []
        while left > 0:
            whole = documents.pop()
            start = rng.integers(max(len(whole) - size.piece_bytes, 0) + 1)  # Not the licence at the top.
            pieces.append(whole[start : start + size.piece_bytes].decode(errors="ignore").encode())
            left -= len(pieces[-1])
        parts[name] = list(dict.fromkeys(filter(bytes.strip, pieces)))
    return parts | {"fit": documents}


def cuttings(folder: Path, parts: dict[str, list[bytes]], size: Size) -> Iterator[tuple[str, bool, StoreReader]]:
    """Each patcher's name, whether to train on it, and the store as it has cut it."""
    for name, documents in parts.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps({"text": d.decode()}) + "\n" for d in documents))
    sources = {name: {"path": f"{name}.jsonl"} for name in parts}

    def built(asset: str, **sections: Any) -> StoreReader:
        config = harness.write_config(folder, sources=sources, **sections)
        with closing(LocalWorkers(1, None)) as workers:
            harness.build(config, asset, partitions=_READ, workers=workers)
        return open_store(folder / "store")

    def by_entropy(model: dict[str, Any], **rule: Any) -> StoreReader:
        entropy = model | {"train_on": ["fit"]}
        records = list(built("entropies", entropy=entropy).examples(partitions="train", patches=False))
        column = column_of([record["text"].encode() for record in records])
        scored = Scored(column, np.concatenate([record["entropies"] for record in records]), 1)
        threshold, _ = calibrate(PatchRule(**rule), [scored], MEAN_SIZE)  # On all of it, to land exactly.
        return built("patches", entropy=entropy, patches=rule | {"threshold": threshold})

    def off_target(most: int) -> float:
        return abs(patch_lengths(PatchRule("space", max_patch_length=most), *train)[0].mean() - MEAN_SIZE)

    train, ngram = column_of(parts["train"]), {"sample_mb": 64}
    most = min(range(MEAN_SIZE, 100), key=off_target)
    yield "n-gram", True, by_entropy(ngram)
    yield "n-gram, `monotonicity`", False, by_entropy(ngram, monotonicity=True)
    yield "n-gram, `threshold_add: 0.2`", False, by_entropy(ngram, threshold_add=0.2)
    yield "n-gram, `sample_mb: 32`", False, by_entropy({"sample_mb": 32})
    yield "`static`", True, built("patches", patches={"mode": "static", "size": MEAN_SIZE})
    yield f"`space`, at most {most}", True, built("patches", patches={"mode": "space", "max_patch_length": most})
    yield "transformer", True, by_entropy({"model": "transformer"} | size.transformer)


def first_byte_share(store: StoreReader, costs: dict[str, NDArray[np.float32]]) -> float:
    """Of the held-out bytes' costs, the share on those that start a patch."""
    on_firsts = total = 0.0
    for record in store.examples(partitions="unseen"):
        own = costs[record["text"]]
        starts = np.cumsum(record["patch_lengths"]) - 1  # Token `i + 1` is byte `i`.
        on_firsts, total = on_firsts + own[starts[starts < len(own)]].sum(), total + own.sum()
    return float(on_firsts / total)


def train(store: StoreReader, size: Size, seed: int) -> float:
    """Held-out bits per byte after one epoch."""
    import torch

    from examples.train_blt import bits_per_byte, small_blt, train_step

    torch.manual_seed(seed)
    model = small_blt(**size.blt).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True)
    # Slots for half as many patches again as the mean, so that all patchers take nearly as many steps.
    shape = {"seq_len": size.row_bytes * 3 // (2 * MEAN_SIZE), "max_bytes": size.row_bytes}
    done = 0.0
    for batch in store.patch_batches(**shape, batch_size=size.batch_size, partitions="train", seed=seed):
        done += batch["mask"].sum().item() / size.train_bytes
        optimizer.param_groups[0]["lr"] = size.learning_rate * max(min(done / 0.05, (1 - done) / 0.6, 1), 0.02)
        train_step(model, optimizer, batch)
    return bits_per_byte(model.eval(), store.patch_batches(**shape, partitions="unseen"))


def main() -> None:
    parser = harness.parser(__doc__, large=False)
    parser.add_argument("--size", choices=SIZES, default="cpu")
    parser.add_argument("--no-training", action="store_true", help="give only the share of loss on first bytes")
    arguments = parser.parse_args()
    import torch

    from benchmarks.byte_mixer import byte_costs

    torch.set_num_threads(1)
    size, started = SIZES[arguments.size], time.perf_counter()
    parts = divide(arguments.corpus, size)
    held_out, offsets = column_of(parts["unseen"])
    costs = byte_costs(np.append(column_of(parts["train"])[0], held_out))[-len(held_out) :]
    by_text = dict(zip(map(bytes.decode, parts["unseen"]), np.split(costs, offsets[1:-1]), strict=True))
    print(f"The independent model reaches {costs.mean():.3f} held-out bits per byte.")
    print_header(["Patches", "Mean size: train, held out", "Loss on first bytes", "Bits per byte", "By seed"])
    results = {}
    with harness.project() as config:
        for name, trained, store in cuttings(config.parent, parts, size):
            query = "SELECT sum(tokens) / sum(patches) AS size FROM patch_stats WHERE partition = '{}'"
            means = ", ".join(f"{store.sql(query.format(part))['size'][0].as_py():.2f}" for part in _READ)
            share, cells = first_byte_share(store, by_text), ["", ""]
            if trained and not arguments.no_training:
                bits = results[name] = [train(store, size, seed) for seed in SEEDS]
                cells = [f"{np.mean(bits):.3f} ± {statistics.stdev(bits):.3f}", ", ".join(f"{b:.3f}" for b in bits)]
            print_row(name, means, f"{share:.1%}", *cells)
    if results:
        print_header(["Less the n-gram's, paired by seed", "Bits per byte", "95% interval", "Beyond the noise"])
        for name in list(results)[1:]:
            gaps = np.subtract(results[name], results["n-gram"])
            mean, margin = gaps.mean(), _T_95 * gaps.std(ddof=1) / len(gaps) ** 0.5
            print_row(name, f"{mean:+.3f}", f"± {margin:.3f}", "yes" if abs(mean) > margin else "no")
    print(f"\n{(time.perf_counter() - started) / 60:.1f} minutes")


if __name__ == "__main__":
    main()
