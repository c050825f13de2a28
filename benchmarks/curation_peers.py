"""What the curation benchmark compares with: datatrove, and Jaccard similarity by brute force."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.filters import GopherQualityFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.utils.word_tokenizers import WordTokenizer
from xxhash import xxh64_intdigest

from data_assets.machine import usable_cores
from tests.curation.oracles import runs

HAS_SPACY = bool(find_spec("spacy"))


class SplitAtSpaces(WordTokenizer):
    """Far quicker than spaCy, datatrove's default, so it flatters datatrove."""

    def word_tokenize(self, text: str) -> list[str]:
        return text.split()

    sent_tokenize = span_tokenize = None


def datatrove_minhash(source: Path, out: Path) -> None:
    """Its stages for signatures, buckets and clusters, at our settings. The one that rewrites data is left out."""
    config, cores = minhash.MinhashConfig(n_grams=5, num_buckets=16, hashes_per_bucket=8), usable_cores()
    signing = minhash.MinhashDedupSignature(f"{out}/signatures", config, SplitAtSpaces())
    signing._hash_func = lambda shingle: xxh64_intdigest(shingle.encode())  # Its own fails with xxhash 4.
    stages = [
        ([JsonlReader(str(source)), signing], cores),
        ([minhash.MinhashDedupBuckets(f"{out}/signatures", f"{out}/buckets", config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster(f"{out}/buckets", f"{out}/clusters", config)], 1),
    ]
    for number, (steps, tasks) in enumerate(stages):
        LocalPipelineExecutor(steps, tasks, min(tasks, cores), f"{out}/logs/{number}", start_method="fork").run()


def datatrove_gopher(text: str) -> str | None:
    """Its reason for dropping the text, with its default word tokenizer."""
    verdict = GopherQualityFilter().filter(Document(text, ""))
    return None if verdict is True else verdict[1]


def similar_pairs(texts: Sequence[str], least: float) -> dict[tuple[int, int], float]:
    sets = [np.unique(np.fromiter(map(hash, runs(text, 5)), np.int64)) for text in texts]
    sizes, every = np.array(list(map(len, sets))), np.concatenate(sets)
    order = np.argsort(every)
    shingles, holders, pairs = every[order], np.repeat(np.arange(len(sets)), sizes)[order], {}
    for index, own in enumerate(sets):
        starts, stops = np.searchsorted(shingles, own), np.searchsorted(shingles, own, "right")
        lengths = stops - starts
        places = np.repeat(stops - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
        shared = np.bincount(holders[places], minlength=len(sets))
        jaccard = shared / np.maximum(sizes + len(own) - shared, 1)
        pairs |= {(int(other), index): jaccard[other] for other in np.flatnonzero(jaccard[:index] > least)}
    return pairs
