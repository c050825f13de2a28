import ast
import io
import re
import tokenize
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from data_assets.config.tokenizers import Tokenizer
from data_assets.tokenization.encoding import Encoder
from data_assets.tokenization.structure import grammar
from data_assets.tokenization.structure.labelling import label_tokens
from data_assets.tokenization.structure.languages import LABELS, LANGUAGES
from data_assets.tokenization.training import train_tokenizer
from tests.support.text import code, prose
from tests.support.workspace import work_done

NAMES = list(LABELS)

# Each mark gives a stretch of the code, and the label and depth that it must get.
SAMPLES = {
    "python": """‹from|import|0› a ‹import|import|0› b
‹@cache|decorator|0›
‹async|async|0› ‹def|function_def|0› ‹größe|function_def|0›‹(|delimiter|0›‹x|none|1›):
    ‹# if 語 (|comment|1›
    ‹global|global|1› g; ‹nonlocal|nonlocal|1› n
    y ‹=|assignment|1› ‹"((🙂"|string|1› ‹+|operator|1› a.b.‹c|call|1›([‹1.5|number|3›]‹)|delimiter|1›
    ‹if|if|1› y: ‹raise|raise|2› E
    ‹elif|elif|1› x ‹not|operator|1› ‹in|operator|1› y: ‹yield|yield|2› ‹await|await|2› ‹x|none|2›
    ‹else|else|1›: ‹assert|assert|2› (‹lambda|lambda|3›: ‹z|none|3›)
    ‹for|for|1› i ‹in|for|1› y:
        ‹while|while|2› i: ‹break|break|3›
        ‹with|with|2› i: ‹continue|continue|3›
    ‹try|try|1›: pass
    ‹except|except|1› E: ‹return|return|2›
‹class|class_def|0› ‹A|class_def|0›: pass
""",
    "javascript": """‹import|import|0› x from ‹'y'|string|0›;
‹function|function_def|0› ‹f|function_def|0›(a) { ‹/* if ( */|comment|1›
  ‹try|try|1› { a.‹b|call|2›(‹/[(]/|string|3›, ‹`{`|string|3›) } ‹catch|except|1› (e) { ‹throw|raise|2› e }
  ‹return|return|1› (n) ‹=>|lambda|1› n ‹>=|operator|1› ‹2|number|1›; }
‹class|class_def|0› A { ‹m|function_def|1›() { ‹this|none|2›.x ‹??=|assignment|2› <p‹>|delimiter|2›hi</p> } }""",
    "java": """‹import|import|0› a.B;
‹class|class_def|0› ‹A|class_def|0› { ‹@Override|decorator|1› List‹<|delimiter|1›B> ‹m|function_def|1›(int i) {
  ‹if|if|2› (i ‹<|operator|3› ‹0x1F|number|3›) ‹throw|raise|2› new ‹E|call|2›(‹'('|string|3›); ‹// for {|comment|2›
  ‹return|return|2› a.‹b|call|2›(x ‹->|lambda|3› x); } }""",
    "cpp": """‹#include|import|0› ‹<vector>|string|0›
template <‹class|none|0› T> ‹struct|class_def|0› S {};
int S::‹f|function_def|0›(std::vector‹<|delimiter|1›int> v) { ‹for|for|1› (auto x : v) { p->‹g|call|2›(‹1u|number|3›); }
  auto l ‹=|assignment|1› ‹[&]|lambda|1›() { ‹return|return|2› ‹R"({)"|string|2›; }; ‹// if|comment|1›
}""",
    "go": """package p
‹import|import|0› ‹"fmt"|string|0›
type ‹T|class_def|0› struct {}
‹func|function_def|0› ‹f|function_def|0›() { x ‹:=|assignment|1› ‹`{`|string|1›; ‹go|async|1› ‹func|lambda|1›() {}()
  ‹for|for|1› range x { fmt.‹Println|call|2›(‹1|number|3›) } ‹// if|comment|1›
}""",
    "rust": """‹use|import|0› a::b;
#[‹derive|decorator|1›(Debug)] ‹struct|class_def|0› S;
‹fn|function_def|0› ‹f|function_def|0›<'a>(x: &'a u8) { let y ‹=|assignment|1› a::‹g|call|1›(‹'('|string|2›)‹?|try|1›;
  ‹loop|while|1› { ‹println!|call|2›(‹"{"|string|3›, ‹1u8|number|3›); ‹break|break|2› } ‹/// if|comment|1›
}""",
    "sql": """‹WITH|with|0› x AS (SELECT ‹count|call|1›(‹a|none|2›), ‹'('|string|1› FROM t
WHERE a ‹=|operator|1› ‹1.5|number|1›)
SELECT ‹CASE|if|0› ‹when|if|1› a THEN 1 ‹ELSE|else|1› 2 END ‹FROM|none|0› x; ‹-- if (|comment|0›
UPDATE t SET a ‹=|assignment|0› 1; CREATE ‹TABLE|class_def|0› u (a int);""",
}
MARK = re.compile(r"‹([^|]*)\|(\w+)\|(\d+)›")


@pytest.fixture(scope="module")
def bytewise(tmp_path_factory):
    """A tokenizer with `<s>` and then a token for each byte."""
    folder = tmp_path_factory.mktemp("bytes")
    train_tokenizer([], Tokenizer(), folder)
    return Encoder(folder)


def label(encoder, text, language):
    """Labels by name, and depths, after the opening token."""
    (labels, depths), counts, _ = label_tokens(encoder, pa.array(["f((", text]), [language] * 2)
    assert labels[counts[0]] == depths[counts[0]] == 0
    return [NAMES[number] for number in labels[counts[0] + 1 :]], depths[counts[0] + 1 :].tolist()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("language", LANGUAGES)
