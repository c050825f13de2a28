"""A mixture's phases and the shards that they read, and carrying a state over to a mixture that has been edited.

A state lists its phases, each with the manifest that resolved its weights. A phase whose weights are unedited keeps
that manifest, and a partition is read as the first phase that names it has it. So neither new data nor an edit further
on moves a row that has been consumed.
"""

from collections import Counter
from collections.abc import Sequence
from math import fsum

import msgspec
from msgspec.structs import replace

from data_assets.errors import UserError, suggest
from data_assets.loading.snapshot import Snapshot
from data_assets.mixtures.report import MixtureReport
from data_assets.mixtures.schedule import Schedule
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import LostManifestError, Manifest
from data_assets.store.refs import Node
from data_assets.store.snapshots import Lease, MixedFitsError, is_retired, require_one_fit


class Phase(msgspec.Struct, frozen=True):
    """As a state has it."""

    tokens: int
    seq_len: int
    weights: str  # A digest of them as they were written,
    data: str  # and one of the shares and shards that they stood for,
    manifest: str  # in this version of the mixture.

    @property
    def rows(self) -> int:
        return -(-self.tokens // self.seq_len)


class MixtureSnapshot(Snapshot):
    """The shards that the phases read."""

    def __init__(self, store: Store, phases: Sequence[Phase]) -> None:
        mixtures = {phase.manifest: store.manifests.read(phase.manifest) for phase in phases}
        self._mixture_lease = Lease(map(store.manifests.path, mixtures))
        reports = {manifest_id: each.typed_report(MixtureReport) for manifest_id, each in mixtures.items()}
        self.phases, self.mixture = list(phases), mixtures[phases[-1].manifest]
        self.shares = [reports[phase.manifest].phases[index].shares for index, phase in enumerate(phases)]
        self.available: dict[str, int] = {}  # In the order of first use, which later edits do not change.
        shards: dict[str, Manifest] = {}
        for phase, shares in zip(phases, self.shares, strict=True):
            report = reports[phase.manifest]
            for name in sorted(shares.keys() - shards.keys()):
                shards[name] = store.manifests.read(_shards_id(mixtures[phase.manifest], report, name))
                self.available[name] = report.available[name]
        super().__init__(store, [shards[name] for name in sorted(shards)])
        require_one_fit(store, self.manifests)
        self.name = digest([replace(phase, manifest="") for phase in phases])

    def taken(self) -> Counter[str]:
        """The tokens that all phases take of each partition."""
        pairs = zip(self.phases, self.shares, strict=True)
        return sum((Counter(Schedule(shares).taken(phase.tokens)) for phase, shares in pairs), Counter())


def _shards_id(mixture: Manifest, report: MixtureReport, partition: str) -> str:
    return mixture.recipe.inputs[str(Node(f"shards/{report.tokenizer}", partition))]


def open_mixture(store: Store, name: str, seq_len: int) -> MixtureSnapshot:
    """The last version that passed. `seq_len` is for the phases that have none of their own."""
    store.require_pushed(f"mixture/{name}")
    refs = {
        node.key.name: ref
        for node, ref in store.refs.all("mixture").items()
        if ref.current or ref.latest or ref.failure
    }
    if name not in refs:
        raise UserError(f"no mixture {name!r} is built; {suggest(str(name), list(refs))}")
    if not (current := refs[name].current):
        raise UserError(f"mixture/{name} has failed. `data-assets build --select mixture/{name}` says why.")
    mixture = store.manifests.read(current)
    report, phases = mixture.typed_report(MixtureReport), []
    for phase in report.phases:
        total = fsum(phase.weights.values())
        weights = digest([(key, f"{weight / total:.12g}") for key, weight in sorted(phase.weights.items())])
        data = digest([(key, share, _shards_id(mixture, report, key)) for key, share in sorted(phase.shares.items())])
        phases.append(Phase(phase.tokens, phase.seq_len or seq_len, weights[:12], data[:16], current))
    snapshot = MixtureSnapshot(store, phases)
    for shards in snapshot.manifests:
        if is_retired(store, shards):
            raise UserError(
                f"mixture/{name} was built with partition {shards.partition!r}, which has since been removed from the "
                f"config or withdrawn for a leak. Run `data-assets build --select mixture/{name}`."
            )
    return snapshot


def resume_mixture(wanted: MixtureSnapshot, saved: Sequence[Phase], rows: int) -> MixtureSnapshot:
    """The mixture that is wanted now, for a run that has consumed `rows` of the `saved` one."""
    asset, store = wanted.mixture.asset, wanted.store
    if problem := _edit_to_consumed(saved, wanted.phases, rows):
        raise UserError(f"{asset} has been edited in a part that this state has consumed: {problem}")
    phases = list(wanted.phases)
    for index, (old, new) in enumerate(zip(saved, wanted.phases, strict=False)):
        if old.weights == new.weights and old.data != new.data:
            phases[index] = replace(new, data=old.data, manifest=old.manifest)
    if phases == wanted.phases:
        return wanted
    try:
        snapshot = MixtureSnapshot(store, phases)
    except (LostManifestError, FileNotFoundError) as error:
        raise UserError(
            f"the data that this state was taken on ({asset}) is not in {store.location}: {error}. "
            "It is from another store, or `gc` has deleted it."
        ) from None
    except MixedFitsError:
        raise UserError(
            f"the tokenizer of {asset} has changed since this state was taken, so the edit cannot add a partition."
        ) from None
    limit = wanted.mixture.typed_report(MixtureReport).max_epochs
    for name, taken in snapshot.taken().items():
        if (epochs := taken / snapshot.available[name]) > limit:
            raise UserError(
                f"this state goes on with {name!r} as it was then, and {asset} would read that {epochs:.3f} times. "
                f"Lower its weight or the phases' tokens, or raise max_epochs from {limit:g}."
            )
    return snapshot


def _edit_to_consumed(saved: Sequence[Phase], wanted: Sequence[Phase], rows: int) -> str | None:
    for number, old in enumerate(saved, 1):
        if rows <= 0:
            break
        if number > len(wanted):
            return f"phase {number} is gone. Put it back."
        new, consumed = wanted[number - 1], min(rows * old.seq_len, old.tokens)
        advice = f"Put that back. To change what follows, give the phase `tokens: {consumed}` and add one after it."
        if new.weights != old.weights:
            return f"phase {number} had other weights. {advice}"
        if new.seq_len != old.seq_len:
            return f"phase {number} had seq_len={old.seq_len}, not {new.seq_len}. {advice}"
        # A phase cannot grow once its last row has been cut short, or the next has begun.
        is_closed = rows > old.rows or consumed % old.seq_len
        if new.tokens < consumed or (is_closed and new.tokens != consumed):
            return f"phase {number} has given {consumed} tokens, and now has {new.tokens}. {advice}"
        rows -= old.rows
    return None
