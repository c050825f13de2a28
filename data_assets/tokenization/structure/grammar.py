"""A language's rules as tables by node kind, and parsing within limits."""

import importlib
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import tree_sitter

from data_assets.tokenization.structure.languages import CLOSING, COMMON_RULES, LABELS, LANGUAGES, OPENING

MAX_PARSED_BYTES = 4_000_000  # A tree may take a hundred times the size of its text.

# Parsing some broken code takes quadratic time. Mostly the parser reads the same text again and again, which can be
# counted, so that every build gives up on the same documents. The clock is for the rest: fifty times the usual time.
_READ_BYTES = 4096
_SPARE_READS, _MOST_PASSES = 256, 64
_SPARE_SECONDS, _SECONDS_PER_BYTE = 1.0, 1e-5


@dataclass(frozen=True, slots=True)
class Rule:
    """What to do at a node."""

    label: int | None = None
    nesting: int = 0  # 1 opens a level after the node, and -1 closes one before it.
    last: bool = False  # It closes a level after itself.
    literal: bool = False
    name_field: str | None = None  # The field whose name gets `name_label`.
    name_label: int = 0


Rules = dict[int, Rule]  # By kind id.


class Grammar:
    def __init__(self, name: str) -> None:
        self.language = tree_sitter.Language(importlib.import_module(f"tree_sitter_{name}").language())
        table = LANGUAGES[name]
        self.names = table.names
        self._changes: dict[str, dict[int, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
        self._ids = defaultdict(list)
        for kind_id in range(self.language.node_kind_count):
            if self.language.node_kind_is_visible(kind_id):
                self._ids[self.language.node_kind_for_id(kind_id)].append(kind_id)

        for label, rules in [*COMMON_RULES.items(), *table.rules.items()]:
            for rule in rules.split():
                kind, _, field = rule.partition(".")
                if field.isidentifier():
                    self._set(kind, name_field=field, name_label=LABELS[label])
                else:
                    self._set(rule, label=LABELS[label])
        self._set(f"{OPENING} {table.opening}", nesting=1)
        self._set(f"{CLOSING} {table.closing}", nesting=-1)
        self._set(table.last, last=True)
        self._set(table.literals, literal=True)

        self.anywhere: Rules = {kind: Rule(**changes) for kind, changes in self._changes.pop("").items()}
        self.below: dict[int, Rules] = {}
        for parent, changed in self._changes.items():
            own = {kind: replace(self.anywhere.get(kind, Rule()), **changes) for kind, changes in changed.items()}
            self.below |= dict.fromkeys(self._ids[parent], self.anywhere | own)

    def _set(self, rules: str, **changes: Any) -> None:
        for rule in rules.split():
            parent, _, kind = rule.partition(">")
            if not (kind and parent.isidentifier()):
                parent, kind = "", rule
            # `await` is both Python's keyword and the whole expression. The keyword is meant.
            keywords = [kind_id for kind_id in self._ids[kind] if not self.language.node_kind_is_named(kind_id)]
            for kind_id in keywords or self._ids[kind]:
                self._changes[parent][kind_id] |= changes

    def parse(self, source: bytes) -> tree_sitter.Tree | None:
        """None if the text is too long, or so broken that parsing it would hold up the build."""
        if len(source) > MAX_PARSED_BYTES:
            return None
        reads = _SPARE_READS + _MOST_PASSES * len(source) // _READ_BYTES
        deadline = time.thread_time() + _SPARE_SECONDS + _SECONDS_PER_BYTE * len(source)

        def read(offset: int, _: object) -> bytes:
            nonlocal reads
            reads -= offset < len(source)
            return source[offset : offset + _READ_BYTES] if reads >= 0 else b""

        def give_up(_offset: int, _broken: bool) -> bool:
            return reads < 0 or time.thread_time() > deadline

        try:
            tree = tree_sitter.Parser(self.language).parse(read, progress_callback=give_up)
        except ValueError:
            return None
        return tree if reads >= 0 else None


load_grammar = cache(Grammar)
