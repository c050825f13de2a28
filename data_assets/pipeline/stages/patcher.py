"""`patcher`: the patching rule, with its threshold calibrated once on documents that the model was not fitted on."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_assets.config import entropy as settings
from data_assets.config.project import Config
from data_assets.config.section import suggest
from data_assets.errors import UserError
from data_assets.pipeline.context import Context
from data_assets.pipeline.sampling import Draw, plan_sample, read_columns
from data_assets.pipeline.stage import FittedStage, Output
from data_assets.pipeline.stages.entropies import scoring_needs, scoring_settings
from data_assets.pipeline.work import Task
from data_assets.store.layout import Store
from data_assets.store.manifests import Part

if TYPE_CHECKING:
    from data_assets.entropy.rules import PatchRule

_RULE_KEYS = {"mode", "threshold", "monotonicity", "threshold_add", "max_patch_length", "include_next_token", "size"}
_SAMPLE_BYTES = 16_000_000
# A transformer is slow, so its sample is a small share of what it is about to score, within these bounds.
_TRANSFORMER_SHARE, _LEAST_TRANSFORMER_BYTES = 0.05, 1_000_000
_LEAST_RESERVED = 0.02
_TOLERANCE = 0.03


class Patcher(FittedStage):
    asset = "patcher"
    description = "The rule that cuts bytes into patches. Its threshold is calibrated once for each entropy model."

    def __init__(self, config: Config, store: Store) -> None:
        super().__init__(config, store)
        self._settings = config.patches
        self.upstream = {"entropy": ["entropy_model"], "bpe": tokenizer_assets(config)}.get(self._settings.mode, [])
        if self._settings.calibrated:
            self.upstream, self.train_on = ("byte_shards", "entropy_model"), self._settings.train_on
            self.uses_gpu = config.entropy.is_transformer

    def settings(self, partition: str | None) -> dict[str, Any]:
        return self._settings.chosen() | (scoring_settings(self.config) if self._settings.mode == "entropy" else {})

    def build(self, context: Context) -> Output:
        chosen, scoring = self._settings, scoring_settings(self.config)
        if not chosen.calibrated:
            part = context.fit(partial(_keep_rule, chosen, scoring), needs="core")
            return Output([part], part.report)
        sizes = {str(manifest.partition): manifest.counts.get("bytes:train", 0) for manifest in context.training}
        budget = int(chosen.sample_mb * 1e6) if chosen.sample_mb else self._default_budget(sum(sizes.values()))
        draws = plan_sample(context.training, budget, chosen.seed, budget // 4 if chosen.per_partition else 0)
        reserved_from = context.inputs["entropy_model"].report["reserved_from"]
        work = partial(_calibrate, chosen, scoring, draws, sizes, reserved_from)
        part = context.fit(work, sum(draw.size for draw in draws), scoring_needs(self.config))
        return Output([part], part.report)

    def _default_budget(self, total: int) -> int:
        if self.config.entropy.is_transformer:
            return min(max(int(_TRANSFORMER_SHARE * total), _LEAST_TRANSFORMER_BYTES), _SAMPLE_BYTES)
        return _SAMPLE_BYTES


def tokenizer_assets(config: Config) -> list[str]:
    """The tokenizer that patches follow, if their mode has one."""
    if config.patches.mode != "bpe":
        return []
    names, named = list(config.tokenizers), config.patches.tokenizer
    if not named and len(names) != 1:
        raise UserError(f"patches: mode bpe needs `tokenizer`; {suggest('', names)}")
    if named and named not in names:
        raise UserError(f"patches: there is no tokenizer {named!r}; {suggest(named, names)}")
    return [f"tokenizer/{named or names[0]}"]


def read_patcher(path: Path, partition: str | None) -> tuple["PatchRule", dict[str, Any]]:
    """The rule for a partition, and `load_scorer`'s settings. One with no threshold of its own has the common one."""
    from data_assets.entropy.rules import PatchRule

    stored = json.loads(path.read_bytes())
    threshold = stored["thresholds"].get(partition, stored["rule"]["threshold"])
    return PatchRule(**stored["rule"] | {"threshold": threshold}), stored["scoring"]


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
    import numpy as np

    from data_assets.entropy.calibration import Scored, calibrate
    from data_assets.entropy.rules import PatchRule
    from data_assets.entropy.scorers import load_scorer, watched_pieces

    columns = read_columns(task.store, draws, chosen.seed, (reserved_from, 1), pieces=True)
    # A partition of a few documents may have next to nothing reserved. All of it then says more than that would.
    wanted: Counter[str] = Counter()
    for draw in draws:
        wanted[draw.partition] += draw.size
    enough = {key for key, (text, _) in columns.items() if len(text) >= _LEAST_RESERVED * wanted[key]}
    columns |= read_columns(task.store, [d for d in draws if d.partition not in enough], chosen.seed, pieces=True)
    scorer = load_scorer(task.path("entropy_model"), **scoring)
    samples, total, done = {}, sum(len(text) for text, _ in columns.values()), 0
    for partition, (text, offsets) in sorted(columns.items()):
        progress = partial(_report, task, done / total, len(text) / total)
        entropies = np.concatenate([np.empty(0, np.float16), *watched_pieces(scorer, text, offsets, progress)])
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
    file = task.store.objects.write(".json", lambda path: path.write_text(text))
    report = report | {"extra_tokens": int(chosen.include_next_token)}
    return Part({"patcher": file}, {"missed": 0} | counts, report)
