"""The docs against the product."""

import io
import re
import shlex
from pathlib import Path

import pytest
import yaml
from warcio import StatusAndHeaders, WARCWriter

from data_assets.config.entropy import Entropy, Patches
from data_assets.config.mixtures import Mixture, Phase
from data_assets.config.project import Compute, Config
from data_assets.config.quality import Checks, CustomCheck
from data_assets.config.selection import Selection
from data_assets.config.sources import Source
from data_assets.config.steps import Step
from data_assets.config.tokenizers import Tokenizer
from tests.support.text import code, prose

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SECTIONS = {
    "Top level": Config,
    "`sources.NAME`": Source,
    "`steps.NAME`": Step,
    "`selection`": Selection,
    "`tokenizers.NAME`": Tokenizer,
    "`mixtures.NAME`": Mixture,
    "`mixtures.NAME.phases`": Phase,
    "`entropy`": Entropy,
    "`patches`": Patches,
    "`checks`": Checks,
    "`checks.custom.NAME`": CustomCheck,
    "`compute`": Compute,
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(("heading", "section"), SECTIONS.items())
def test_every_key_is_listed_with_its_default(heading, section):
    text = (ROOT / "docs/configuration.md").read_text().split(f"\n## {heading}\n")[1]
    rows = [
        line.split("|")[1:3] for line in re.search(r"\| Key .*?(\n\n|\n$)", text, re.DOTALL)[0].strip().splitlines()
    ]
    listed = {key: default.strip(" `") for keys, default in rows for key in re.findall(r"`(\w+)`", keys)}
    fields = {field.alias or name: field for name, field in section.model_fields.items()}
    assert listed.keys() == fields.keys()
    for key, shown in listed.items():
        default = fields[key].default
        if re.fullmatch(r"[\d.]+|true|false", shown) and default is not None:
            assert yaml.safe_load(shown) == default, key


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_configs_are_valid_and_links_lead_somewhere(page):
    for block in map(yaml.safe_load, blocks(page, "yaml")):
        Config.model_validate({"sources": {"a": {"path": "a"}}} | ({"selection": block} if "where" in block else block))
    for image in re.findall(r'<img src="(.*?)"', page.read_text()):
        assert (page.parent / image).exists(), image
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def crawl_of(pages):
    writer = WARCWriter(crawl := io.BytesIO())
    for page in pages:
        headers = StatusAndHeaders("200 OK", [("Content-Type", "text/html; charset=utf-8")], "HTTP/1.1")
        body = io.BytesIO(page.encode())
        writer.write_record(writer.create_warc_record("http://a.example/", "response", body, http_headers=headers))
    return crawl.getvalue()


@pytest.mark.slow
def test_the_readme_works_as_written(workspace, monkeypatch):
    pages = [f"<nav>Home</nav><article><p>{text} and the end</p></article>" for text in prose(2000)]
    workspace.write("crawl/0.warc.gz", crawl_of(pages))
    for number, text in enumerate(code(800)):
        workspace.write(f"repo/module_{number}.py", f"\t{text}")
    readme = ROOT / "README.md"
    (session,), (config,), (step, training) = (blocks(readme, language) for language in ("console", "yaml", "python"))
    workspace.write("data_assets.yaml", config)
    workspace.write("my_steps.py", step)
    for line in session.splitlines():
        prompt, program, *arguments = shlex.split(line, comments=True)
        assert (prompt, program) == ("$", "data-assets")
        workspace.run(*arguments)
    assert workspace.column("SELECT id FROM kept WHERE contains(text, chr(9)) OR contains(text, '<p>')") == []

    monkeypatch.chdir(workspace.root)
    names = {}
    exec(training, names)
    assert names["inputs"].shape == (8, 2048)
    assert names["patches"]["patch_lengths"].shape == (4, 512)
