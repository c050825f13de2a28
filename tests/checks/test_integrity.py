"""Each stage is made to write damaged files, and the check that guards it must block the build."""

import numpy as np
import pyarrow as pa
import pytest

from data_assets.store import tables
from tests.support.text import code


def last_row(column, change):
    def damage(data):
        values = data[column].to_pylist()
        values[-1] = change(values[-1])
        field = data.schema.field(column)
        return data.set_column(data.schema.get_field_index(column), field, pa.array(values, field.type))

    return damage


def lose_row(data):
    return data[1:]


def repeat_row(data):
    return data.take([0, *range(len(data))])


def reverse(data):
    return data.take(np.arange(len(data))[::-1])


# The asset, its check, a column that only the damaged file has, and the damage.
CASES = [
    ("chunks", "rows_add_up", "meta", lose_row),
    ("selection", "rows_add_up", "duplicate_of", repeat_row),
    ("selection", "rows_add_up", "row", lose_row),
    ("shards/bpe", "rows_add_up", "input_ids", lose_row),
    ("shards/bpe", "rows_add_up", "input_ids", repeat_row),
    ("shards/bpe", "ids_in_vocabulary", "input_ids", last_row("input_ids", lambda ids: [*ids[:-1], 500])),
    ("shards/bpe", "sorted_by_length", "input_ids", reverse),
    ("shards/bpe", "matches_reference", "input_ids", last_row("input_ids", lambda ids: ids[::-1])),
    ("shards/bpe", "round_trip", "decoded", last_row("decoded", str.upper)),
    ("structure/bpe", "one_label_per_token", "ast_types", last_row("ast_types", lambda labels: labels[1:])),
    ("structure/bpe", "one_label_per_token", "ast_types", lose_row),
    ("byte_shards", "rows_add_up", "text", last_row("text", lambda text: text[1:])),
    ("entropies", "one_finite_entropy_per_token", "entropies", last_row("entropies", lambda row: row[1:])),
    ("entropies", "one_finite_entropy_per_token", "entropies", last_row("entropies", lambda row: [np.nan, *row[1:]])),
    ("patches", "lengths_sum_to_tokens", "patch_lengths", last_row("patch_lengths", lambda row: row[1:])),
    ("patches", "lengths_sum_to_tokens", "patch_lengths", last_row("patch_lengths", lambda row: [0, *row])),
]


@pytest.mark.parametrize(("asset", "check", "column", "damage"), CASES)
def test_damage_blocks_the_build_until_the_work_is_redone(built, failure, monkeypatch, asset, check, column, damage):
    for name in ("one", "two"):
        built.write(f"{name}/a.jsonl", [*code(12, seed=1), "x", "y"])
    built.configure(selection={"where": "bytes > 1"})

    def damaging(write):
        return lambda data, path: write(damage(data) if column in data.column_names else data, path)

    with monkeypatch.context() as patch:
        for writer in ("write_arrow", "write_parquet"):
            patch.setattr(tables, writer, damaging(getattr(tables, writer)))
        assert failure(asset, check).blocking
    if asset not in ("chunks", "selection"):
        built.build(asset)


def test_every_integrity_check_has_a_case(built):
    covered = {(asset.partition("/")[0], check) for asset, check, *_ in CASES}
    checks = built.project.checks
    assert {(key.kind, check.name) for key in checks for check in checks[key] if check.proves_work_wrong} == covered
