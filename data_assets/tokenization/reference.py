"""The `tokenizers` tokenizer whose ids a shard holds: the saved one, but that no text gives a special token."""

from pathlib import Path
from typing import Any

import msgspec
import tokenizers

_HIDDEN = "\uffff {} \uffff"


class _Model(msgspec.Struct):
    type: str = ""


class _Outline(msgspec.Struct):
    model: _Model
    added_tokens: list[dict[str, Any]] = []


def load_reference(folder: Path) -> tokenizers.Tokenizer:
    saved = (folder / "tokenizer.json").read_bytes()
    outline = msgspec.json.decode(saved, type=_Outline)
    # A special token of one character is needed as an ordinary piece.
    controls = {token["content"] for token in outline.added_tokens if token["special"] and len(token["content"]) > 1}
    if outline.model.type == "Unigram":  # It can spell every piece, so it need not be loaded to be asked.
        return _load(_hide(saved, controls))
    tokenizer = _load(saved)
    reachable = {
        text
        for text in controls - {tokenizer.model.unk_token}
        if tokenizer.token_to_id(text) in tokenizer.encode(f"{text} {text}\n{text}", add_special_tokens=False).ids
    }
    return _load(_hide(tokenizer.to_str().encode(), reachable)) if reachable else tokenizer


def token_name(reference: tokenizers.Tokenizer, token: int) -> str:
    """As the saved tokenizer has it."""
    before, after = _HIDDEN.split("{}")
    return (reference.id_to_token(token) or "?").removeprefix(before).removesuffix(after)


def _load(saved: bytes) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer.from_buffer(saved)
    tokenizer.encode_special_tokens = True
    if hasattr(tokenizer.post_processor, "trim_offsets"):
        tokenizer.post_processor.trim_offsets = False  # A token begins at its leading space.
    return tokenizer


def _hide(saved: bytes, texts: set[str]) -> bytes:
    """Give these tokens of the model names that no text has, and forget the merges that lead to or from them."""
    spec = msgspec.json.decode(saved)
    model, names = spec["model"], {text: _HIDDEN.format(text) for text in texts}
    if model["type"] == "Unigram":
        pieces = [piece for piece in model["vocab"] if piece[0] in names]
        names = {text: names[text] for text, _ in pieces}
        for piece in pieces:
            piece[0] = names[piece[0]]
    else:
        model["vocab"] = {names.get(text, text): number for text, number in model["vocab"].items()}
    if "merges" in model:
        model["merges"] = [pair for pair in model["merges"] if texts.isdisjoint([*pair, "".join(pair)])]
    for token in spec["added_tokens"]:
        token["content"] = names.get(token["content"], token["content"])
    return msgspec.json.encode(spec)
