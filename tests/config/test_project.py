import pytest

from data_assets.config.project import load_config
from data_assets.errors import UserError


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "sources: this key is required"),
        ("source: {a: {path: a}}", "unknown key 'source'; did you mean 'sources'"),
        ("sources: {a: {pth: a}}", "sources.a: unknown key 'pth'; did you mean 'path'"),
        ("sources: {../a: {path: a}}", "cannot name a partition"),
        ("sources: {a: {path: a}, A: {path: b}}", "differ only in case"),
        ("sources:\n  a: {path: a}\n  a: {path: b}", "'a' is given twice"),
        ("sources: {a: {path: 'sftp://me:123/abc@host/a.jsonl'}}", "unclear where this URL's password ends"),
        ("sources: {a: {path: 'sftp://me:p@ss/word@host/a.jsonl'}}", "unclear where this URL's password ends"),
        ("sources: [docs]", "sources: give each one a name"),
        ("sources: {a: {path: [a, b]}}", "a source has one path"),
        ("sources: {a: {path: a}}\ntokenizers: {pretrained: x}", "tokenizers: give each one a name"),
        ("sources: {a: {path: a}}\nmax_reject_rate: 1", "it belongs under checks$"),
        ("sources: {a: {path: a}}\nvocab_size: 500", "it belongs under tokenizers.NAME$"),
        ("sources: {a: {path: a, dedup: near}}", "it belongs under selection$"),
        ("sources: [", "not valid YAML"),
        ("steps: {a: {where: bytes IN (1, 2)}}", "put quotes around a value"),
        ("steps: {a: {where: contains(text, 'b')}}", "put quotes around a value"),
        ("steps: {a: {filter: gopher, min_words: 3}}", "settings go under `with`"),
        ("steps: {my step: {map: c4}}", "steps.my step: this cannot be a name"),
        ("mixtures: {m: {phases: {tokens: 5}}}", "phases: must be a list"),
        ("mixtures: {m: {phases: [{tokens: 5}]}}", r"phases\[1\].weights: this key is required$"),
        ("mixtures: {m: {phases: []}}", "phases: must have at least 1 item, not 0"),
        ("compute: {ray: local}", "compute.ray: must be auto, or the HOST:PORT"),
        ("sources: {a: {path: a}}\ntokenizers: {t: {vocab_size: 100}}", "at least 282"),
        ("sources: {a: {path: a}}\ntokenizers: {t: {pretrained: x, vocab_size: 500}}", "cannot go with pretrained"),
        ("sources: {a: {path: a}}\ntokenizers: {t: {special_tokens: ['<x>']}}", "set eos_token"),
    ],
)
def test_a_mistake_is_named(workspace, text, message):
    with pytest.raises(UserError, match=message):
        load_config(workspace.write("data_assets.yaml", text))


def test_names_that_yaml_would_convert_stay_names(workspace):
    text = "sources: {no: {path: a, language: no}, 010: {path: a}, c: {path: a}, c++: {path: a}, 'c#': {path: a}}"
    config = load_config(workspace.write("data_assets.yaml", text))
    assert list(config.sources) == ["no", "010", "c", "c++", "c#"]
    assert config.sources["no"].language == "no"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_is_read(workspace, encoding):
    file = workspace.write("sub/data_assets.yaml", "sources:\r\n  a: {path: größe}\r\n".encode(encoding))
    config = load_config(file)
    assert config.resolve(config.sources["a"].path) == workspace.root / "sub/größe"
