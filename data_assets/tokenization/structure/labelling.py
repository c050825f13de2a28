"""From the labels and depths of bytes to those of tokens. A token is what its first visible byte is."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import tree_sitter
from numpy.typing import NDArray

from data_assets.store import tables
from data_assets.store.schema import KEY_COLUMNS
from data_assets.tokenization.encoding import Encoder, text_slices
from data_assets.tokenization.offsets import token_starts
from data_assets.tokenization.shard_encoding import truncate
from data_assets.tokenization.structure.grammar import Grammar, load_grammar
from data_assets.tokenization.structure.languages import LABELS, MAX_DEPTH, parser_of_file

_FILL = [bytes([label]) for label in LABELS.values()]
_LITERAL = re.compile(rb"(?P<number>[-+.\d])|(?P<string>\w*['\"$])")


def walk(grammar: Grammar, tree: tree_sitter.Tree, source: bytes, labels: bytearray, depths: bytearray) -> None:
    """Write each byte's label into `labels`, and depth + 1 into `depths` at each byte where the depth changes.

    A level ends with the node that holds its opening bracket, so an unclosed bracket does not deepen the rest.
    """
    cursor = tree.walk()
    down, along, up = cursor.goto_first_child, cursor.goto_next_sibling, cursor.goto_parent
    anywhere, below = grammar.anywhere, grammar.below
    rules, depth, floor = anywhere, 0, 0  # `floor` is the depth at which the parent began.
    above = []
    while node := cursor.node:
        kind, label, resume = node.kind_id, None, depth
        if rule := rules.get(kind):
            label = rule.label
            if rule.literal and (found := _LITERAL.match(source, node.start_byte)):
                label = LABELS[str(found.lastgroup)]
            if label:
                start, end = node.byte_range
                labels[start:end] = _FILL[label] * (end - start)
            elif rule.name_field and (name := node.child_by_field_name(rule.name_field)):
                while (field := grammar.names.get(name.type)) and (inner := name.child_by_field_name(field)):
                    name = inner
                if name.type.endswith(("identifier", "_name")):
                    start, end = name.byte_range
                    labels[start:end] = _FILL[rule.name_label] * (end - start)
            if rule.nesting > 0:
                depth += 1
                depths[node.end_byte] = min(depth, MAX_DEPTH) + 1
            elif rule.nesting and depth > floor:
                depth -= 1
                depths[node.start_byte] = min(depth, MAX_DEPTH) + 1
            resume = floor if rule.last else depth
        if not label and down():
            above.append((rules, floor, resume, node))
            rules, floor = below.get(kind, anywhere), depth
            continue
        while True:
            if depth != resume:
                depth = resume
                depths[node.end_byte] = min(depth, MAX_DEPTH) + 1
            if along():
                break
            if not up():
                return
            rules, floor, resume, node = above.pop()


Bytes = NDArray[np.uint8]


def label_shard(
    shard: pa.RecordBatch, documents: pa.RecordBatch, encoder: Encoder, language: str | None, max_length: int | None
) -> tuple[pa.RecordBatch, dict[str, int]]:
    """The shard's structure, row for row, and how many documents were `parsed` and how many were left `unparsed`."""
    documents = documents.take(np.searchsorted(documents["row"].to_numpy(), shard["row"].to_numpy()))
    files = documents["source_file"].dictionary_encode()
    by_file = [language or parser_of_file(path) or "" for path in files.dictionary.to_pylist()]
    languages = np.array(by_file, object)[files.indices.to_numpy()]
    is_code = languages != ""

    lengths = shard["length"].to_numpy()
    labelled, done, unparsed = [np.zeros((2, 0), np.uint8)], 0, 0
    code, languages = (
        (documents["text"], languages) if language else (documents["text"].filter(is_code), languages[is_code])
    )
    for text in filter(len, text_slices(code)):
        columns, counts, failed = label_tokens(encoder, text, languages[done : done + len(text)].tolist())
        if max_length:
            columns = np.stack([truncate(column, counts, max_length, len(encoder.closing)) for column in columns])
        labelled.append(columns)
        done, unparsed = done + len(text), unparsed + failed

    structure, offsets = shard.select(KEY_COLUMNS), np.cumulative_sum(lengths, include_initial=True)
    for name, values in zip(("ast_types", "ast_depths"), np.concatenate(labelled, axis=1), strict=True):
        column = np.zeros(offsets[-1], np.uint8)
        column[is_code.repeat(lengths)] = values
        structure = structure.append_column(name, tables.list_column(column, offsets))
    return structure, {"parsed": done - unparsed, "unparsed": unparsed}


