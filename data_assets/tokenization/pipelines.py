"""The forms of tokenizer that can be encoded by span: where each may be cut, and what its characters become.

Normal forms and word ends are asked of `tokenizers`, whose Unicode tables are not Python's. Python's tables only pick
the characters that are left to `tokenizers`, and any that Python does not know is one of them.
"""

import json
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tokenizers

from data_assets.tokenization import models
from data_assets.tokenization.alphabet import AFTER_ANY, ALWAYS, BREAK, CLASSES, CUT, Alphabet, Character
from data_assets.tokenization.models import UnsupportedError

Spec = Mapping[str, Any]  # `tokenizer.json`, or a part of it.


@dataclass(frozen=True)
class Pipeline:
    alphabet: Alphabet
    model: models.Model
    # A space goes before each text that is not empty and starts with none of these. None: before no text.
    space_unless: tuple[str, ...] | None = None
    leaves_spans: bool = False  # Whether a span with no words goes to `tokenizers`.
    one_word: bool = False  # Whether `tokenizers` takes a whole text as one word.
    leaves_texts: str = ""  # A pattern. A text that matches it may hold an added token, and goes to `tokenizers`.


def read_pipeline(spec: Spec) -> Pipeline:
    """Raises `UnsupportedError` unless the ids are sure to be the tokenizer's."""
    model, normalizers, splitters = spec["model"], _steps(spec["normalizer"]), _steps(spec["pre_tokenizer"])
    added = [token["content"] for token in spec["added_tokens"] if not token["special"]]
    if model["type"] != "BPE":
        _require(not added, "an added token may cover several words")
        return _word_pipeline(model, normalizers, splitters)
    options = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
    _require(not any(map(model.get, options)), "it is not plain BPE")
    return _metaspace_pipeline(model, normalizers, splitters, added)


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnsupportedError(otherwise)


def _steps(component: Spec | None) -> list[Spec]:
    if component and component["type"] == "Sequence":
        return [step for part in component.get("normalizers", component.get("pretokenizers")) for step in _steps(part)]
    return [component] if component else []


# SentencePiece's BPE, as Llama 2 and Mistral have it: a whole text is one word, in which a mark stands for a space.

_MARK = "▁"
_MOST_ADDED_BYTES = 8000  # At about twice this, Arrow's search for them becomes far slower than `tokenizers`.
_PREPEND = {"type": "Prepend", "prepend": _MARK}
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": _MARK}
_METASPACE = {"type": "Metaspace", "replacement": _MARK, "split": False}
_METASPACE_FORMS: list[tuple[list[Any], list[Any], tuple[str, ...] | None]] = [
    ([_PREPEND, _REPLACE], [], ()),
    ([_REPLACE], [], None),
    ([], [_METASPACE | {"prepend_scheme": "first"}], (" ", _MARK)),
    ([], [_METASPACE | {"prepend_scheme": "always"}], (" ", _MARK)),
    ([], [_METASPACE | {"prepend_scheme": "never"}], None),
]


def _metaspace_pipeline(model: Spec, normalizers: list[Spec], splitters: list[Spec], added: list[str]) -> Pipeline:
    forms = [space_unless for *steps, space_unless in _METASPACE_FORMS if steps == [normalizers, splitters]]
    vocabulary, fallbacks = model["vocab"], [f"<0x{byte:02X}>" for byte in range(256)]
    _require(forms, "its steps are not SentencePiece's")
    _require(model["byte_fallback"] and all(map(vocabulary.__contains__, fallbacks)), "some characters are unknown")
    _require(set(fallbacks).isdisjoint(token for pair in model["merges"] for token in pair), "it merges single bytes")

    # An added token's spaces may be written as marks, or be the one that goes before a text. The rest must be there.
    parts = [max(token.replace(_MARK, " ").split(" "), key=len) for token in added]
    _require(all(map(str.strip, parts)), "an added token is white space")
    _require(len("".join(parts).encode()) <= _MOST_ADDED_BYTES, "it has too many added tokens")
    pattern = "|".join("".join(f"\\x{{{ord(character):x}}}" for character in part) for part in parts)

    def describe(character: str) -> Character:
        text = character.replace(" ", _MARK)
        tokens = [text] if text in vocabulary else [fallbacks[byte] for byte in text.encode()]
        return Character(int(text == _MARK), [vocabulary[token] for token in tokens])

    def rows(character: str) -> list[int]:
        """In `Alphabet.cuts`."""
        return [ord(" "), 129] if character == _MARK else [min(ord(character), 128)]

    def spellings(character: str) -> list[bytes]:
        return [character.encode(), *[b" "] * (character == _MARK)]

    alphabet = Alphabet(describe, np.full((CLASSES, CLASSES), CUT, np.uint8))
    alphabet.byte_cuts[:] = CUT
    # BPE can be cut between any two characters that no merge joins.
    for left, right in {(left[-1], right[0]) for left, right in model["merges"]}:
        for row in rows(left):
            for column in rows(right):
                alphabet.cuts[row, column] = 0
        for spelling in spellings(left):
            alphabet.byte_cuts[spelling[-1], right.encode()[0]] = 0
    return Pipeline(alphabet, models.bpe(vocabulary, model["merges"]), forms[0], one_word=True, leaves_texts=pattern)


