"""What a worker does for a step: one chunk's documents through its function or its SQL, into side files."""

import difflib
from collections.abc import Callable, Sequence
from itertools import islice, zip_longest
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_assets.curation import step_calls
from data_assets.curation.drop import Drop
from data_assets.curation.step_calls import StepError, as_user_error
from data_assets.curation.tables import DROPPED, EXAMPLES, OMITTED
from data_assets.engine.work import Task
from data_assets.errors import UserError
from data_assets.slicing import row_ranges
from data_assets.sources.chunking import with_hash_and_flaw
from data_assets.store import tables
from data_assets.store.layout import Store
from data_assets.store.manifests import Part
from data_assets.store.side_files import TEXT_COLUMNS
from data_assets.store.sql import cursor

if TYPE_CHECKING:
    from data_assets.curation.steps import Call

_BATCH_BYTES = 4_000_000
_BATCH_ROWS = 4096
_EXAMPLES = 3
_EXAMPLE_CHARACTERS = 300
_COMPARED_LINES = 1000  # Comparing texts takes quadratic time.
_META_HELP = "A source's other fields are in `meta`, as JSON: write meta->>'lang' = 'en', or (meta->>'stars')::INT > 5."


def describe(call: "Call", task: Task) -> list[Part]:
    assert call.code
    with step_calls.running(call.name, call.key, call.code, call.inputs), as_user_error(lambda: f"step {call.name}"):
        return [Part(report={"parameters": step_calls.parameters(call.code, call.arguments)})]


def run(call: "Call", names: Sequence[str], task: Task) -> list[Part]:
    """The files `text`, `column`, `drops` and `examples`, where the step gives any."""
    wanted = dict.fromkeys(
        ["row", "partition", "id", *names, *(["split", *TEXT_COLUMNS] if call.kind == "map" else [])]
    )
    rows = task.kept(list(wanted))
    if call.code:
        values = _results(call, rows, names, task)
    else:
        values = meets(task.store, rows.select(["row", *names]), call.target, call.label).tolist()
    if call.kind == "annotate":
        column = aligned(task, rows, pa.table({call.name: _annotations(call, rows, values)}))
        return [
            Part({"column": task.write_parquet(column)}, report={"type": column.schema.serialize().to_pybytes().hex()})
        ]

    reasons = [_reason(call, rows, index, value) for index, value in enumerate(values)]
    gone = np.flatnonzero([reason is not None for reason in reasons])
    part, examples = Part({}, {}), [_example(rows, index, reasons[index]) for index in _first_of_each(reasons)]
    if len(gone):
        names = rows.select(["partition", "id"]).take(gone)
        part.files["drops"] = task.write_parquet(drops(names, list(filter(None, reasons)), call.step))
    part.counts["drops"] = len(gone)
    if call.kind == "map":
        examples += _rewrite(call, task, rows, [None if r else v for v, r in zip(values, reasons, strict=True)], part)
    if examples:
        part.files["examples"] = task.write_parquet(pa.Table.from_pylist(examples, EXAMPLES.schema))
    return [part]


def drops(rows: pa.RecordBatch, reasons: Sequence[str], step: str = "selection") -> pa.Table:
    columns = [rows["partition"], rows["id"], reasons, pa.nulls(len(rows), pa.string()), pa.repeat(step, len(rows))]
    return pa.table(columns, schema=DROPPED.schema)


def _results(call: "Call", rows: pa.RecordBatch, names: Sequence[str], task: Task) -> Any:
    assert call.code
    sizes = sum((pc.binary_length(rows[n]).to_numpy() for n in names if n in ("text", "original_text")), 0)
    offsets = np.cumulative_sum(
        np.zeros(len(rows), np.int64) + sizes + _BATCH_BYTES // _BATCH_ROWS, include_initial=True
    )
    batches, each = [], step_calls.call_batch if call.batched else step_calls.call_each
    with (
        step_calls.running(call.name, call.key, call.code, call.inputs) as loaded,
        task.noting(f"{call.label} was on document ") as note,
    ):
        with as_user_error(lambda: call.label):
            function = step_calls.function(loaded, call.code, call.arguments)
        with as_user_error(lambda: f"{call.label} failed on document {note.last}"):
            for start, stop in row_ranges(offsets, _BATCH_BYTES):
                batches.append(each(function, rows[start:stop], names, note))
                task.progress(stop / len(rows))
    types = {batch.type if isinstance(batch, pa.Array) else None for batch in batches}
    if call.kind == "annotate" and len(types) == 1 and None not in types:  # The step has chosen the type.
        return pa.concat_arrays(batches)
    return [value for batch in batches for value in _listed(batch)]


