"""`steps/NAME`: a function or a condition applied to each document, which rewrites, annotates or drops it.

A step's parts list the chunk and all its side files so far (`store/side_files.py`). A unit is keyed by the step's code
and settings, and by only those files that it reads, so an edit reruns later steps only where their inputs then differ.
"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from data_assets import plots
from data_assets.config.project import Config
from data_assets.config.steps import Kind, Step
from data_assets.curation.step_code import BUILT_IN, Code, built_in, find_code
from data_assets.curation.tables import KEPT, dropped_row
from data_assets.engine.asset import Asset, Document, Rows, Section
from data_assets.engine.checks import Bounds, Check, bounded
from data_assets.engine.context import Context, Cost, Output
from data_assets.engine.work import Needs, Task, Unit
from data_assets.errors import UserError, suggest
from data_assets.plots import Plot
from data_assets.sources.chunks import DOCUMENTS
from data_assets.sources.partitions import known_partitions, source_name
from data_assets.store.credentials import without_secrets
from data_assets.store.fingerprints import Stamp, fingerprints, stamp
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Part, total_counts
from data_assets.store.objects import File
from data_assets.store.schema import Column, Table, words_in
from data_assets.store.side_files import ANNOTATION, REWRITE, annotations, role_of

_VERSION = 1  # Raise it when the same step gives other side files.
_VERBS = {"map": "Rewrites", "annotate": "Annotates", "filter": "Filters", "where": "Filters"}
_EXAMPLES_SHOWN = 12
_NOT_APPLIED = {"partitions": "others"}  # Its settings in a partition that passes through.
_EFFECTS = {"drops": "dropped", "changed": "changed"}
_FUNNEL = {
    "documents in": "documents_in",
    "documents out": "documents",
    "bytes in": "bytes_in",
    "bytes out": "bytes",
    "changed": "changed",
}


@dataclass(frozen=True)
class Call:
    """A step as a worker is sent it."""

    name: str
    kind: Kind
    target: str
    label: str  # In messages.
    settings: Mapping[str, Any]  # All that decides its results, with no path of this machine.
    code: Code | None = None  # None for SQL.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    batched: bool = False
    inputs: Mapping[Path, Stamp] = field(default_factory=dict)
    needs: Needs = "core"

    @property
    def step(self) -> str:
        """In the view `dropped`."""
        return "selection" if self.label.startswith("selection") else self.name

    @property
    def key(self) -> str:
        return digest("step", _VERSION, self.name, self.label, self.kind, self.settings)


def prepare(config: Config, store: Store, name: str, step: Step, label: str) -> Call:
    """This reads the step's code and inputs, and runs nothing."""
    if step.where:
        return Call(name, "where", step.where, label, {"where": step.where, "version": step.version})
    try:
        code = find_code(step.kind, step.target, config.file.parent)
        arguments, named, own = dict(step.arguments), list(step.inputs), BUILT_IN.get(step.target)
        for key in arguments.keys() & set(own.files if own else ()):
            paths = [str(each) for each in (arguments[key] if isinstance(arguments[key], list) else [arguments[key]])]
            if key != "model" or config.resolve(paths[0]).exists() or paths[0].startswith((".", "/", "~")):
                named += paths
                places = [str(config.resolve(path)) for path in paths]
                arguments[key] = places[0] if key == "model" else places
        files = {f"{path}{inside}": place for path in named for inside, place in _files_in(config.resolve(path))}
    except UserError as error:
        raise UserError(f"{label}: {error}") from None
    stamps = {place: stamp(place.stat()) for place in files.values()}
    hashes = fingerprints(store, label, {str(place): seen for place, seen in stamps.items()}) if stamps else {}
    batched, content = own.batched if own else step.batched, {path: hashes[str(place)] for path, place in files.items()}
    settings: dict[str, Any] = {
        step.kind: step.target,
        "code": code.digest,
        "with": step.arguments,
        "inputs": digest(content),
        "batched": batched,
        "version": step.version,
    }
    if (shown := without_secrets(step.arguments, is_users=True)) != step.arguments:  # Manifests hold the settings.
        settings |= {"with": shown, "credentials": digest(step.arguments)}
    needs: Needs = "gpu" if step.gpus else "core"
    return Call(name, step.kind, step.target, label, settings, code, arguments, batched, stamps, needs)


