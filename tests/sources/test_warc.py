"""WARC and WET files, written by hand, by warcio and by wget."""

import gzip
import io
import shutil
import subprocess
import threading
import tracemalloc
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import accumulate

import brotli
import pytest
import zstandard
from warcio import ArchiveIterator, StatusAndHeaders, WARCWriter

from data_assets.errors import UserError

DATE = "2024-05-01T10:00:00Z"
PAGE = "<html><body><p>Grüße aus Köln</p></body></html>"
HTML = "Content-Type: text/html; charset=utf-8"


def record(kind, block, *headers, content_type="application/http; msgtype=response"):
    lines = ["WARC/1.0", f"WARC-Type: {kind}", f"WARC-Date: {DATE}", "WARC-Target-URI: http://a.example/", *headers]
    lines += [f"Content-Length: {len(block)}", f"Content-Type: {content_type}", "", ""]
    return "\r\n".join(lines).encode() + block + b"\r\n\r\n"


def response(body, *headers, status="200 OK", warc=()):
    return record("response", "\r\n".join([f"HTTP/1.1 {status}", *headers, "", ""]).encode() + body, *warc)


def chunked(body):
    pieces = [body[start : start + 11] for start in range(0, len(body), 11)]
    return b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])


def texts(rows):
    return [text for _, text, _ in rows]


REQUEST = record("request", b"GET / HTTP/1.1\r\nHost: a.example\r\n\r\n")
GOOD = response(PAGE.encode(), HTML)


def test_a_crawl_gives_its_pages_and_counts_the_rest(corpus):
    records = [
        record("warcinfo", b"software: x\r\n", content_type="application/warc-fields"),
        REQUEST,
        GOOD,
        response(b"<p>Gone</p>", HTML, status="404 Not Found"),
        response(b"%PDF-1.4", HTML, warc=["WARC-Identified-Payload-Type: application/pdf"]),
        response(b"\x89PNG", "Content-Type: image/png"),
        response(b"<p>Cut", warc=["WARC-Identified-Payload-Type: text/html", "WARC-Truncated: length"]),
        record("resource", b"<p>Saved</p>", content_type="text/html"),
        record("revisit", b""),
    ]
    corpus.write("data/CC-MAIN-00000.warc.gz", b"".join(map(gzip.compress, records)))
    corpus.write("data/CC-MAIN-00000.warc.wat.gz", gzip.compress(records[0]))
    assert corpus.source().rows("source_row", "text") == [(3, PAGE), (7, "<p>Cut"), (8, "<p>Saved</p>")]
    meta = f'{{"url":"http://a.example/","date":"{DATE}"'
    assert corpus.rows("meta")[:2] == [meta + "}", meta + ',"truncated":"length"}']
    counts = corpus.manifest("chunks[data]").counts
    assert {name.partition(":")[2]: count for name, count in counts.items() if name.startswith("left_out:")} == {
        "warcinfo record": 1,
        "request record": 1,
        "revisit record": 1,
        "HTTP status 404": 1,
        "not HTML": 2,
    }


@pytest.mark.parametrize("ending", ["", ".gz"])
def test_files_that_warcio_writes(read, ending):
    warc, wet = io.BytesIO(), io.BytesIO()
    pages = {f"https://a.example/{number}?q=ü": f"<p>{'Größe ' * number**4}</p>\r\n\r\n" for number in range(25)}
    for url, page in pages.items():
        http = StatusAndHeaders("200 OK", [("Content-Type", "text/html; charset=utf-8")], "HTTP/1.1")
        for file, kind, keys in [
            (warc, "response", {"http_headers": http}),
            (wet, "conversion", {"warc_content_type": "text/plain"}),
        ]:
            writer, body = WARCWriter(file, gzip=bool(ending)), page.encode()
            writer.write_record(writer.create_warc_record(url, kind, io.BytesIO(body), len(body), **keys))
    for name, file, keys in [("a.warc", warc, {}), ("a.warc.wet", wet, {}), ("a", wet, {"format": "wet"})]:
        assert {meta["url"]: text for _, text, meta in read(name + ending, file.getvalue(), **keys)} == pages
    with pytest.raises(UserError, match="Set `format: wet`"):
        read(f"a.warc{ending}", wet.getvalue())