# WordPiece and Unigram, which end a word at white space.

_COMPOSING = {"NFC", "NFKC", "Precompiled"}
_BY_CHARACTER = {*_COMPOSING, "NFD", "NFKD", "BertNormalizer", "Lowercase", "StripAccents", "Nmt"}
_QUOTES = [{"type": "Replace", "pattern": {"String": pair}, "content": '"'} for pair in ("``", "''")]
_SPACES = [{"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": content} for content in (" ", _MARK)]
_GRAPHEME_BYTES = 5  # `Precompiled` looks up a grapheme of at most this size as a whole, and others by character.
# These form a grapheme with what follows them.
_PREPENDED = [*range(0x600, 0x606), 0x6DD, 0x70F, 0x890, 0x891, 0x8E2, 0xD4E, 0x110BD, 0x110CD, 0x111C2, 0x111C3]
_PREPENDED += [0x113D1, 0x1193F, 0x11941, 0x11A3A, *range(0x11A84, 0x11A8A), 0x11D46, 0x11F02]
# Classes: part of a word; a space; a line end or tab; a word by itself; changed by the character before; anything else.
_PLAIN, _SPACE, _LINE, _ALONE, _ATTACHED, _OTHER = range(6)


def _word_pipeline(model: Spec, normalizers: list[Spec], splitters: list[Spec]) -> Pipeline:
    rules = _WordRules(model, normalizers, splitters)
    cuts = np.zeros((CLASSES, CLASSES), np.uint8)
    if not rules.drops_space:
        cuts[_PLAIN, [_SPACE, _LINE]] = CUT
    else:  # A space stays with the word before it, which saves a span.
        cuts[np.ix_([_SPACE, _LINE, _ALONE], [_PLAIN, _OTHER])] = cuts[:, _ALONE] = CUT
        cuts[[_PLAIN, _ALONE, _ATTACHED, _OTHER], _LINE] = CUT
    alphabet = Alphabet(rules.describe, cuts, ord(_MARK) if rules.marks_words else BREAK)
    if not rules.spelled:
        return Pipeline(alphabet, lambda symbols, bounds: None, leaves_spans=True)
    build = models.unigram if model["type"] == "Unigram" else models.wordpiece
    return Pipeline(alphabet, build(model), leaves_spans=True)


