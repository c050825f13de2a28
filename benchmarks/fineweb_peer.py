"""FineWeb's recipe in datatrove, from WARC files to the final text, for comparison.

    PEER_PYTHON benchmarks/fineweb_peer.py CRAWL_DIR OUT_DIR --language-model lid.176.ftz --domains FILE [--minhash]

It needs an environment of its own, with `datatrove[io,processing]`, `spacy` and Debian's `libmagic1`, and does not
import this package. It contacts no server. It prints JSON, with the seconds and the documents kept.
"""

import argparse
import gzip
import json
import resource
import time
from pathlib import Path
from typing import Any


def lines(path: Path | None) -> list[str]:
    return list(filter(None, path.read_text().splitlines())) if path else []


def cleaning(options: argparse.Namespace) -> list[Any]:
    from datatrove.pipeline import filters
    from datatrove.pipeline.extractors import Trafilatura
    from datatrove.pipeline.readers import WarcReader

    lists = options.domains, options.urls, options.words
    model = str(options.language_model.resolve())

    class LocalUrlFilter(filters.URLFilter):
        def run(self, *arguments: Any, **keys: Any) -> Any:
            """Each task reads the lists, as it would datatrove's own."""
            from tldextract import TLDExtract

            self.tldextractor = TLDExtract(suffix_list_urls=(), cache_dir=None)  # The suffixes that it ships with.
            self.block_listed_domains, self.block_listed_url, self.banned_words = (set(lines(path)) for path in lists)
            return super().run(*arguments, **keys)

    class LocalLanguageFilter(filters.LanguageFilter):
        def run(self, *arguments: Any, **keys: Any) -> Any:
            import fasttext

            self.model._model = fasttext.load_model(model)  # It has no setting for a file.
            return super().run(*arguments, **keys)

    return [
        WarcReader(str(options.crawl), glob_pattern="*.warc.gz"),
        LocalUrlFilter(use_integrated_lists=False),
        Trafilatura(favour_precision=True, timeout=options.timeout, deduplicate=False),
        LocalLanguageFilter(languages=["en"], language_threshold=0.65),
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
    ]


def stages(options: argparse.Namespace) -> list[tuple[list[Any], int]]:
    """Each pipeline, with its number of tasks."""
    from datatrove.pipeline import dedup
    from datatrove.pipeline.formatters import PIIFormatter
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.hashing import HashConfig

    names = "cleaned", "signatures", "buckets", "removed", "final"
    cleaned, signatures, buckets, removed, final = (str(options.out / name) for name in names)
    last, tasks = [PIIFormatter(), JsonlWriter(final)], options.tasks
    if not options.minhash:
        return [([*cleaning(options), *last], tasks)]
    config = dedup.MinhashConfig(
        n_grams=5, num_buckets=14, hashes_per_bucket=8, hash_config=HashConfig(precision=64, hash_fc="sha1")
    )
    return [
        ([*cleaning(options), JsonlWriter(cleaned)], tasks),
        ([JsonlReader(cleaned), dedup.MinhashDedupSignature(signatures, config=config)], tasks),
        ([dedup.MinhashDedupBuckets(signatures, buckets, config=config)], config.num_buckets),
        ([dedup.MinhashDedupCluster(buckets, removed, config=config)], 1),
        ([JsonlReader(cleaned), dedup.MinhashDedupFilter(removed), *last], tasks),
    ]


def main() -> None:
    from datatrove.executor import LocalPipelineExecutor

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("crawl", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--language-model", type=Path, required=True)
    for name in ("domains", "urls", "words"):
        parser.add_argument(f"--{name}", type=Path, help="a block list")
    parser.add_argument("--minhash", action="store_true")
    parser.add_argument("--tasks", type=int, default=2)
    parser.add_argument("--timeout", type=float, default=10, help="the seconds after which a page is given up")
    options = parser.parse_args()
    options.out.mkdir(parents=True)  # datatrove would pass over the tasks of an earlier run.
    start = time.perf_counter()
    for number, (pipeline, tasks) in enumerate(stages(options)):
        logs, workers = str(options.out / "logs" / str(number)), min(tasks, options.tasks)
        LocalPipelineExecutor(pipeline, tasks=tasks, workers=workers, logging_dir=logs, start_method="fork").run()
    seconds = time.perf_counter() - start
    usage = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    cpu_seconds = sum(each.ru_utime + each.ru_stime for each in usage)
    kept = 0
    for path in (options.out / "final").glob("*.jsonl.gz"):
        with gzip.open(path) as rows:
            kept += sum(1 for _ in rows)
    print(json.dumps({"seconds": round(seconds, 1), "cpu_seconds": round(cpu_seconds, 1), "kept": kept}))


if __name__ == "__main__":
    main()
