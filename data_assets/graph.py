"""The kinds of asset, each after those that it reads: the one list."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from data_assets.config.project import load_config
from data_assets.curation.duplicates import Duplicates
from data_assets.curation.selection import Selection
from data_assets.curation.steps import Steps
from data_assets.engine.asset import Asset
from data_assets.engine.plan import causes, make_plan
from data_assets.engine.project import Project, views_of
from data_assets.entropy.byte_shards import ByteShards
from data_assets.entropy.entropies import Entropies
from data_assets.entropy.entropy_model import EntropyModel
from data_assets.entropy.patcher import Patcher
from data_assets.entropy.patches import Patches
from data_assets.errors import UserError
from data_assets.mixtures.asset import Mixture
from data_assets.sources.chunks import Chunks
from data_assets.sources.partitions import known_partitions
from data_assets.sources.raw import Raw
from data_assets.store.manifests import Manifest
from data_assets.store.schema import Views
from data_assets.tokenization.shards import Shards
from data_assets.tokenization.structure.asset import Structure
from data_assets.tokenization.tokenizer import Tokenizer

KINDS: list[type[Asset]] = [
    Raw,
    Chunks,
    Steps,
    Duplicates,
    Selection,
    Tokenizer,
    Shards,
    Structure,
    Mixture,
    ByteShards,
    EntropyModel,
    Entropies,
    Patcher,
    Patches,
]


def open_project(config_file: Path) -> Project:
    return Project(load_config(config_file), KINDS, known_partitions)


def views() -> Views:
    return views_of(KINDS)


def changes_since(config_file: Path, manifests: Sequence[Manifest], whole: bool) -> Iterator[str]:
    """Why a build would not give one asset's manifests now. With `whole`, no partition may be missing."""
    try:
        project = open_project(config_file)
        partitions = [] if whole else [str(manifest.partition) for manifest in manifests]
        plan = make_plan(project, project.nodes([manifests[0].asset], partitions))
    except (UserError, OSError) as error:
        yield str(error)
        return
    known = {None, *project.partitions}
    yield from (f"{m.partition} has left the config" for m in manifests if m.partition not in known)
    for node in causes(plan, project):
        built = (state := plan.states[node]).manifest
        # A training machine often has the store, and not the files outside it that it was built from.
        if not (state.error and built and (built.partition or "folder" in built.report)):
            yield f"{node}: {state.reason.splitlines()[0]}"
