"""Checks that prove a stage's output is what its input calls for. All of them block."""

from data_assets.quality.check import Check


def _one_row_each(view: str, source: str) -> Check:
    return Check(
        "rows_add_up",
        "Each document that was kept has exactly one row, and no other has any.",
        f"SELECT id FROM (SELECT id, 1 AS side FROM {source} UNION ALL SELECT id, 2 FROM {view}) "
        "GROUP BY id HAVING count(*) <> 2 OR sum(side) <> 3",
    )


INTEGRITY_CHECKS = {
    "chunks": [
        Check(
            "rows_add_up",
            "Every row that was read is a document or a reject.",
            "SELECT (SELECT count(*) FROM documents) + (SELECT count(*) FROM rejects) AS stored, $rows AS read "
            "WHERE stored <> read",
            scope="partition",
            per="rows",
        )
    ],
    "selection": [
        Check(
            "rows_add_up",
            "Every document is kept, or dropped with a reason.",
            "SELECT (SELECT count(*) FROM documents) - (SELECT count(*) FROM dropped) AS remaining, "
            "(SELECT count(*) FROM kept) AS served, $documents AS counted "
            "WHERE remaining <> counted OR served <> counted",
            scope="partition",
        )
    ],
    "shards": [
        _one_row_each("shard_stats", "kept"),
        Check(
            "ids_in_vocabulary",
            "Every token id is below the size of the vocabulary.",
            "SELECT id, max_id FROM shard_stats WHERE max_id >= $vocab_size",
        ),
        Check(
            "sorted_by_length",
            "No document is shorter than the one before it in its shard.",
            "SELECT id FROM shard_stats WHERE length < previous_length",
        ),
        Check(
            "matches_reference",
            "A sample of each shard holds the ids that the `tokenizers` library gives.",
            "SELECT id FROM token_samples WHERE stored_ids <> reference_ids",
        ),
    ],
    "structure": [
        Check(
            "one_label_per_token",
            "Each document has a label and a depth for each of its tokens.",
            "SELECT id FROM shard_stats FULL JOIN structure USING (tokenizer, id) "
            "WHERE len(ast_types) IS DISTINCT FROM length OR len(ast_depths) IS DISTINCT FROM length",
        )
    ],
    "byte_shards": [
        Check(
            "rows_add_up",
            "Each document that was kept is there at its full size, and no other is.",
            "SELECT id FROM kept FULL JOIN byte_stats USING (id) WHERE kept.bytes IS DISTINCT FROM byte_stats.bytes",
        )
    ],
    "entropies": [
        Check(
            "one_finite_entropy_per_token",
            "Each document has a finite entropy for each byte, and for its start and end.",
            "SELECT id FROM byte_stats FULL JOIN entropy_stats USING (id) "
            "WHERE tokens IS DISTINCT FROM bytes + 2 OR NOT finite",
        )
    ],
    "patches": [
        Check(
            "lengths_sum_to_tokens",
            "Each document's patch lengths are positive and cover its tokens exactly.",
            "SELECT id FROM byte_stats FULL JOIN patch_stats USING (id) "
            "WHERE tokens IS DISTINCT FROM bytes + 2 + $extra_tokens OR shortest < 1",
        )
    ],
}