class _WordRules:
    def __init__(self, model: Spec, normalizers: list[Spec], splitters: list[Spec]) -> None:
        kinds = [step["type"] for step in splitters]
        metaspace = splitters[-1] if kinds[-1:] == ["Metaspace"] else {}
        self.marks_words, splitting = bool(metaspace), splitters[: len(splitters) - bool(metaspace)]
        self.drops_space = bool(splitting)
        if splitting:
            known = len(splitting) == 1 and kinds[0] in ("BertPreTokenizer", "WhitespaceSplit", "Whitespace")
            _require(known and metaspace.get("prepend_scheme", "always") == "always", "a word depends on its place")
        else:
            _require(metaspace.get("split"), "a space does not end a word")
        _require(metaspace.get("replacement", _MARK) == _MARK, "its mark for a space is not SentencePiece's")
        # Otherwise every span is left to `tokenizers`.
        self.spelled = "Whitespace" not in kinds and metaspace.get("prepend_scheme") != "never"
        self.spelled &= model["type"] == "Unigram" or model["type"] == "WordPiece"

        # Steps that trim or join white space must come last, where the normal forms tell what is white.
        steps, self._strips = list(normalizers), False
        while steps and (steps[-1]["type"] == "Strip" or steps[-1] in _SPACES[: 1 if splitting else 2]):
            step = steps.pop()
            _require(splitting or not step.get("strip_left"), "a span would lose its spaces")
            self._strips |= step["type"] == "Strip"
        self._left_out = {step["pattern"]["String"][0] for step in steps if step in _QUOTES}
        steps = [step for step in steps if step not in _QUOTES]
        names = {step["type"] for step in steps}
        _require(names <= _BY_CHARACTER, "a normalizer may look beyond a word")
        self._composes, self._by_grapheme = bool(names & _COMPOSING), [s["type"] for s in steps] == ["Precompiled"]
        self._reorders = bool(names & {"NFD", "NFKD"}) or any(map(_strips_accents, steps))
        self._parts_signs = not self._composes and not self._left_out and "Whitespace" not in kinds
        self._left_out |= {_MARK} if metaspace else set()

        self._known: set[str] | None = None  # The characters that the model can spell, if it has no id for the rest.
        if model["type"] == "Unigram" and (model["byte_fallback"] or model["unk_id"] is None):
            self._known = {piece for piece, _ in model["vocab"] if len(piece) == 1}
            self._left_out |= set("" if model["unk_id"] is None else model["vocab"][model["unk_id"]][0][:1])
            self.spelled &= _MARK in self._known or not metaspace
        _require(model["type"] != "WordPiece" or model["unk_token"] in model["vocab"], "it has no unknown token")

        spec = {"normalizer": {"type": "Sequence", "normalizers": steps}, "pre_tokenizer": next(iter(splitting), None)}
        parts = tokenizers.Tokenizer.from_str(json.dumps(spec | {"model": {"type": "BPE", "vocab": {}, "merges": []}}))
        self._normalize, self._splitter = parts.normalizer.normalize_str, parts.pre_tokenizer
        for pair in ["\r\n", *(chr(code) + " " for code in _PREPENDED)] if "Precompiled" in names else []:
            whole, apart = self._normalize(pair), "".join(map(self._normalize, pair))
            _require(whole == apart or (whole, apart) == (" ", "  "), "its normalizer takes away white space")

    def describe(self, character: str) -> Character:
        normal = self._normalize(character)
        if self.drops_space:
            words = [word for word, _ in self._splitter.pre_tokenize_str(f"a{normal}a")]
            symbols = [symbol for word in words for symbol in (BREAK, *map(ord, word))][2:-1]
            white, odd = symbols == [BREAK], False
        else:
            white = normal == " "
            symbols = [BREAK] if white else list(map(ord, normal))
            odd = not white and (not normal or " " in normal or (self._strips and any(map(str.isspace, normal))))
        odd = odd or not self._left_out.isdisjoint(normal)
        kind, reach = _PLAIN, 0
        if self._attaches(character, normal):
            kind, reach = _ATTACHED, _GRAPHEME_BYTES - len(character.encode()) if self._by_grapheme else AFTER_ANY
        elif odd:
            kind = _OTHER
        elif white:
            kind = _LINE if character in "\t\r\n" else _SPACE
        elif self._parts_signs and symbols[:1] == [BREAK] == symbols[-1:]:
            kind = _ALONE
        if white and not self.drops_space:
            reach = AFTER_ANY  # What becomes of a run of spaces depends on the steps that were set aside.
        unknown = self._known is not None and not self._known.issuperset(chr(s) for s in symbols if s != BREAK)
        return Character(kind, symbols, ALWAYS if odd or unknown or not self.spelled else reach)

    def _attaches(self, character: str, normal: str) -> bool:
        """Whether the normalizer may compose it with what is before it, or move it there."""
        if self._composes:
            return any(map(_may_combine, character + unicodedata.normalize("NFKD", character)[0] + normal[:1]))
        return self._reorders and any(unicodedata.combining(c) or unicodedata.category(c) == "Cn" for c in normal[:1])


def _strips_accents(step: Spec) -> bool:
    setting = "lowercase" if step.get("strip_accents") is None else "strip_accents"
    return step["type"] == "BertNormalizer" and bool(step[setting])


def _may_combine(character: str) -> bool:
    """Marks, joiners, Hangul's vowels and final consonants, skin tones, and what Python does not know."""
    if unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf", "Cn"):
        return True
    return "\u1160" <= character <= "\u11ff" or "\U0001f3fb" <= character <= "\U0001f3ff"
