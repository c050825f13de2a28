"""One walk over a syntax tree, for any language."""

import re

import tree_sitter

from data_assets.tokenization.structure.grammar import Grammar
from data_assets.tokenization.structure.languages import LABELS, MAX_DEPTH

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
