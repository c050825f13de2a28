"""Seeing what steps do: the sample, the funnel, and the recipes that come with the product."""

import io
import re
import shutil
from pathlib import Path

import yaml
from warcio import StatusAndHeaders, WARCWriter

from tests.support.text import prose

EXAMPLES = Path(__file__).parents[2] / "examples"
ARTICLE = [
    "The harbour town wakes early, and the fishing boats are gone before the sun has cleared the hills.",
    "Visitors who come by train should walk down to the old market, where stalls open at seven.",
    "A small museum beside the church tells the story of the great storm that once flooded every street.",
    "In winter most hotels close, but two family inns stay open for those who like quiet weather.",
    "Questions about rooms can be sent to keeper@harbour-inn.org, which is read each morning.",
    "Nobody should leave without trying the smoked herring that has made this coast famous.",
]


def test_a_sample_shows_the_funnel_and_keeps_nothing(workspace):
    shutil.copytree(EXAMPLES / "own_step", workspace.root, dirs_exist_ok=True)
    rows = ["> old \x1b[2J", "> asked\nanswered in full", "again " * 20, "all is well", "never read"]
    workspace.write("notes/a.jsonl", rows)
    before = set(workspace.root.rglob("*"))
    shown = workspace.run("build", "--sample", "4").stdout
    assert set(workspace.root.rglob("*")) == before
    funnel = re.findall(r"^(\w+) +(\d+) +\d+ bytes", shown, re.MULTILINE)
    assert funnel == [("chunks", "4"), ("unquoted", "3"), ("style", "3"), ("varied", "2"), ("selection", "2")]
    assert "dropped 1 as unquoted_only_quotes" in shown
    assert "- > asked" in shown
    assert "'distinct_words': 0.05" in shown
    assert "\x1b" not in shown


def test_a_sample_of_many_files_has_as_many_documents_as_were_asked_for(workspace):
    for number, text in enumerate(prose(30)):
        workspace.write(f"a/{number}.md", text)
    workspace.configure(sources={"a": {"path": "a", "files": "*.md"}}, steps={"no": {"where": "false"}})
    workspace.configure(selection={"dedup": "exact", "dedup_scope": "all"})
    assert re.search(r"^no +0 +0 bytes +12", workspace.run("build", "--sample", "12").stdout, re.MULTILINE)


def test_init_writes_fineweb_for_a_crawl_and_it_gives_clean_text(workspace):
    german = "Der Wärter zählte am Abend jede Laterne am Hafen, und dann ging er müde nach Hause."
    writer = WARCWriter(crawl := io.BytesIO())
    for lines in (ARTICLE, ARTICLE, [german], ARTICLE[:1]):
        page = f"<nav><a href=/>Home</a></nav><article>{''.join(f'<p>{line}</p>' for line in lines)}</article>"
        headers = StatusAndHeaders("200 OK", [("Content-Type", "text/html; charset=utf-8")], "HTTP/1.1")
        body = io.BytesIO(page.encode())
        writer.write_record(writer.create_warc_record("http://a.example/", "response", body, http_headers=headers))
    workspace.write("crawl/0.warc.gz", crawl.getvalue())
    workspace.run("init", "crawl")
    assert yaml.safe_load(workspace.file.read_text()) == yaml.safe_load((EXAMPLES / "fineweb.yaml").read_text())
    workspace.build("selection")
    expected = "\n".join(ARTICLE).replace("keeper@harbour-inn.org", "email@example.com")
    assert workspace.column("SELECT text FROM kept") == [expected]
    assert sorted(workspace.column("SELECT reason FROM dropped")) == ["duplicate", "english", "repetition_top_4gram"]
    assert re.search(r"crawl +english +4 +3 ", workspace.run("status").stdout)

    workspace.file.unlink()
    workspace.write("repo/a.py", "x = 1\n")
    workspace.write("repo/b.py", "x = 1\n")
    workspace.run("init", "crawl", "repo")
    workspace.build("selection")
    assert workspace.column("SELECT text FROM kept ORDER BY text") == [expected, "x = 1\n", "x = 1\n"]