def test_each_language_is_labelled_by_its_syntax(bytewise, language, newline):
    sample = SAMPLES[language].replace("\n", newline)
    labels, depths = label(bytewise, MARK.sub(r"\1", sample), language)
    for mark in MARK.finditer(sample):
        start = len(MARK.sub(r"\1", sample[: mark.start()]).encode())
        found = {(labels[at], depths[at]) for at in range(start, start + len(mark[1].encode()))}
        assert found == {(mark[2], int(mark[3]))}, mark[0]


def test_the_numbers_of_the_labels_are_fixed():
    assert [LABELS[name] for name in ("import", "comment", "indent", "nonlocal")] == [1, 14, 19, 32]


def test_real_python_agrees_with_pythons_own_tokenizer(bytewise):
    text = Path(ast.__file__).read_text().encode("ascii", "replace").decode()
    labels, depths = label(bytewise, text, "python")
    lines = np.cumsum([0, 0, *map(len, text.splitlines(keepends=True))])
    kinds = {tokenize.COMMENT: "comment", tokenize.STRING: "string", tokenize.NUMBER: "number"}
    depth = 0
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        depth -= token.type == tokenize.DEDENT or token.string in (")", "]", "}")
        at = lines[token.start[0]] + token.start[1]
        if token.type in kinds:
            assert labels[at] == kinds[token.type], token
        if token.string in ("def", "if", "for", "while"):
            assert depths[at] == depth, token
        depth += token.type == tokenize.INDENT or token.string in ("(", "[", "{")


def test_a_token_is_what_its_first_visible_byte_is(hub_encoder):
    encoder, text = hub_encoder("FacebookAI/roberta-base"), "if é:\n    return 'a  b'\nx = 1"
    tokens = encoder.reference.encode(text).tokens[1:]
    assert list(zip(tokens, *label(encoder, text, "python"), strict=True)) == [
        *[("if", "if", 0), ("ĠÃ©", "none", 0), (":", "delimiter", 0)],
        *[("Ċ", "none", 1), ("Ġ", "none", 1), ("Ġ", "none", 1), ("Ġ", "indent", 1), ("Ġreturn", "return", 1)],
        *[(token, "string", 1) for token in ("Ġ'", "a", "Ġ", "Ġb", "'")],
        *[("Ċ", "dedent", 0), ("x", "none", 0), ("Ġ=", "assignment", 0), ("Ġ1", "number", 0), ("</s>", "none", 0)],
    ]


def test_wordpiece_tokens_align_after_multibyte_text(hub_encoder):
    encoder, text = hub_encoder("google-bert/bert-base-uncased"), "# 日本語 🙂\ndef f(): return"
    labels = dict(zip(encoder.reference.encode(text).tokens[1:], label(encoder, text, "python")[0], strict=True))
    assert [labels[token] for token in ("語", "def", "return", "[SEP]")] == [
        "comment",
        "function_def",
        "return",
        "none",
    ]


def test_broken_code_keeps_the_labels_that_can_be_told(bytewise):
    text = "int f() { g(1; }\nint h() { return 2; }"
    labels, depths = label(bytewise, text, "cpp")
    assert (labels[text.index("return")], depths[text.index("return")]) == ("return", 1)


def test_depth_stops_at_31_however_deep_the_code(bytewise):
    depths = label(bytewise, "[" * 20_000 + "]" * 20_000, "javascript")[1]
    assert depths == [*range(31), *[31] * (40_000 - 62), *range(30, -1, -1)]


@pytest.mark.parametrize("text", ["/* " * 300_000, "a<" * 300_000, "1;" * 2_000_001], ids=["reread", "slow", "long"])
def test_a_pathological_file_gets_zeros_and_is_counted(bytewise, monkeypatch, text):
    monkeypatch.setattr(grammar, "_SECONDS_PER_BYTE", 0)
    columns, counts, unparsed = label_tokens(bytewise, pa.array([text, "1"]), ["cpp"] * 2)
    assert unparsed == 1 and not columns[:, : counts[0]].any() and columns[0, -1] == LABELS["number"]


def structure(workspace):
    query = "SELECT text, ast_types FROM documents JOIN structure USING (id)"
    return {row["text"]: row["ast_types"] for row in workspace.sql(query)}


def test_the_language_or_else_the_ending_picks_the_parser_and_prose_gets_zeros(workspace):
    python, words = [*code(20), "\n"], [*prose(20), "if (x) return 1"]
    workspace.write("a.jsonl", python)
    workspace.write("b.jsonl", words)
    mixed = {"m.RS": "fn m() {}", "n.go": "func n() {}", "rs": "fn rs() {}", "o.md": "fn o() {}"}
    for name, text in mixed.items():
        workspace.write(f"repo/{name}", text)
    sources = {"a": {"path": "a.jsonl", "language": "Py"}, "b": {"path": "b.jsonl", "language": "en"}}
    sources["repo"] = {"path": "repo", "files": "*"}
    workspace.configure(sources=sources, tokenizers={"bpe": {"vocab_size": 400, "structure": True}}).build("structure")
    whole = structure(workspace)
    assert {text for text, labels in whole.items() if any(labels)} == {*python[:-1], "fn m() {}", "func n() {}"}
    assert {labels[1] for labels in whole.values() if any(labels)} == {LABELS["function_def"]}

    sources["b"]["language"] = "C++"
    assert work_done(workspace.configure(sources=sources).build("structure")) == {"structure/bpe[b]": 1}
    whole = structure(workspace)
    assert whole["if (x) return 1"][1] == LABELS["if"]

    workspace.configure(tokenizers={"bpe": {"vocab_size": 400, "structure": True, "max_length": 9}}).build("structure")
    assert structure(workspace) == {text: labels[:9] for text, labels in whole.items()}
