"""`patcher`: the patching rule, with its threshold calibrated once on documents that the model was not fitted on."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from data_assets.config import entropy as settings
from data_assets.config.project import Config
from data_assets.engine.asset import FittedAsset
from data_assets.engine.checks import Bounds, Check, bounded
from data_assets.engine.context import Context, Output
from data_assets.engine.fitting import Draw, files_of, plan_sample
from data_assets.engine.work import Task
from data_assets.entropy.entropies import scoring_needs, scoring_settings
from data_assets.entropy.fitting import ModelReport, read_columns
from data_assets.errors import UserError, suggest
from data_assets.store.layout import Store
from data_assets.store.manifests import Part
from data_assets.store.schema import Column, Table

_RULE_KEYS = {"mode", "threshold", "monotonicity", "threshold_add", "max_patch_length", "include_next_token", "size"}
_SAMPLE_BYTES = 16_000_000
# A transformer is slow, so its sample is a small share of what it is about to score, within these bounds.
_TRANSFORMER_SHARE, _LEAST_TRANSFORMER_BYTES = 0.05, 1_000_000
_LEAST_RESERVED = 0.02
_TOLERANCE = 0.03


class Patcher(FittedAsset):
    kind = "patcher"
    tables = (
        Table(kind, (Column("rule", "JSON", "The rule and its threshold.", ("text", "weights")),), is_view=False),
    )
    description = "The rule that cuts bytes into patches. Its threshold is calibrated once for each entropy model."

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        assert config.patches
        self._settings = config.patches
        self.upstream = {"entropy": ["entropy_model"], "bpe": tokenizer_assets(config)}.get(self._settings.mode, [])
        if self._settings.calibrated:
            self.upstream, self.train_on = ("byte_shards", "entropy_model"), self._settings.train_on
            self.uses_gpu = config.entropy.is_transformer

    @classmethod
    def names(cls, config: Config) -> list[str]:
        return [""] if config.patches else []

    @classmethod
    def checks(cls, config: Config, name: str) -> list[Check]:
        return [
            bounded(
                "target_reachable",
                "A threshold gives patches of target_size on the calibration sample.",
                "SELECT $missed AS thresholds_off_target WHERE thresholds_off_target > 0",
                Bounds("missed", None, "{value:.0f} thresholds miss the target", high=0),
                advice="The nearest threshold is used. Change patches.target_size, or set patches.threshold.",
            )
        ]

    def settings(self, partition: str | None) -> dict[str, Any]:
        return self._settings.written() | (scoring_settings(self.config) if self._settings.mode == "entropy" else {})

    def build(self, context: Context) -> Output:
        chosen, scoring = self._settings, scoring_settings(self.config)
        if not chosen.calibrated:
            return context.fit(partial(_keep_rule, chosen, scoring), needs="core")
        sizes = {str(manifest.partition): manifest.counts.get("bytes:train", 0) for manifest in context.partitions}
        budget = int(chosen.sample_mb * 1e6) if chosen.sample_mb else self._default_budget(sum(sizes.values()))
        draws = plan_sample(context.partitions, budget, chosen.seed, budget // 4 if chosen.per_partition else 0)
        reserved_from = context.inputs["entropy_model"].typed_report(ModelReport).reserved_from
        work = partial(_calibrate, chosen, scoring, draws, sizes, reserved_from)
        return context.fit(work, files_of(draws), sum(draw.size for draw in draws), scoring_needs(self.config))

    def _default_budget(self, total: int) -> int:
        if self.config.entropy.is_transformer:
            return min(max(int(_TRANSFORMER_SHARE * total), _LEAST_TRANSFORMER_BYTES), _SAMPLE_BYTES)
        return _SAMPLE_BYTES


def tokenizer_assets(config: Config) -> list[str]:
    """The tokenizer that patches follow, if their mode has one."""
    if not config.patches or config.patches.mode != "bpe":
        return []
    names, named = list(config.tokenizers), config.patches.tokenizer
    if not named and len(names) != 1:
        raise UserError(f"patches: mode bpe needs `tokenizer`; {suggest('', names)}")
    if named and named not in names:
        raise UserError(f"patches: there is no tokenizer {named!r}; {suggest(named, names)}")
    return [f"tokenizer/{named or names[0]}"]


def _keep_rule(chosen: settings.Patches, scoring: dict[str, Any], task: Task) -> list[Part]:
    summary = f"{chosen.mode} patches" + ("" if chosen.threshold is None else f", threshold {chosen.threshold:.4g}")
    report = {"threshold": chosen.threshold, "target_size": None, "summary": summary}
    return [_write(task, chosen, scoring, report | {"thresholds": {}}, {})]


def _calibrate(
    chosen: settings.Patches,
    scoring: dict[str, Any],
    draws: Sequence[Draw],
    sizes: Mapping[str, int],
    reserved_from: float,
    task: Task,
) -> list[Part]:

    from data_assets.entropy.rules import PatchRule, Scored, calibrate
    from data_assets.entropy.scorers import load_scorer, score

    columns = read_columns(task, draws, chosen.seed, (reserved_from, 1), pieces=True)
    # A partition of a few documents may have next to nothing reserved. All of it then says more than that would.
    wanted: Counter[str] = Counter()
    for draw in draws:
        wanted[draw.partition] += draw.size
    enough = {key for key, (text, _) in columns.items() if len(text) >= _LEAST_RESERVED * wanted[key]}
    columns |= read_columns(task, [d for d in draws if d.partition not in enough], chosen.seed, pieces=True)
    scorer = load_scorer(task.path("entropy_model"), **scoring)
    samples, total, done = {}, sum(len(text) for text, _ in columns.values()), 0
    for partition, (text, offsets) in sorted(columns.items()):
        progress = partial(_report, task, done / total, len(text) / total)
        entropies = score(scorer, text, offsets, progress)
        samples[partition] = Scored((text, offsets), entropies, sizes[partition] / len(text))
        done += len(text)

    rule, target = PatchRule(**chosen.model_dump(include=_RULE_KEYS)), chosen.target_size
    threshold, size = calibrate(rule, list(samples.values()), target)
    own = {key: calibrate(rule, [sample], target) for key, sample in samples.items() if chosen.per_partition}
    reached = {f" in {key}": size for key, (_, size) in own.items()} or {"": size}
    missed = [f"{size:.2f}{where}" for where, size in reached.items() if abs(size / target - 1) > _TOLERANCE]
    summary = "a threshold for each partition" if own else f"threshold {threshold:.4g}"
    if missed:
        summary += f"; target_size {target:g} cannot be reached on this text: the nearest is {', '.join(missed[:5])}"
    else:
        summary += f", for patches of {target:g} bytes"
    thresholds = {key: value for key, (value, _) in own.items()}
    report = {"threshold": threshold, "thresholds": thresholds, "target_size": target, "summary": summary}
    return [_write(task, chosen, scoring, report | {"mean_size": size}, {"bytes": total, "missed": len(missed)})]


def _report(task: Task, before: float, span: float, share: float) -> None:
    task.progress(before + span * share)


def _write(
    task: Task, chosen: settings.Patches, scoring: dict[str, Any], report: dict[str, Any], counts: dict[str, int]
) -> Part:
    stored = {
        "rule": chosen.model_dump(include=_RULE_KEYS) | {"threshold": report["threshold"]},
        "thresholds": report["thresholds"],
        "scoring": scoring if chosen.mode == "entropy" else {},
        # Equal thresholds for two models are two patchers, whose patches must not be served together.
        "inputs": {role: file.hash for role, file in task.inputs.items()},
    }
    text = json.dumps(stored, indent=2, sort_keys=True)
    file = task.write(".json", lambda path: path.write_text(text))
    report = report | {"extra_tokens": int(chosen.include_next_token)}
    return Part({"patcher": file}, {"missed": 0} | counts, report)
