"""Reading a BLT entropy model from any of its three checkpoint layouts. Converting is renaming only."""

import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from data_assets.entropy.models import Weights
from data_assets.entropy.sizes import SEGMENT, Shape, ffn_width
from data_assets.entropy.transformer import Transformer, as_arrays
from data_assets.errors import UserError

Find = Callable[[str], Path | None]  # A checkpoint's file by its name, if it has one.

_PREFIX = "model.patcher."
_TRANSFORMERS_NAMES = {
    "tok_embeddings": "embed_tokens",
    "output": "lm_head",
    "attention_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    **{f"attention.w{letter}": f"self_attn.{letter}_proj" for letter in "qkvo"},
    **{f"feed_forward.w{number}": f"mlp.{name}_proj" for number, name in enumerate(["gate", "down", "up"], 1)},
}


def read_pretrained(name: str, find: Find) -> tuple[Shape, Weights]:
    try:
        shape, tensors, spell = _read_layout(find)
        return shape, _checked(shape, tensors, spell)
    except pickle.UnpicklingError:
        reason = "consolidated.pth is damaged, or holds objects other than tensors, which are never unpickled"
    except KeyError as error:
        reason = f"its settings or tensors have no {error}"
    except (ValueError, TypeError, EOFError, RuntimeError, SafetensorError) as error:
        reason = str(error).partition("\n")[0] or "a file is empty"
    raise UserError(f"cannot load an entropy model from {name}: {reason}")


def _read_layout(find: Find) -> tuple[Shape, dict[str, Tensor], Callable[[str], str]]:
    """The shape, the tensors, and how the layout spells the released model's names."""
    config = json.loads(path.read_bytes()) if (path := find("config.json")) else {}
    if "args" in config:
        return _native_shape(config["args"]), _read_tensors(_need(find, "model.safetensors")), str
    if "patcher_config" in config:
        files = {"model.safetensors"}
        if index := find("model.safetensors.index.json"):
            places = json.loads(index.read_bytes())["weight_map"]
            files = {Path(file).name for key, file in places.items() if key.startswith(_PREFIX)}
        tensors = {key: t for file in sorted(files) for key, t in _read_tensors(_need(find, file), _PREFIX).items()}
        return _transformers_shape(config["patcher_config"]), tensors, _transformers_name
    if params := find("params.json"):
        shape = _native_shape(json.loads(params.read_bytes())["entropy_model"])
        return shape, torch.load(_need(find, "consolidated.pth"), "cpu", weights_only=True)["model"], str
    raise ValueError("it has neither a params.json, nor a config.json with `args` or `patcher_config`")


def _need(find: Find, file: str) -> Path:
    if not (path := find(file)):
        raise ValueError(f"it has no {file}")
    return path


def _read_tensors(path: Path, prefix: str = "") -> dict[str, Tensor]:
    with safe_open(path, "pt") as stored:
        keys = stored.keys()
        return {key: stored.get_tensor(key) for key in keys if key.startswith(prefix)}


def _native_shape(settings: dict[str, Any]) -> Shape:
    given = {"ffn_dim_multiplier": 1, "multiple_of": 256, "sliding_window": 512, "rope_theta": 10_000, "norm_eps": 1e-5}
    given |= {key: value for key, value in dict(settings).items() if value is not None}
    dim, layers, heads, multiple_of = (int(given[key]) for key in ("dim", "n_layers", "n_heads", "multiple_of"))
    ffn_dim = ffn_width(dim, given["ffn_dim_multiplier"], multiple_of)
    return Shape(dim, layers, heads, ffn_dim, int(given["sliding_window"]), given["rope_theta"], given["norm_eps"])


def _transformers_shape(given: dict[str, Any]) -> Shape:
    dim, layers, heads = given["hidden_size"], given["num_hidden_layers"], given["num_attention_heads"]
    rope = given.get("rope_parameters") or given.get("rope_scaling") or {}
    if (kind := rope.get("rope_type", rope.get("type", "default"))) != "default":
        raise ValueError(f"its RoPE is of type {kind}, and only the default is supported")
    theta = rope.get("rope_theta", given.get("rope_theta", 10_000))
    window = given.get("sliding_window", 512) or SEGMENT
    return Shape(dim, layers, heads, given["intermediate_size"], window, theta, given.get("rms_norm_eps", 1e-5))


def _transformers_name(key: str) -> str:
    for native, renamed in _TRANSFORMERS_NAMES.items():
        key = key.replace(f"{native}.weight", f"{renamed}.weight")
    return _PREFIX + key


def _checked(shape: Shape, tensors: dict[str, Tensor], spell: Callable[[str], str]) -> Weights:
    if shape.layers > len(tensors):
        raise ValueError(f"its settings give {shape.layers} layers, but it has {len(tensors)} tensors")
    with torch.device("meta"):
        wanted = Transformer(shape).stored()
    names = {spell(key): key for key in wanted}
    faults = [f"{name} is missing" for name in names if name not in tensors][:3]
    faults += [f"{name} is not one of the model's tensors" for name in tensors if name not in names][:3]
    if faults:
        raise ValueError("; ".join(faults))
    for name, key in names.items():
        if tensors[name].shape != wanted[key].shape:
            raise ValueError(f"{name} is {list(tensors[name].shape)}, and should be {list(wanted[key].shape)}")
        if not tensors[name].isfinite().all():
            raise ValueError(f"{name} holds values that are not finite")
    return as_arrays({key: tensors[name] for name, key in names.items()})
