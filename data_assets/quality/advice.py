"""What to do about a built-in check that blames the data. It is added when a failure is shown, and is not stored."""

ADVICE = {
    "few_rejects": "Mend these rows, leave their files out with `exclude`, or raise checks.max_reject_rate.",
    "steady_size": "If the change is intended, nothing needs doing. The limit is checks.max_size_drift.",
    "few_dropped": "`data-assets status` gives the reasons. The limit is checks.max_drop_rate.",
    "few_empty": "`selection: {where: flaw IS NULL}` drops them. The limit is checks.max_empty_rate.",
    "few_garbled": "`selection: {where: flaw IS NULL}` drops them. The limit is checks.max_garbled_rate.",
    "few_duplicates": "`selection: {dedup: exact}` drops them. The limit is checks.max_duplicate_rate.",
    "no_leakage": "`selection: {dedup: exact}` drops the copies in train. The limit is checks.max_leak_rate.",
    "round_trip": "Their ids do not decode to their text. For a tokenizer that is meant to change case or white "
    "space, add round_trip to checks.skip.",
    "compresses_well": "The tokenizer may not suit this text. The limit is checks.min_relative_compression.",
    "few_unknown_tokens": "The tokenizer cannot spell some of this text. The limit is checks.max_unknown_rate.",
    "few_truncated": "Loaders split long documents without max_length. The limit is checks.max_truncation_rate.",
    "patch_size_on_target": "`patches: {per_partition: true}` gives each partition its own threshold. The limit is "
    "checks.max_patch_size_ratio.",
}
