"""datatrove's MinHash stages, for `benchmarks.curation_dedup`.

    python minhash.py SOURCE OUT CORES

It prints the seconds for signatures, buckets and clusters, at our settings. The stage that rewrites data is left out.
"""

import sys
import time

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.utils.word_tokenizers import WordTokenizer
from xxhash import xxh64_intdigest


class SplitAtSpaces(WordTokenizer):
    """Far quicker than spaCy, datatrove's default, so it flatters datatrove."""

    def word_tokenize(self, text: str) -> list[str]:
        return text.split()

    sent_tokenize = span_tokenize = None


def main(source: str, out: str, cores: int) -> None:
    config = minhash.MinhashConfig(n_grams=5, num_buckets=16, hashes_per_bucket=8)
    signing = minhash.MinhashDedupSignature(f"{out}/signatures", config, SplitAtSpaces())
    signing._hash_func = lambda shingle: xxh64_intdigest(shingle.encode())  # Its own fails with xxhash 4.
    stages = [
        ([JsonlReader(source), signing], cores),
        ([minhash.MinhashDedupBuckets(f"{out}/signatures", f"{out}/buckets", config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster(f"{out}/buckets", f"{out}/clusters", config)], 1),
    ]
    started = time.perf_counter()
    for number, (steps, tasks) in enumerate(stages):
        LocalPipelineExecutor(steps, tasks, min(tasks, cores), f"{out}/logs/{number}", start_method="fork").run()
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
