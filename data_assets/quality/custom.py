"""The user's own checks: which asset each belongs to."""

import re

from data_assets.config.project import Config
from data_assets.config.quality import CustomCheck
from data_assets.config.section import suggest
from data_assets.errors import UserError
from data_assets.quality.check import Check
from data_assets.store.snapshots import kind_of
from data_assets.store.view_names import VIEW_KINDS

# Each kind of asset whose views a check on it may read beside its own. Every kind comes after those.
_UPSTREAM = {
    "chunks": set(),
    "selection": {"chunks"},
    "shards": {"chunks", "selection"},
    "structure": {"chunks", "selection", "shards"},
    "byte_shards": {"chunks", "selection"},
    "entropies": {"chunks", "selection", "byte_shards"},
    "patches": {"chunks", "selection", "byte_shards", "entropies"},
}
_TEXT_OR_COMMENT = re.compile(r"'[^']*'|--[^\n]*|/\*.*?\*/", re.DOTALL)
_TABLE = re.compile(r'(?:\bfrom\s|\bjoin\s|,)\s*"?(\w+)', re.IGNORECASE)


def custom_checks(config: Config, asset: str) -> list[Check]:
    return [
        Check(
            name,
            custom.description,
            custom.sql.strip().rstrip(";").replace("$", "$$"),
            "partition",
            custom.blocking,
            custom.max_rate,
            blames_data=True,
        )
        for name, custom in config.checks.custom.items()
        if _asset_of(config, name, custom) in (asset, kind_of(asset))
    ]


def _assets(config: Config) -> list[str]:
    """The assets and kinds that this project has, of those that have views."""
    named = [f"shards/{name}" for name in config.tokenizers]
    named += [f"structure/{name}" for name, tokenizer in config.tokenizers.items() if tokenizer.structure]
    absent = {"shards", "structure"} - set(map(kind_of, named))
    absent |= {"entropies"} if config.patches.mode != "entropy" else set()
    return [kind for kind in _UPSTREAM if kind not in absent] + named


def _asset_of(config: Config, name: str, custom: CustomCheck) -> str:
    """Refuses a check that could never fail, because it would see no rows or would not run at all."""
    tables = _TABLE.findall(_TEXT_OR_COMMENT.sub(" ", custom.sql))
    kinds = {VIEW_KINDS[view] for view in map(str.lower, tables) if view in VIEW_KINDS}
    known, where = _assets(config), f"checks.custom.{name}"
    if not kinds and not custom.asset:
        raise UserError(f"{where} reads none of the views, which are {', '.join(VIEW_KINDS)}")
    asset = custom.asset or max(kinds, key=list(_UPSTREAM).index)
    for needed in [asset, *sorted(kinds)]:
        if needed not in known:
            raise UserError(f"{where}: this project has no asset {needed!r} to check; {suggest(needed, known)}")
    if unseen := sorted(kinds - _UPSTREAM[kind_of(asset)] - {kind_of(asset)}):
        raise UserError(f"{where} runs on {asset}, so it cannot read {unseen[0]}, which {asset} is not made from")
    return asset
