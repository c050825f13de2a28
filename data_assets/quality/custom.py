"""The user's own checks: which asset each belongs to."""

import re
from collections.abc import Collection, Mapping

from data_assets.config.project import Config
from data_assets.config.quality import CustomCheck
from data_assets.config.section import suggest
from data_assets.errors import UserError
from data_assets.quality.check import Check
from data_assets.store.snapshots import kind_of
from data_assets.store.view_names import VIEW_KINDS

Lineage = Mapping[str, Collection[str]]  # Each asset, in the order of building, and all that it is made from.

_TEXT_OR_COMMENT = re.compile(r"'[^']*'|--[^\n]*|/\*.*?\*/", re.DOTALL)
_TABLE = re.compile(r'(?:\bfrom\s|\bjoin\s|,)\s*"?(\w+)', re.IGNORECASE)


def custom_checks(config: Config, asset: str, lineage: Lineage) -> list[Check]:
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
        if _asset_of(lineage, name, custom) in (asset, kind_of(asset))
    ]


def _asset_of(lineage: Lineage, name: str, custom: CustomCheck) -> str:
    """Refuses a check that could never fail, because it would see no rows or would not run at all."""
    tables = _TABLE.findall(_TEXT_OR_COMMENT.sub(" ", custom.sql))
    kinds = {VIEW_KINDS[view] for view in map(str.lower, tables) if view in VIEW_KINDS}
    where = f"checks.custom.{name}"
    if not kinds and not custom.asset:
        raise UserError(f"{where} reads none of the views, which are {', '.join(VIEW_KINDS)}")
    readable = {  # By asset and by kind, for those that have views.
        word: {kind_of(each) for each in [asset, *upstream]}
        for asset, upstream in lineage.items()
        for word in (kind_of(asset), asset)
        if kind_of(asset) in VIEW_KINDS.values()
    }
    for needed in filter(None, [custom.asset, *sorted(kinds)]):
        if needed not in readable:
            raise UserError(
                f"{where}: this project has no asset {needed!r} to check; {suggest(needed, list(readable))}"
            )
    asset = custom.asset or max(kinds, key=list(readable).index)
    if unseen := sorted(kinds - readable[asset]):
        raise UserError(f"{where} runs on {asset}, so it cannot read {unseen[0]}, which {asset} is not made from")
    return asset