def label_tokens(encoder: Encoder, text: pa.Array, languages: Sequence[str]) -> tuple[Bytes, NDArray[np.int64], int]:
    """Labels and depths as two rows, each document's count of tokens, and how many documents could not be parsed."""
    sources = text.cast(pa.binary()).to_pylist()
    labels, depths, unparsed = _label_bytes(sources, languages)
    # Each document is followed by one visible byte with no label, so that nothing carries over into the next.
    data = np.frombuffer(b".".join([*sources, b""]), np.uint8)
    bases = np.cumulative_sum(np.diff(tables.ragged(text)[1]) + 1, include_initial=True)
    starts, offsets = token_starts(encoder, text)
    counts = np.diff(offsets)
    columns = _at_tokens(data, labels, depths, starts + bases[:-1].repeat(counts), (bases[1:] - 1).repeat(counts))
    for index in range(len(encoder.opening)):
        columns[:, offsets[:-1] + index] = 0
    return columns, counts, unparsed


def _label_bytes(sources: Sequence[bytes], languages: Sequence[str]) -> tuple[Bytes, Bytes, int]:
    all_labels, all_depths, unparsed = bytearray(), bytearray(), 0
    for source, language in zip(sources, languages, strict=True):
        labels, depths = bytearray(len(source) + 1), bytearray(len(source) + 1)
        grammar = load_grammar(language)
        if tree := grammar.parse(source):
            walk(grammar, tree, source, labels, depths)
        else:
            unparsed += 1
        depths[-1] = 1
        all_labels += labels
        all_depths += depths
    marks = np.frombuffer(all_depths, np.uint8)
    changes = np.flatnonzero(marks)
    filled = np.insert(marks[changes] - 1, 0, 0).repeat(np.diff(changes, prepend=0, append=len(marks)))
    return np.frombuffer(all_labels, np.uint8), filled, unparsed


def _at_tokens(
    data: Bytes, labels: Bytes, depths: Bytes, starts: NDArray[np.int64], limits: NDArray[np.int64]
) -> Bytes:
    """`limits` are where each token's document ends."""
    ends = np.minimum(np.append(starts[1:], len(data)), limits)
    # Only tokens that start with white space need a search: for the run of it that they are in.
    white = np.flatnonzero(data[starts] <= ord(" "))
    edges = np.flatnonzero(np.diff(data <= ord(" "), prepend=False, append=False))
    runs = np.searchsorted(edges[::2], starts[white], side="right") - 1
    before, after = edges[::2][runs] - 1, edges[1::2][runs]

    places = starts.copy()
    places[white] = np.where(after < ends[white], after, starts[white])
    columns = np.stack([labels[places], depths[places]])

    # The blank token that leads to the code of a new line says whether that is deeper than the line before.
    leads = (after >= ends[white]) & (after < np.append(ends[1:], 0)[white]) & (after < limits[white])
    tokens, before, after = white[leads], before[leads], after[leads]
    newlines = np.flatnonzero(data == ord("\n"))
    chosen = (columns[0, tokens] == 0) & (np.searchsorted(newlines, before) < np.searchsorted(newlines, after))
    tokens, before, after = tokens[chosen], depths[before[chosen]], depths[after[chosen]]
    columns[0, tokens[after > before]] = LABELS["indent"]
    columns[0, tokens[after < before]] = LABELS["dedent"]
    return columns
