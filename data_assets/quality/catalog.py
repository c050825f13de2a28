"""Which checks each asset has."""

from dataclasses import replace

from data_assets.config.project import Config
from data_assets.config.section import suggest
from data_assets.config.tokenizers import Tokenizer
from data_assets.errors import UserError
from data_assets.quality import suspicions
from data_assets.quality.advice import ADVICE
from data_assets.quality.check import Check
from data_assets.quality.custom import Lineage, custom_checks
from data_assets.quality.integrity import INTEGRITY_CHECKS
from data_assets.store.snapshots import kind_of


def checks_for(config: Config, asset: str, lineage: Lineage) -> list[Check]:
    limits, kind = config.checks, kind_of(asset)
    _require_known_names(config)
    built_in = [*INTEGRITY_CHECKS.get(kind, ()), *_data_checks(config, kind, config.tokenizers.get(_branch(asset)))]
    if not config.selection.chosen() and not any(source.selection for source in config.sources.values()):
        built_in = [check for check in built_in if check.name != "few_dropped"]
    chosen = [
        replace(check, blocking=True) if check.name in limits.block else check
        for check in built_in
        if check.blocking or check.name not in limits.skip
    ]
    custom = custom_checks(config, asset, lineage)
    if taken := {check.name for check in chosen} & {check.name for check in custom}:
        raise UserError(f"checks.custom.{min(taken)}: {asset} has a built-in check of that name")
    return chosen + custom


def _branch(asset: str) -> str:
    return asset.partition("/")[2]


def _data_checks(config: Config, kind: str, tokenizer: Tokenizer | None) -> list[Check]:
    limits = config.checks
    match kind:
        case "chunks":
            rejects = "SELECT source_file, source_row, reason FROM rejects"
            few_rejects = Check(
                "few_rejects",
                "Few rows were refused.",
                rejects,
                tolerance=limits.max_reject_rate,
                per="rows",
                blames_data=True,
            )
            return [few_rejects, *suspicions.chunk_warnings(limits)]
        case "selection":
            return suspicions.selection_warnings(limits)
        case "shards" if tokenizer:
            return suspicions.shard_warnings(limits, tokenizer)
        case "structure":
            return suspicions.structure_warnings()
        case "patcher":
            return suspicions.patcher_warnings()
        case "patches":
            return suspicions.patch_warnings(limits)
    return []


def _require_known_names(config: Config) -> None:
    if not (named := [*config.checks.block, *config.checks.skip]):
        return
    with_all_warnings = Tokenizer.model_validate({"pretrained": "any", "max_length": 1})
    kinds = [*INTEGRITY_CHECKS, "patcher"]
    checks = [check for kind in kinds for check in _data_checks(config, kind, with_all_warnings)]
    known = [check.name for check in checks if not check.blocking]
    blocking = {check.name for listed in [checks, *INTEGRITY_CHECKS.values()] for check in listed} - set(known)
    for name in named:
        if name in blocking:
            problem = f"checks: {name} always blocks, and `block` and `skip` are for warnings."
            raise UserError(f"{problem} {ADVICE.get(name, '')}".strip())
        if name not in known:
            raise UserError(f"checks: there is no warning {name!r}; {suggest(name, known)}")
