"""Each example as it is written, over made-up rows in the real layout."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.support.formats import encoded, parquet
from tests.support.hub import TOKEN, card
from tests.support.text import code, prose

EXAMPLES = Path(__file__).parents[2] / "examples"
LANGUAGES = ["python", "javascript", "java", "cpp", "rust"]
HEADERS = {
    "": {},
    "<reponame>a/b\n": {"reponame": "a/b"},
    "<filename>x/y.py<gh_stars>1-10\n": {"filename": "x/y.py", "gh_stars": "1-10"},
    "<reponame>a/b<filename>z<gh_stars>0\n": {"reponame": "a/b", "filename": "z", "gh_stars": "0"},
}


def example(corpus, name):
    shutil.copy(EXAMPLES / f"{name}.yaml", corpus.file)
    return corpus


def starcoder_files():
    def rows(language, number):
        return [
            {"content": f"{header}<p> {language} {number}\n", "id": header, "max_stars_count": 3} for header in HEADERS
        ]

    return {
        f"{language}/train-{number:05}-of-00059.parquet": parquet(rows(language, number) * 10)
        for language in [*LANGUAGES, "go"]
        for number in range(59)
    }


def test_starcoderdata(corpus, hub, monkeypatch):
    hub.publish("bigcode/starcoderdata", starcoder_files() | {"README.md": b"Made up."}, gated=True)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    example(corpus, "starcoderdata").build("chunks")
    assert Counter(name.partition("/")[0] for name in hub.downloaded()) == dict.fromkeys(LANGUAGES, 3)
    sizes = Counter(corpus.rows("partition"))
    assert all(sizes[language] == pytest.approx(0.05 * 59 * 40, abs=5) for language in LANGUAGES)
    for partition, text, meta in corpus.rows("partition", "text", "meta"):
        meta = json.loads(meta)
        assert text.startswith(f"<p> {partition} ")
        assert meta == {"id": meta["id"], "max_stars_count": 3} | HEADERS[meta["id"]]


def test_wikipedia(corpus, hub):
    texts = {language: prose(6, seed=language) for language in ("en", "de", "ja", "sw", "fr")}
    files = {
        "README.md": card({f"20231101.{language}": {"train": f"20231101.{language}/train-*"} for language in texts})
    }
    for language, articles in texts.items():
        for number in range(2):
            rows = [{"id": "1", "url": "u", "title": "T", "text": text} for text in articles[3 * number :][:3]]
            files[f"20231101.{language}/train-{number:05}-of-00002.parquet"] = parquet(rows)
    hub.publish("wikimedia/wikipedia", files)
    example(corpus, "wikipedia").build("chunks")
    del texts["fr"]
    assert corpus.rows("partition", "text") == [
        (f"wiki-{name}", text) for name in sorted(texts) for text in texts[name]
    ]


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_domain_expert(corpus, hub, whole):
    splits = {"train/00.jsonl.zst": "train", "train/01.jsonl.zst": "train"}
    for folder, split in (("val", "validation"), ("test", "test")):
        splits |= {f"{folder}/{kind}_01.jsonl.zst": f"{split}_{kind}" for kind in ("pile", "domain")}
    hub.publish("your-name/uspto", {name: encoded(name, prose(50, seed=name)) for name in splits})
    example(corpus, "domain_expert")
    corpus.run("build") if whole else corpus.build("chunks")
    assert dict(corpus.rows("source_file", "split")) == splits


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_pile(corpus, whole):
    for name in ("train/00.jsonl.zst", "val.jsonl.zst", "test.jsonl.zst"):
        rows = [
            {"text": text, "meta": {"pile_set_name": domain}}
            for domain, texts in {"Github": code(9, seed=name), "Wikipedia (en)": prose(9, seed=name)}.items()
            for text in texts
        ]
        corpus.write(f"pile/{name}", encoded(name, rows))
    example(corpus, "pile")
    corpus.run("build", "--partition", "pile-github") if whole else corpus.build("chunks")
    assert Counter(corpus.rows("partition", "split")) == {
        (key, split): 9 for key in ("pile-github", "pile-wikipedia-en") for split in ("train", "validation", "test")
    }


def test_code_folder(corpus):
    for name in ("a.py", "tests/b.py", "src/c.rs", "vendor/d.rs", "target/e.rs", "README.md", ".venv/f.py"):
        corpus.write(f"project/{name}", name)
    corpus.write("project/.gitignore", "/target\n")
    example(corpus, "code_folder").build("selection")
    assert corpus.rows("text") == ["README.md", "a.py", "tests/b.py", "src/c.rs"]
