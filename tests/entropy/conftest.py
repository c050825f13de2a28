from importlib.util import find_spec

import pytest

# A bare GPU node has only what the models need.
NEEDS = dict.fromkeys(["test_pretrained.py", "test_assets.py", "test_upgrades.py"], "dagster")
NEEDS["test_rules.py"] = "hypothesis"
collect_ignore = [file for file, package in NEEDS.items() if not find_spec(package)]


def within_window(layer, arguments, options):
    states = arguments[0]
    causal = states.new_ones(states.shape[1], states.shape[1], dtype=bool).tril()
    return arguments, options | {"attention_mask": causal.triu(1 - 512)[None, None]}


@pytest.fixture(scope="session")
def blt():
    """`transformers`' own entropy model, with random weights that make it confident in some places and not others."""
    import torch

    pytest.importorskip("transformers")
    from transformers.models.blt.configuration_blt import BltPatcherConfig
    from transformers.models.blt.modeling_blt import BltPatcher

    torch.set_num_threads(1)
    torch.manual_seed(0)
    config = BltPatcherConfig(
        hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=256, attn_implementation="sdpa"
    )
    model = BltPatcher(config).eval().requires_grad_(False)
    if not getattr(config, "sliding_window", None):  # As in 5.17, which would attend to the whole segment.
        for layer in model.layers:
            layer.register_forward_pre_hook(within_window, with_kwargs=True)
    for name, weight in model.named_parameters():
        weight.normal_(1 if "norm" in name else 0, 0.5 if "lm_head" in name else 0.25)
    return model


@pytest.fixture(scope="session")
def stored(blt):
    """Its shape and weights, as they are stored."""
    from data_assets.entropy.sizes import Shape
    from tests.entropy.checkpoints import released_weights

    return Shape(32, 2, 2, 256), {key: tensor.numpy() for key, tensor in released_weights(blt).items()}
