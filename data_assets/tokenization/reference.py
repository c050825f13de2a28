"""A tokenizer as the `tokenizers` library runs it, set so that no text becomes a control token."""

import json
from pathlib import Path

import tokenizers


def load_reference(folder: Path) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    if reachable := _reachable_controls(tokenizer):
        tokenizer = _hide(tokenizer, reachable)
        tokenizer.encode_special_tokens = True
    if hasattr(tokenizer.post_processor, "trim_offsets"):
        tokenizer.post_processor.trim_offsets = False  # A token begins at its leading space.
    return tokenizer


def _reachable_controls(tokenizer: tokenizers.Tokenizer) -> set[int]:
    """The special tokens that the model also has as ordinary pieces. One of a single character is needed as such."""
    added = tokenizer.get_added_tokens_decoder()
    controls = {number: token.content for number, token in added.items() if token.special and len(token.content) > 1}
    if isinstance(tokenizer.model, tokenizers.models.Unigram):
        return {number for number in controls if tokenizer.model.id_to_token(number)}
    return {
        number
        for number, text in controls.items()
        if text != tokenizer.model.unk_token
        and number in tokenizer.encode(f"{text} {text}\n{text}", add_special_tokens=False).ids
    }


def _hide(tokenizer: tokenizers.Tokenizer, numbers: set[int]) -> tokenizers.Tokenizer:
    """Give these tokens names that no text has, and forget the merges that lead to or from them."""
    spec = json.loads(tokenizer.to_str())
    model, hidden = spec["model"], set()
    for token in spec["added_tokens"]:
        if token["id"] in numbers:
            hidden.add(old := tokenizer.model.id_to_token(token["id"]))
            token["content"] = new = f"\uffff {old} \uffff"
            if model["type"] == "Unigram":
                model["vocab"][token["id"]][0] = new
            else:
                model["vocab"][new] = model["vocab"].pop(old)
    if "merges" in model:
        model["merges"] = [pair for pair in model["merges"] if hidden.isdisjoint([*pair, "".join(pair)])]
    return tokenizers.Tokenizer.from_str(json.dumps(spec))
