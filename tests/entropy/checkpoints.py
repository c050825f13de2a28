"""A `BltPatcher`'s answers, and its weights in each layout that they are published in."""

import json

import numpy as np
import torch
from safetensors.torch import save_file

from tests.entropy.oracles import tokens_of

SETTINGS = {"dim": 32, "n_layers": 2, "n_heads": 2, "max_seqlen": 8192, "ffn_dim_multiplier": 1.0, "vocab_size": 260}
RENAMED = {
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "self_attn.q_proj": "attention.wq",
    "self_attn.k_proj": "attention.wk",
    "self_attn.v_proj": "attention.wv",
    "self_attn.o_proj": "attention.wo",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.up_proj": "feed_forward.w3",
    "mlp.down_proj": "feed_forward.w2",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
}


def blt_entropies(blt, document, reset_at_newline=False):
    segments = []
    for index, token in enumerate(tokens_of(document)):
        if index % 8192 == 0 or (reset_at_newline and token == 14):
            segments.append([])
        segments[-1].append(token)
    return np.concatenate([blt(torch.tensor([segment]))[0][0].numpy() for segment in segments])


def released_weights(blt):
    weights = blt.state_dict()
    for old, new in RENAMED.items():
        weights = {key.replace(old, new): tensor for key, tensor in weights.items()}
    return weights


def write_checkpoint(blt, layout, folder, edit=dict):
    folder.mkdir(parents=True, exist_ok=True)
    if layout == "native":
        (folder / "params.json").write_text(json.dumps({"entropy_model": SETTINGS | {"sliding_window": 512}}))
        torch.save({"model": edit(released_weights(blt))}, folder / "consolidated.pth")
    elif layout == "hub":
        (folder / "config.json").write_text(json.dumps({"args": SETTINGS}))
        save_file(edit(released_weights(blt)), folder / "model.safetensors")
    else:
        (folder / "config.json").write_text(json.dumps({"model_type": "blt", "patcher_config": blt.config.to_dict()}))
        weights = edit({f"model.patcher.{key}": tensor for key, tensor in blt.state_dict().items()})
        places = {key: f"model-{index % 2}.safetensors" for index, key in enumerate(weights)}
        if layout == "transformers":
            places = dict.fromkeys(weights, "model.safetensors")
        else:
            index = {"weight_map": places | {"lm_head.weight": "not-needed.safetensors"}}
            (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        for file in set(places.values()):
            inside = {key: tensor for key, tensor in weights.items() if places[key] == file}
            save_file(inside | {"model.other.weight": torch.ones(3)}, folder / file)
    return folder