@pytest.mark.skipif(not shutil.which("wget"), reason="needs wget")
def test_a_file_that_wget_writes(read, tmp_path):
    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = "Content-Type: text/html; charset=latin1\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked"
            self.wfile.write(f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n".encode())
            self.wfile.write(chunked(gzip.compress(PAGE.encode("latin1"))))

    with HTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        subprocess.run(["wget", "-q", "--no-proxy", "--warc-file=site", url], cwd=tmp_path, check=True, timeout=30)
    data = (tmp_path / "site.warc.gz").read_bytes()
    (date,) = [
        each.rec_headers["WARC-Date"] for each in ArchiveIterator(io.BytesIO(data)) if each.rec_type == "response"
    ]
    assert read("site.warc.gz", data) == [(3, PAGE, {"url": url, "date": date})]


ENCODERS = [
    ("Transfer-Encoding: chunked", chunked),
    ("Content-Encoding: gzip", gzip.compress),
    ("content-encoding: X-GZIP", gzip.compress),
    ("Content-Encoding: deflate", zlib.compress),
    ("Content-Encoding: deflate", lambda body: zlib.compress(body, wbits=-15)),
    ("Content-Encoding: br", brotli.compress),
    ("Content-Encoding: zstd", zstandard.compress),
    ("Content-Encoding: br, gzip", lambda body: gzip.compress(brotli.compress(body))),
    ("Transfer-Encoding: gzip, chunked", lambda body: chunked(gzip.compress(body))),
]


@pytest.mark.parametrize(("header", "encode"), ENCODERS)
def test_http_encodings_are_undone_and_a_damaged_one_is_a_reject(read, header, encode):
    body = encode(PAGE.encode())
    whole, cut, after = read("a.warc", response(body, HTML, header) + response(body[:-9], HTML, header) + GOOD)
    assert whole[1] == after[1] == PAGE
    assert cut[1] is None
    assert cut[2].startswith("damaged")


@pytest.mark.parametrize("header", ["Transfer-Encoding: chunked", "Content-Encoding: gzip", "Content-Encoding: UTF-8"])
def test_a_body_that_is_not_encoded_as_its_header_says_is_kept(read, header):
    assert texts(read("a.warc", response(PAGE.encode(), HTML, header))) == [PAGE]


def test_odd_http_headers_cost_one_page_at_most(read):
    bare = record("response", b"HTTP/1.0 200 OK\nContent-Type: TEXT/HTML\n\n<p>Old</p>")
    rows = read("a.warc", bare + record("response", b"<p>None</p>") + response(b"", "A: " + "a" * 2**21) + GOOD)
    assert texts(rows) == ["<p>Old</p>", None, None, PAGE]


@pytest.mark.parametrize(
    ("page", "encoding", "declared"),
    [
        ("<p>Привет, мир</p>", "koi8-r", '; charset="KOI8-R"'),
        ("<p>“café”</p>", "cp1252", "; charset=iso-8859-1"),
        ('<meta charset="shift_jis"><p>日本語①</p>', "cp932", ""),
        ('<meta http-equiv="Content-Type" content="text/html; charset=gb2312"><p>朱镕基</p>', "gbk", ""),
        ('<meta charset="latin1"><p>Grüße</p>', "utf-8", "; charset=utf-8"),
        ('<meta charset="utf-16"><p>Grüße</p>', "utf-8", ""),
        ("<p>Grüße</p>", "utf-8-sig", "; charset=latin1"),
        ("<p>Grüße</p>", "utf-16", ""),
        ("<p>Grüße</p>", "utf-8", "; charset=hex"),
        pytest.param("<p>a</p>" * 200_000 + "<p>Grüße</p>", "utf-8", "", id="undeclared"),
        ("<p>Les élèves sont déjà à l'école, où ils étudient.</p>", "cp1252", ""),
    ],
)
def test_a_page_is_decoded_in_its_own_character_set(read, page, encoding, declared):
    assert texts(read("a.warc", response(page.encode(encoding), f"Content-Type: text/html{declared}"))) == [page]


def test_a_page_that_was_cut_inside_a_character_keeps_the_others(read):
    assert texts(read("a.warc", response("Grüße ü".encode()[:-1], HTML))) == ["Grüße \ufffd"]


@pytest.mark.parametrize(("name", "pack"), [("a.warc", bytes), ("a.warc.gz", gzip.compress)])
def test_a_file_cut_anywhere_but_between_records_fails_by_name(read, name, pack):
    records = list(map(pack, [GOOD, REQUEST, record("revisit", b""), response(b"", HTML), GOOD]))
    data, ends = b"".join(records), set(accumulate(map(len, records)))
    for size in set(range(len(data))) - ends:
        with pytest.raises(UserError, match=f"^{name} is (truncated|not a WARC)"):
            read(name, data[:size])
    assert texts(read(name, data + pack(b"\r\n"))) == [PAGE, "", PAGE]


@pytest.mark.parametrize("damaged", [GOOD.replace(b"Length: ", b"Length: 1"), GOOD.replace(b"Gr", b"G" * 30), b"x\r\n"])
def test_a_damaged_record_fails_the_file(read, damaged):
    with pytest.raises(UserError, match=r"a\.warc is truncated or corrupt"):
        read("a.warc", GOOD + damaged + GOOD)


def test_huge_records_are_passed_in_bounded_memory(read):
    size, spaces = 400 * 10**6, gzip.compress(b" " * 10**7)
    start = b"HTTP/1.1 200 OK\r\n" + HTML.encode() + b"\r\n\r\n"
    huge = record("response", start).replace(b"Length: %d" % len(start), b"Length: %d" % (len(start) + size))
    bomb = response(spaces * 40, HTML, "Content-Encoding: gzip")
    data = gzip.compress(huge[:-4]) + spaces * 40 + gzip.compress(b"\r\n\r\n" + bomb + GOOD)
    tracemalloc.start()
    rows = read("a.warc.gz", data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [text or why for _, text, why in rows] == ["a page of over 32 MB"] * 2 + [PAGE]
    assert peak < size / 2


def test_a_file_with_no_page_still_counts_its_records(corpus):
    corpus.write("data/robots.warc", record("request", b"GET / HTTP/1.1\r\n\r\n"))
    corpus.configure(validation_fraction=0.5)
    assert corpus.source().rows("text") == []
    assert corpus.manifest("chunks[data]").counts["left_out:request record"] == 1
    assert ["data", "request", "record", "1"] in map(str.split, corpus.run("status").stdout.splitlines())
