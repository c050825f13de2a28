"""Checks for data that may be right, but seldom is. They warn, at the thresholds of the config's `checks` section."""

from functools import partial

from data_assets.config.quality import Checks
from data_assets.config.tokenizers import Tokenizer
from data_assets.quality.check import HELD_OUT, Check, Gauge

# A pretrained tokenizer has no fitting sample to compare a partition with. This many bytes a token stand in.
_USUAL_COMPRESSION = 3.0

_BYTES_PER_TOKEN = (
    "SELECT id, round(bytes / length, 2) AS bytes_per_token FROM kept JOIN shard_stats USING (id) "
    "WHERE bytes > 0 AND bytes < $low * length"
)

_warning = partial(Check, blocking=False, blames_data=True)


def _rate(count: str, per: str, limit: float) -> Gauge:
    return Gauge(count, per, f"{{value:.2%}} of {per} are {count}; the limit is {{high:.2%}}", high=limit)


def chunk_warnings(limits: Checks) -> list[Check]:
    least = 1 - limits.max_size_drift
    reading = "its text is {value:.3g} times that of the version before; {low:.2f} to {high:.2f} is expected"
    return [
        _warning(
            "steady_size",
            "The partition has not suddenly grown or shrunk since its last version.",
            "SELECT source_file, count(*) || ' documents' AS documents, sum(bytes) || ' bytes' AS size "
            "FROM documents GROUP BY source_file",
            "counts",
            gauge=Gauge("bytes", "earlier_bytes", reading, least, 1 / least if least else None, historic=True),
        )
    ]


def selection_warnings(limits: Checks) -> list[Check]:
    return [
        _warning(
            "has_training_text",
            "The train split is not empty.",
            "SELECT split, count(*) || ' documents' AS documents FROM kept GROUP BY split",
            "counts",
            gauge=Gauge("documents:train", None, "{value:,.0f} documents are in the train split", low=1),
        ),
        _warning(
            "few_dropped",
            "The selection keeps a good share of the documents.",
            "SELECT id, reason FROM dropped",
            "counts",
            gauge=_rate("dropped", "all documents", limits.max_drop_rate),
        ),
        _warning(
            "few_empty",
            "Few documents are empty or blank.",
            "SELECT id FROM kept WHERE flaw = 'blank'",
            "partition",
            tolerance=limits.max_empty_rate,
        ),
        _warning(
            "few_garbled",
            "Few documents look binary, or decoded with the wrong encoding.",
            "SELECT id, flaw FROM kept WHERE flaw IN ('binary', 'mis-decoded')",
            "partition",
            tolerance=limits.max_garbled_rate,
        ),
        _warning(
            "few_duplicates",
            "Few documents are exact copies of another.",
            "SELECT id, original FROM kept JOIN (SELECT text_hash, min(id) AS original FROM kept WHERE bytes > 0 "
            "GROUP BY text_hash HAVING count(*) > 1) USING (text_hash) WHERE id <> original",
            "partition",
            tolerance=limits.max_duplicate_rate,
        ),
        _warning(
            "no_leakage",
            "No held-out document has an exact copy in the train split.",
            "SELECT held.id, held.split, train.id AS in_train FROM kept held JOIN "
            "(SELECT text_hash, min(id) AS id FROM kept WHERE split = 'train' GROUP BY text_hash) train "
            "USING (text_hash) WHERE held.split <> 'train' AND held.bytes > 0",
            "partition",
            tolerance=limits.max_leak_rate,
            per=HELD_OUT,
        ),
    ]


def shard_warnings(limits: Checks, tokenizer: Tokenizer) -> list[Check]:
    reading = "{value:.2f} bytes a token; at least {low:.2f} are expected"
    least, against = limits.min_relative_compression, None if tokenizer.pretrained else "bytes_per_token"
    checks = [
        _warning(
            "round_trip",
            "In a sample of each shard, decoding the ids gives the text back.",
            "SELECT id FROM token_samples WHERE text IS DISTINCT FROM decoded",
            blocking=not tokenizer.pretrained,  # A trained one is lossless unless something is wrong.
            blames_data=bool(tokenizer.pretrained),
        ),
        _warning(
            "compresses_well",
            "The tokenizer does not compress this partition far worse than other text.",
            _BYTES_PER_TOKEN,
            "counts",
            gauge=Gauge("bytes", "tokens", reading, least * (1 if against else _USUAL_COMPRESSION), against=against),
        ),
    ]
    unknown = _warning(
        "few_unknown_tokens",
        "Few tokens are the tokenizer's unknown token.",
        "SELECT id FROM shards WHERE list_contains(input_ids, $unk_id)",
        "counts",
        gauge=_rate("unknown", "tokens", limits.max_unknown_rate),
    )
    truncated = _warning(
        "few_truncated",
        "Few documents were cut at max_length.",
        f"SELECT id FROM shard_stats WHERE length >= {tokenizer.max_length}",
        "counts",
        gauge=_rate("truncated", "documents", limits.max_truncation_rate),
    )
    return checks + [unknown] * bool(tokenizer.pretrained) + [truncated] * bool(tokenizer.max_length)


def structure_warnings() -> list[Check]:
    return [
        _warning(
            "all_parsed",
            "No document was too large or too broken to be given syntax labels.",
            "SELECT id FROM structure WHERE len(ast_types) > 2 AND list_max(ast_types) = 0",
            "counts",
            gauge=Gauge("unparsed", None, "{value:,.0f} documents have no labels", high=0),
        )
    ]


def patcher_warnings() -> list[Check]:
    return [
        _warning(
            "target_reachable",
            "A threshold gives patches of target_size on the calibration sample.",
            "SELECT $missed AS thresholds_off_target WHERE thresholds_off_target > 0",
            "counts",
            gauge=Gauge("missed", None, "{value:.0f} thresholds miss the target", high=0),
        )
    ]


def patch_warnings(limits: Checks) -> list[Check]:
    ratio, reading = limits.max_patch_size_ratio, "{value:.2f} bytes a patch; {low:.2f} to {high:.2f} is expected"
    return [
        _warning(
            "patch_size_on_target",
            "The partition's mean patch size is near target_size.",
            "SELECT id, round(tokens / patches, 2) AS patch_size FROM patch_stats "
            "WHERE tokens / patches NOT BETWEEN $low AND $high",
            "counts",
            gauge=Gauge("tokens", "patches", reading, 1 / ratio, ratio, against="target_size"),
        )
    ]