def _listed(values: Any) -> Any:
    return (
        values.to_pylist() if hasattr(values, "to_pylist") else values.tolist() if hasattr(values, "tolist") else values
    )


def _wrong(call: "Call", rows: pa.RecordBatch, index: int, problem: str) -> UserError:
    return UserError(f"{call.label} failed on document {rows['id'][index]}: {problem}")


def _reason(call: "Call", rows: pa.RecordBatch, index: int, value: Any) -> str | None:
    """Why the document is dropped, if it is."""
    if isinstance(value, str if call.kind == "map" else bool | np.bool_):
        return None if call.kind == "map" or value else call.name
    if isinstance(value, Drop):
        return f"{call.name}_{value.reason}"
    if value is None and call.kind == "map":
        return call.name
    wanted = "the new text, or None to drop it" if call.kind == "map" else "True or False"
    raise _wrong(call, rows, index, f"it returned {type(value).__name__}, and a {call.kind} returns {wanted}")


def _array(call: "Call", rows: pa.RecordBatch, values: Sequence[Any], convert: Callable[[Any], pa.Array]) -> pa.Array:
    """If the values make no column, the error names the first document that spoils it."""
    errors = (pa.ArrowException, UnicodeError, OverflowError, TypeError, ValueError, StepError)
    try:
        return convert(values)
    except errors as error:
        problem, good, bad = error, 0, len(values)
    while bad - good > 1:
        try:
            convert(values[: (middle := (good + bad) // 2)])
            good = middle
        except errors as error:
            problem, bad = error, middle
    raise _wrong(call, rows, bad - 1, f"what it returned cannot be stored: {str(problem)[:300]}")


def _annotations(call: "Call", rows: pa.RecordBatch, values: Any) -> pa.Array:
    def convert(listed: Sequence[Any]) -> pa.Array:
        if any(isinstance(value, Drop) for value in listed):
            raise StepError("an `annotate` step cannot drop a document. Follow it with a `where` step")
        listed = [None if isinstance(value, dict) and not value else value for value in listed]
        if len({isinstance(value, bool) for value in listed if value is not None}) > 1:
            raise StepError("booleans and other values are mixed")  # Arrow would make numbers of them.
        return pa.array(listed)

    return values if isinstance(values, pa.Array) else _array(call, rows, values, convert)


def aligned(task: Task, rows: pa.RecordBatch, columns: Any) -> Any:
    """With a row for each row of the chunk."""
    if len(rows) == (total := tables.parquet_rows(task.path("documents"))):
        return columns
    places = np.full(total, -1)
    places[rows["row"].to_numpy()] = np.arange(len(rows))
    return columns.take(pa.array(places, mask=places < 0))


def _rewrite(call: "Call", task: Task, rows: pa.RecordBatch, values: Sequence[str | None], part: Part) -> list[Any]:
    """A chunk in which no text changes gets no file, so all that follows from it is reused."""
    texts = _array(call, rows, values, lambda listed: pa.array(listed, pa.large_string()))
    if texts.nbytes >= 2**31:
        raise UserError(f"{call.label} made 2 GB of text from one chunk, which is the limit")
    texts = texts.cast(pa.string())
    changed = np.flatnonzero(pc.not_equal(texts, rows["text"]).fill_null(False))
    part.counts["changed"] = len(changed)
    if len(changed):
        columns = pa.table(with_hash_and_flaw(pa.record_batch({"text": texts, "bytes": pc.binary_length(texts)})))
        part.files["text"] = task.write_parquet(aligned(task, rows, columns))
        part.counts.update(tables.split_counts(rows["split"], bytes=columns["bytes"].fill_null(0).to_numpy()))
    return [
        {
            "id": rows["id"][index].as_py(),
            "what": "changed",
            "text": changes(rows["text"][index].as_py(), values[index]),
        }
        for index in changed[:_EXAMPLES]
    ]


def changes(before: str, after: str | None, most: int = 4) -> str:
    """The first lines that were removed and that were added, each from a little before where they differ."""
    old, new = (list(islice(filter(str.strip, text.splitlines()), _COMPARED_LINES)) for text in (before, after or ""))
    lines = []
    for action, start, stop, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if action != "equal":
            pair = zip_longest(old[start], new[first]) if action == "replace" else ()
            skip = max(next((at for at, (a, b) in enumerate(pair) if a != b), 0) - 40, 0)
            for sign, listed in (("-", old[start:stop]), ("+", new[first:last])):
                lines += [f"{sign} {line[skip : skip + _EXAMPLE_CHARACTERS // 2]}" for line in listed[: most // 2]]
    return "\n".join(lines[:most]) or f"{len(before):,} characters became {len(after or ''):,}"


def _first_of_each(reasons: Sequence[str | None]) -> list[int]:
    firsts = {reason: index for index, reason in reversed(list(enumerate(reasons))) if reason}
    return sorted(firsts.values())[:50]


def _example(rows: pa.RecordBatch, index: int, reason: str | None) -> dict[str, Any]:
    read = [name for name in rows.schema.names if name not in ("row", "partition", "id", "split", *TEXT_COLUMNS[1:])]
    shown = (f"{'' if name == 'text' else f'{name}: '}{rows[name][index].as_py()}" for name in read)
    return {"id": rows["id"][index].as_py(), "what": reason, "text": "; ".join(shown)[:_EXAMPLE_CHARACTERS]}


def meets(store: Store, rows: pa.RecordBatch, where: str, label: str) -> Any:
    """For each row, whether the condition is true of it. As in SQL, NULL is not."""
    # No other file can be read, since an edit to it would go unnoticed.
    with cursor(store, threads=1, enable_external_access=False) as database:
        try:
            database.execute("SELECT setseed(0)").fetchall()
            relation, condition = database.from_arrow(rows), duckdb.SQLExpression(where)
            if (kind := str(relation.select(condition).types[0])) not in ("BOOLEAN", '"NULL"'):
                raise UserError(f"{label}: `{where}` gives {kind}, but it must give true or false.")
            passed = relation.filter(condition).select('"row"').to_arrow_table()[0].to_numpy()
        except duckdb.Error as error:
            known = "The columns are those of the view `documents`, with the annotations of earlier steps."
            known += "".join(f' Write {name} as "{name}".' for name in rows.schema.names if "-" in name)
            raise UserError(
                f"{label}: `{where}` cannot run. {str(error).splitlines()[0]}\n{known} {_META_HELP}"
            ) from None
    return np.isin(rows["row"].to_numpy(), passed)


def cast(schema: str, task: Task) -> list[Part]:
    wanted = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(schema)))
    table = pa.concat_tables(
        [wanted.empty_table(), tables.read_parquet(task.path("column"))], promote_options="permissive"
    )
    return [Part({"column": task.write_parquet(table.combine_chunks())})]


def combine(roles: Sequence[str], task: Task) -> list[Part]:
    """A chunk's `dropped` and `omitted` from these roles' drops. The first to drop a document gives the reason."""
    chunk = tables.read_kept(
        {r: f for r, f in task.inputs.items() if r != "omitted"}, task.read, ["id", "row", "split", "bytes"]
    )
    found = pa.concat_tables([tables.read_parquet(task.path(role)) for role in roles])
    first = pc.index_in(chunk["id"], found["id"])
    dropped, kept = found.take(first.drop_null()).combine_chunks(), chunk.filter(first.is_null())
    counts = tables.split_counts(kept["split"], bytes=kept["bytes"].to_numpy()) | {"dropped": len(dropped)}
    ids = {reason: dropped["id"].filter(pc.equal(dropped["reason"], reason)) for reason in dropped["reason"].unique()}
    omitted = pa.table(chunk.filter(first.is_valid()).select(OMITTED.names))
    return [
        Part(
            {"dropped": task.write_parquet(dropped), "omitted": task.write_parquet(omitted)},
            counts | {f"dropped:{reason}": len(listed) for reason, listed in ids.items()},
            {str(reason): listed[:_EXAMPLES].to_pylist() for reason, listed in ids.items()},
        )
    ]
