import numpy as np
import pytest
from transformers import AutoTokenizer

from data_assets.config.tokenizers import SPECIAL_TOKENS
from data_assets.store.refs import Node
from data_assets.tokenization import encoding
from tests.support.text import code, prose

AWKWARD = ["", " ", "\r\n\r\n", "a\x00b\u2028c", "ｆｕｌｌ e\u0301 👩\u200d💻", "long " * 9000, "x" * 30000]
CONTROL = "a </s> b <s><|endoftext|> [SEP] <pad>"


def tokenizer_folder(workspace, name):
    store = workspace.store
    return store.objects.path(store.current(Node(f"tokenizer/{name}")).parts[0].files["tokenizer"])


def stored(workspace):
    return {row["text"]: row["input_ids"] for row in workspace.sql("FROM documents JOIN shards USING (id)")}


def test_a_trained_tokenizer_loads_and_agrees_with_the_shards(small):
    small.write("prose/b.jsonl", [*AWKWARD, CONTROL])
    small.build("shards")
    folder = tokenizer_folder(small, "bpe")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert encoding.Encoder(folder).method == "fastokens"
    assert tokenizer.convert_ids_to_tokens(list(range(26))) == list(SPECIAL_TOKENS)
    assert (len(tokenizer), tokenizer.eos_token_id) == (400, 2)
    for text, ids in stored(small).items():
        assert ids == tokenizer(text, split_special_tokens=True)["input_ids"]
        assert ids[0] == 1 and min(ids[1:], default=26) >= 26
        assert tokenizer.decode(ids[1:]) == text


@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "sentence-transformers/all-MiniLM-L6-v2", "google-t5/t5-small"]
)
def test_pretrained_ids_are_the_hubs_and_text_is_never_a_control_token(workspace, name):
    texts = [*AWKWARD, *code(5), *prose(5)]
    workspace.write("a.jsonl", [*texts, CONTROL])
    workspace.configure(sources={"a": {"path": "a.jsonl"}}, tokenizers={"t": {"pretrained": name}}).build("shards")
    tokenizer, shards = AutoTokenizer.from_pretrained(name), stored(workspace)
    assert {text: shards[text] for text in texts} == {text: tokenizer(text)["input_ids"] for text in texts}
    controls = [token for token in shards[CONTROL] if token in {*tokenizer.all_special_ids} - {tokenizer.unk_token_id}]
    assert controls == tokenizer("")["input_ids"]


def test_a_folder_is_pinned_by_its_content(small):
    small.build("tokenizer")
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder(small, "bpe"))
    tokenizer.save_pretrained(small.root / "mine")
    small.configure(tokenizers={"mine": {"pretrained": "mine"}}).build("shards")
    (small.root / "mine").rename(small.root / "renamed")
    small.configure(tokenizers={"mine": {"pretrained": "renamed"}})
    assert small.states()["shards/mine[code]"].condition == "fresh"
    tokenizer.add_tokens(["def "])
    tokenizer.save_pretrained(small.root / "renamed")
    small.build("shards")
    assert small.column("SELECT max(max_id) FROM shard_stats") == [400]


def test_max_length_cuts_and_counts(small):
    small.build("shards")
    whole = stored(small)
    outcomes = small.configure(tokenizers={"bpe": {"vocab_size": 400, "max_length": 50}}).build("shards")
    assert stored(small) == {text: ids[:50] for text, ids in whole.items()}
    cut = sum(outcomes[f"shards/bpe[{key}]"].state.manifest.counts["truncated"] for key in ("code", "prose"))
    assert cut == sum(len(ids) > 50 for ids in whole.values()) > 0


def test_an_encoder_that_strays_fails_the_build_and_its_work_is_not_kept(small, monkeypatch):
    honest = encoding.Encoder.encode

    def astray(self, texts):
        ids, lengths = honest(self, texts)
        return np.roll(ids, 1), lengths

    with monkeypatch.context() as patch:
        patch.setattr(encoding.Encoder, "encode", astray)
        assert "matches_reference" in small.try_build("shards")["shards/bpe[code]"].state.reason
    small.build("shards")


def test_max_length_keeps_the_closing_token_as_tokenizers_does(workspace):
    name, texts = "google-bert/bert-base-uncased", [*AWKWARD, *prose(30, words=10)]
    workspace.write("a.jsonl", texts)
    workspace.configure(sources={"a": {"path": "a.jsonl"}}, tokenizers={"t": {"pretrained": name, "max_length": 12}})
    counts = workspace.build("shards")["shards/t[a]"].state.manifest.counts
    tokenizer = AutoTokenizer.from_pretrained(name)
    expected = tokenizer(texts, truncation=True, max_length=12)["input_ids"]
    assert stored(workspace) == dict(zip(texts, expected, strict=True))
    assert counts["ended"] == len(texts)
    assert counts["unknown"] == sum(ids.count(tokenizer.unk_token_id) for ids in expected) > 0
    workspace.configure(tokenizers={"t": {"pretrained": name, "max_length": 2}})
    assert "max_length must be above 2" in workspace.try_build("shards")["shards/t[a]"].state.reason