def _files_in(place: Path) -> Iterator[tuple[str, Path]]:
    if not place.exists():
        raise UserError(f"{place} does not exist")
    if place.is_file():
        yield "", place
    for folder, folders, names in os.walk(place):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        yield from ((f"/{path.relative_to(place)}", path) for path in (Path(folder, name) for name in names))


def apply(context: Context, call: Call, parts: Sequence[Part], place: int = 0) -> tuple[list[Part], list[Part]]:
    """Each chunk as the step leaves it, and what the step's own unit gave for it. `place` orders its rewrites."""
    call, filled = _pinned(context, call), [index for index, part in enumerate(parts) if part.documents]
    names = _columns_read(context, call, parts[filled[0]].files) if filled else []
    units = []
    for part in (parts[index] for index in filled):
        roles = {"documents", "omitted", *(role_of(n, part.files) for n in [*names, *["text"] * (call.kind == "map")])}
        inputs = {role: file for role, file in part.files.items() if role in roles}
        units.append(Unit(digest(call.key, inputs), partial(_work, "run", call, names), inputs, part.bytes, call.needs))
    own = [Part()] * len(parts)
    for index, result in zip(filled, _of_one_type(context, call, context.run(units, checked=False)), strict=True):
        own[index] = result
    after = []
    for part, result in zip(parts, own, strict=True):
        files = dict(part.files)
        if column := result.files.get("column"):
            files[ANNOTATION + call.name] = column
        if text := result.files.get("text"):
            files["text"] = files[f"{REWRITE}{place:03}"] = text
        after.append(
            Part(files, part.counts | {k: n for k, n in result.counts.items() if k.startswith("bytes")}, part.report)
        )
    return with_drops(context, after, [{"drops": r.files["drops"]} if "drops" in r.files else {} for r in own]), own


def with_drops(context: Context, parts: Sequence[Part], drops: Sequence[Mapping[str, File]]) -> list[Part]:
    """The chunks less these documents. Each chunk's drops are by role, in the order in which they count."""
    units = {}
    for index, (part, more) in enumerate(zip(parts, drops, strict=True)):
        if more:
            dropping = {role: file for role, file in part.files.items() if role == "dropped"} | dict(more)
            inputs = {role: file for role, file in part.files.items() if role in ("documents", "text")} | dropping
            key = digest("combine", _VERSION, list(dropping), inputs)
            units[index] = Unit(key, partial(_work, "combine", list(dropping)), inputs)
    done = dict(zip(units, context.run(list(units.values()), checked=False), strict=True))
    return [
        Part(part.files | done[index].files, done[index].counts, done[index].report) if index in done else part
        for index, part in enumerate(parts)
    ]


def incoming(manifest: Manifest) -> list[Part]:
    """The chunks of `chunks` or of a step, with what the next asset takes over from them."""
    return [
        Part(
            {role: file for role, file in part.files.items() if role not in ("rejects", "examples")},
            {name: n for name, n in part.counts.items() if name.partition(":")[0] in ("documents", "bytes", "dropped")},
            {} if manifest.asset == "chunks" else part.report,
        )
        for part in manifest.parts
    ]


def _work(name: str, *arguments: Any) -> list[Part]:
    from data_assets.curation import step_units

    parts: list[Part] = getattr(step_units, name)(*arguments)
    return parts


def _pinned(context: Context, call: Call) -> Call:
    """A model on the Hub stays at the commit that this store first saw, until its name or `revision` is edited."""
    model = call.arguments.get("model")
    if call.target not in BUILT_IN or not isinstance(model, str) or Path(model).is_absolute():
        return call
    revision = call.arguments.get("revision")
    (part,) = context.run([Unit(digest("commit", model, revision), partial(_commit, model, revision))], checked=False)
    return replace(call, settings={**call.settings, **part.report}, arguments={**call.arguments, **part.report})


def _commit(model: str, revision: str | None, task: Task) -> list[Part]:
    from data_assets.sources.remote.models import resolve_commit

    return [
        Part(report={"revision": resolve_commit(model, revision, "model", ("config.json", "README.md", "model.bin"))})
    ]


def _columns_read(context: Context, call: Call, files: Mapping[str, File]) -> list[str]:
    columns = [*DOCUMENTS.names, "original_text", *annotations(files)]
    if not call.code:
        return [name for name in columns if words_in(name) <= words_in(call.target)]
    unit = Unit(digest("parameters", call.key), partial(_work, "describe", call))
    parameters = replace(context, cost=Cost()).run([unit], checked=False)[0].report["parameters"]
    for name, required in parameters.items():
        if required and name not in columns:
            raise UserError(
                f"{call.label}: its parameter {name!r} is neither in `with` nor a column of the partition "
                f"{context.partition}; "
                f"{suggest(name, columns)}"
            )
    return sorted(name for name in parameters if name in columns)


