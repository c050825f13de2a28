import gzip
import tracemalloc

import pytest

from data_assets.curation.builtin.urls import UrlFilter
from data_assets.curation.drop import Drop
from data_assets.errors import UserError

LISTS = {
    "domains": "bad.example\n# A comment\n\n*.Wild.example \n0.0.0.0 hosts.example # why\nhttps://site.example/\n"
    "bücher.example\n192.0.2.7\n::1 localhost",
    "urls": "ok.example/Page\nhttps://www.ok.example/a%20b?c=1#top\n",
    "words": "Casino\nfree money\n",
}
VERDICTS = {
    "domain": [
        "http://bad.example",
        "HTTPS://user:pw@A.b.BAD.example.:8080/x",
        "bad.example/x",
        "http://a.wild.example/",
        "http://hosts.example?x",
        "http://site.example/any",
        "http://xn--bcher-kva.example/",
        "http://Bücher.example/",
        "http://192.0.2.7/",
    ],
    "url": ["https://www.ok.example/Page/#part", "http://ok.example/a b?c=1"],
    "word": ["http://best-CASINO.example/", "http://ok.example/get_free%20money.html"],
    "no_url": [None, "", 7],
    None: [
        "http://notbad.example/bad.example",
        "http://bad.example.org/",
        "http://bad.example@ok.example/",
        "http://ok.example/page",
        "http://ok.example/Page/2",
        "http://ok.example/casinos/free/some/money",
        "http://[broken/",
    ],
}


@pytest.mark.parametrize(
    ("ending", "save"),
    [
        ("", str.encode),
        (".txt", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        (".txt", lambda text: text.encode("utf-16")),
        (".gz", lambda text: gzip.compress(text.encode())),
    ],
)
def test_lists_as_users_save_them(tmp_path, ending, save):
    for name, text in LISTS.items():
        (tmp_path / f"{name}{ending}").write_bytes(save(text))
    keep = UrlFilter(**{name: str(tmp_path / f"{name}{ending}") for name in LISTS})
    for reason, urls in VERDICTS.items():
        for url in urls:
            assert keep({"url": url}) == (Drop(reason) if reason else True), url


def test_many_domains_take_little_memory(tmp_path):
    for part in (0, 2):
        (tmp_path / str(part)).write_text("".join(f"d{number}.example\n" for number in range(part, 200_000, 4)))
    tracemalloc.start()
    keep = UrlFilter(domains=[str(tmp_path / "0"), str(tmp_path / "2")])
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 12 * 100_000
    for number in range(0, 200_000, 97):
        assert bool(keep({"url": f"http://www.d{number}.example/"})) == number % 2


def test_a_list_that_would_block_nothing_is_an_error(tmp_path):
    (path := tmp_path / "list").write_text("||ads.example^\n")
    for keys, message in [({}, "needs a block list"), ({"urls": f"{path}s"}, "lists"), ({"domains": str(path)}, "ads")]:
        with pytest.raises(UserError, match=message):
            UrlFilter(**keys)
