"""A project with a team's own asset on each side. In this folder: `dagster dev -f definitions.py`."""

import json
import pydoc_data.topics
from pathlib import Path

import dagster as dg

from data_assets.orchestration import StoreResource, build_definitions

CONFIG = Path(__file__).with_name("data_assets.yaml")


@dg.asset
def exported_notes() -> None:
    """Stands for an export from the team's own systems: here, Python's help topics."""
    rows = (json.dumps({"title": title, "text": text}) + "\n" for title, text in pydoc_data.topics.topics.items())
    CONFIG.with_name("notes.jsonl").write_text("".join(rows), "utf-8")


@dg.asset(deps=[dg.AssetKey(["corpus", "shards_bpe"])])
def token_count(corpus: StoreResource) -> dg.MaterializeResult[None]:
    """Stands for a training run, which would call `corpus.open().token_batches()`."""
    (row,) = corpus.open().sql("SELECT sum(length)::BIGINT AS tokens FROM shards").to_pylist()
    return dg.MaterializeResult(metadata=row)


defs = dg.Definitions.merge(
    build_definitions(CONFIG, key_prefix="corpus"),
    dg.Definitions(assets=[exported_notes, token_count], resources={"corpus": StoreResource(config=str(CONFIG))}),
)
