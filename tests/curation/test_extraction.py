import random
import sys

import numpy as np
import pytest
from resiliparse.parse.html import HTMLTree

from data_assets.curation.builtin.extraction import ExtractHtml
from data_assets.curation.builtin.nesting import measure
from data_assets.curation.drop import Drop
from data_assets.errors import UserError

METHODS = ["resiliparse", "trafilatura"]
ARTICLE = [f"The harbour of Köln reopened on day {n} & the ferries ran again, to everyone's relief." for n in range(9)]


def numbered(markup, count):
    return "".join(markup.replace("#", str(number)) for number in range(count))


@pytest.mark.parametrize("method", METHODS)
def test_the_article_is_kept_and_the_rest_is_not(method):
    body = "".join(f"<p>{line.replace('&', '&amp;')}</p>" for line in ARTICLE)
    menu = f"<nav><ul>{numbered('<li><a href=/#>Menu #</a></li>', 9)}</ul></nav>"
    page = f"<html><script>a = '<p>Code'</script><body>{menu}<article>{body}</article><footer>Terms</footer></html>"
    extract = ExtractHtml(method)
    for _ in range(4):  # A page's text does not depend on the pages before it.
        assert list(filter(None, extract(page).splitlines())) == ARTICLE
    assert extract("") == extract("<html><script>a</script></html>") == Drop("no_text")


HOSTILE = {
    "large": ("too_large", lambda: "é" * 5_000_001),
    "nested": ("too_deep", lambda: "<div>" * 500_000),
    "end tags that close nothing": ("too_deep", lambda: "<span><div></span>" * 100_000),
    "end tags in comments": ("too_deep", lambda: "<div><!-- > </div> --><i a='></div>'></i>" * 100_000),
    "attributes": ("too_complex", lambda: f"<p {numbered('a#=1 ', 300_000)}>"),
    "bodies": ("too_complex", lambda: numbered("<body a#>", 100_000)),
    "names": ("too_complex", lambda: numbered("<i a#></i>", 200_000)),
    "options": ("too_complex", lambda: "<select>" + "<option selected>" * 50_000),
    "copies": ("too_complex", lambda: "<p>" + numbered("<b a=#>", 400) + "<p>x" * 50_000),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", HOSTILE)
def test_a_page_that_would_stall_the_parser_is_dropped_by_name(method, name):
    reason, page = HOSTILE[name]
    assert ExtractHtml(method)(page()) == Drop(reason)


@pytest.mark.parametrize(
    "markup",
    [
        "<p>Words #",
        "<p><font face=serif>Words #",
        "<li><b>Words #</li>",
        "<dt>Words<dd>#",
        "<h2>Words #</h3>",
        "<b><p>Words</b> #</p>",
        "<div><span>Words #</div>",
        "<a name=#>Words<br>",
        "<table><tr><td><font size=#>Words<td><div>#<tr><td>#</table>",
        "<svg><path d=# /><title>a</title><g><use/></g></svg>Words",
        "<script>a = '<div>'</script><!-- <div> -->Words<img alt='<div>'>",
    ],
)
def test_long_pages_of_careless_markup_are_kept(markup):
    assert "Words" in ExtractHtml()(numbered(markup, 2000))


def test_no_repeated_markup_nests_much_deeper_than_was_estimated():
    chance = random.Random(0)
    names = "a b font div p span li ul table tr td select option svg math form button h1 template object style x dd rt"
    forms = ["<{}>", "<{}>", "</{}>", "<{}/>", "<{} a=#>x"]
    for _ in range(500):
        tags = [chance.choice(forms).format(chance.choice(names.split())) for _ in range(chance.randint(1, 4))]
        page = numbered("".join(tags), 60)
        level, depth = [HTMLTree.parse(page).document], 0
        while level := [child for node in level for child in node.child_nodes]:
            depth += 1
        assert depth <= 10 + 5 * measure(np.frombuffer(page.encode(), np.uint8), 512, 10**9)[0], tags


def test_mistakes_say_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "trafilatura", None)
    with pytest.raises(UserError, match=r"pip install 'data-assets\[trafilatura\]'"):
        ExtractHtml("trafilatura")
    with pytest.raises(UserError, match="resiliparse or trafilatura"):
        ExtractHtml("soup")