def _of_one_type(context: Context, call: Call, results: list[Part]) -> list[Part]:
    """An annotation gets the one type that holds all its values, whichever chunk they are in."""
    if len(types := list(dict.fromkeys(part.report.get("type", "") for part in results))) < 2:
        return results
    import pyarrow as pa

    try:
        schemas = [pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(each))) for each in types]
        wanted = pa.unify_schemas(schemas, promote_options="permissive").serialize().to_pybytes().hex()
    except pa.ArrowException as error:
        raise UserError(f"{call.label} returned values of types that one column cannot hold: {error}") from None
    odd = {
        index: {"column": part.files["column"]} for index, part in enumerate(results) if part.report["type"] != wanted
    }
    units = [Unit(digest("cast", wanted, inputs), partial(_work, "cast", wanted), inputs) for inputs in odd.values()]
    cast = dict(zip(odd, context.run(units, checked=False), strict=True))
    return [cast.get(index, part) for index, part in enumerate(results)]


class Steps(Asset):
    kind, label = "steps", "step"
    tables: Sequence[Table] = (Table("step", KEPT.columns, is_view=False),)

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        self._step, self._place = config.steps[name], list(config.steps).index(name)
        step, self._label = self._step, f"step {name}"
        self.upstream, self.uses_gpu = (last_step(config, self._place),), bool(step.gpus)
        self.description = f"{_VERBS[step.kind]} each document{', keeping those where' if step.where else ' with'}:\n\n"
        self.description += "\n".join(f"    {line}" for line in step.target.splitlines())
        if step.annotate:
            added = Column(name, "annotation", "What this step returned.", ("text",))
            self.tables = (replace(self.tables[0], columns=(*self.tables[0].columns, added)),)
        if not step.where and ":" not in step.target:
            try:
                built_in(step.kind, step.target)
            except UserError as error:
                raise UserError(f"steps.{name}: {error}") from None

    @classmethod
    def names(cls, config: Config) -> list[str]:
        return list(config.steps)

    @classmethod
    def checks(cls, config: Config, name: str) -> list[Check]:
        accounted = Bounds("unaccounted", None, "{value:,.0f} documents are unaccounted for", high=0)
        return [
            Check(
                "rows_add_up",
                "Every document that came in has gone on, or has been dropped with a reason.",
                "SELECT $documents_in AS came_in, $documents AS went_on, $drops AS dropped",
                "counts",
                bounds=accounted,
            ),
            bounded(
                "keeps_documents",
                "The step does not drop every document.",
                "SELECT $drops AS dropped",
                Bounds("documents", "documents_in", "it keeps {value:.1%} of the documents", low=1e-12),
                "`data-assets build --sample 100` shows what it drops, and why.",
            ),
        ]

    @cached_property
    def _call(self) -> Call:
        # A misspelt glob would let a partition pass unseen, through redaction for one.
        known = known_partitions(self.config, self.store) if self._step.partitions else []
        if not any(source.is_partitioned and name in known for name, source in self.config.sources.items()):
            for glob in self._step.partitions:
                if not any(fnmatchcase(key, glob) for key in [*known, *self.config.sources]):
                    raise UserError(f"{self._label}: no partition matches {glob!r}; {suggest(glob, known)}")
        return prepare(self.config, self.store, self.key.name, self._step, self._label)

    def applies(self, partition: str) -> bool:
        keys = partition, source_name(self.config, partition)
        return any(fnmatchcase(key, glob) for key in keys for glob in self._step.partitions or ["*"])

    def settings(self, partition: str | None) -> dict[str, Any]:
        call = self._call  # Even where the step does not apply, since a misspelt glob applies nowhere.
        return dict(call.settings) if self.applies(str(partition)) else dict(_NOT_APPLIED)

    def validate(self) -> None:
        if self._call.kind == "where":
            require_runnable(self.config, self.store, self._call.target, self._label)

    def files_outside(self) -> list[Path]:
        return [path for path, _ in self._call.code.files] if self._call.code else []

    def build(self, context: Context) -> Output:
        before = incoming(context.inputs[self.upstream[0]])
        after, own = before, [Part()] * len(before)
        if self.applies(context.partition):
            after, own = apply(context, self._call, before, self._place)
        parts = []
        for old, new, result in zip(before, after, own, strict=True):
            counts = {"documents_in": old.documents, "bytes_in": old.bytes, "drops": result.counts.get("drops", 0)}
            counts["unaccounted"] = abs(old.documents - new.documents - counts["drops"])
            counts |= {"changed": result.counts.get("changed", 0)} if self._step.map else {}
            examples = {role: file for role, file in result.files.items() if role == "examples"}
            parts.append(Part(new.files | examples, new.counts | counts, new.report))
        return Output(parts)

    def summary(self, manifests: Sequence[Manifest]) -> str:
        counts = total_counts(manifests)
        effects = (f"{counts[name]:,} {word}" for name, word in _EFFECTS.items() if counts.get(name))
        return ", ".join(filter(None, [super().summary(manifests), *effects]))

    def details(self, manifest: Manifest) -> dict[str, Rows]:
        if manifest.recipe.settings == _NOT_APPLIED:
            return {}
        counts = {title: manifest.counts.get(name, 0) for title, name in _FUNNEL.items()}
        return {"funnel": [{"step": self.key.name, **counts}]}

    def examples(self, manifest: Manifest) -> Rows:
        """Of what it dropped, one for each reason, and of what it changed."""
        from data_assets.store.tables import read_parquet

        files = [part.files["examples"] for part in manifest.parts if "examples" in part.files][:_EXAMPLES_SHOWN]
        rows = [row for file in files for row in read_parquet(self.store.objects.path(file)).to_pylist()]
        dropped = {row["what"]: row for row in reversed(rows) if row["what"] != "changed"}
        return [*(dropped[what] for what in sorted(dropped)), *[row for row in rows if row["what"] == "changed"][:3]]

    def plots(self, manifest: Manifest) -> Iterator[tuple[str, Plot | Rows]]:
        import pyarrow as pa

        from data_assets.store.tables import read_parquet

        yield "examples", self.examples(manifest)
        if manifest.counts.get("drops"):
            earlier = self.store.manifests.read(manifest.recipe.inputs[self.upstream[0]]).breakdown("dropped")
            own = Counter(manifest.breakdown("dropped")) - Counter(earlier)
            yield "dropped by reason", [{"dropped": why, "documents": count} for why, count in own.most_common()]
        role = ANNOTATION + self.key.name
        if any(role in part.files for part in manifest.parts):
            paths, note = plots.some_files(self.store, manifest, role)
            table = pa.concat_tables(map(read_parquet, paths)).flatten()
            for name, column in zip(table.column_names, table.columns, strict=True):
                if plot := plots.distribution(f"Documents by {name}{note}", column.drop_null()):
                    yield name, plot

    @classmethod
    def show(cls, store: Store, lineage: Mapping[str, Manifest], document: Document) -> Section:
        from data_assets.curation.step_units import changes
        from data_assets.store.tables import read_parquet

        key, upstream = list(lineage)[:2]
        files, earlier = (lineage[asset].parts[document.chunk].files for asset in (key, upstream))
        name = lineage[key].asset.name

        def value(role: str, column: str) -> Any:
            return read_parquet(store.objects.present(files[role]), [column])[column][document.row].as_py()

        if row := dropped_row(store, files, document.id):
            return Section([(key, f"dropped: {row['reason']}")] if row["step"] == name else [], dropped=True)
        if ANNOTATION + name in files:
            return Section([(key, str(value(ANNOTATION + name, name)))])
        if files.get("text") == earlier.get("text") or (text := value("text", "text")) == document.text:
            return Section([(key, "kept")])
        sizes = f"changed from {len(document.text.encode()):,} to {len(text.encode()):,} bytes"
        return Section(
            [(key, sizes), *(("", line) for line in changes(document.text, text, 12).split("\n"))], text=text
        )


def last_step(config: Config, before: int | None = None) -> str:
    """The asset that has the documents after the steps, or after those before this place."""
    return ["chunks", *(f"steps/{name}" for name in list(config.steps)[:before])][-1]


def require_runnable(config: Config, store: Store, where: str, label: str) -> None:
    """Before any work, unless the condition names an annotation: its type is known only once it has been made."""
    if any(step.annotate and words_in(name) <= words_in(where) for name, step in config.steps.items()):
        return
    import pyarrow as pa

    from data_assets.curation.step_units import meets

    schema = pa.schema([*DOCUMENTS.schema, ("original_text", pa.string()), ("row", pa.int32())])
    meets(store, pa.RecordBatch.from_pylist([], schema), where, label)
