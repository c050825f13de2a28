"""A server on loopback that speaks the Hub's protocol to the real clients, and serves plain files under /files."""

import gzip
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import yaml

TOKEN = "hf_madeUpToken"
_PAGE = 40
_ROUTE = re.compile(
    r"(/api)?/datasets/([^/]+/[^/]+)(?:/(revision|auth-check|tree|paths-info|resolve)(?:/([^/]+)/?(.*))?)?"
)


def card(configs):
    """A README whose header gives each config's globs by split."""
    listed = [
        {"config_name": name, "data_files": [{"split": split, "path": path} for split, path in splits.items()]}
        for name, splits in configs.items()
    ]
    return f"---\n{yaml.safe_dump({'configs': listed})}---\nMade up.\n".encode()


def _entry(path, content):
    entry = {"type": "file", "path": path, "size": len(content)}
    entry["oid"] = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    if path.endswith((".parquet", ".zst", ".gz")):
        entry |= {
            "oid": "0" * 40,
            "lfs": {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130},
        }
    return entry


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.gated, self.files = {}, set(), {}
        self.requests = []  # Paths.
        self.transfers = []  # Of files' content: name, first byte, and headers.
        self.faults = []  # Each used once: part of a path, and a status, "cut", "flip", "no ranges" or "stall".
        self.encoding = None  # "applied" to whole files as they are sent, or only "declared".
        self.closing = threading.Event()

    def publish(self, repo, files, gated=False):
        commit = hashlib.sha1(repr((self.url, repo, files)).encode()).hexdigest()
        self.commits.setdefault(repo, {}).update({"main": (commit, dict(files)), commit: (commit, dict(files))})
        self.gated |= {repo} if gated else set()
        return commit

    def downloaded(self):
        """Data files that were sent from their start."""
        return sorted(name for name, start, _ in self.transfers if not start and name != "README.md")

    def handle_error(self, request, client_address):
        """A client that hangs up is no news."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=(), cut=False):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if cut else body)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests.append(url.path)
        fault = next((fault for fault in hub.faults if fault[0] in url.path), None)
        if fault:
            hub.faults.remove(fault)
            if isinstance(fault[1], int):
                return self.reply(fault[1], headers={"RateLimit": '"api";r=0;t=7'} if fault[1] == 429 else {})
        self.fault = fault and fault[1]
        if self.fault == "stall":
            return hub.closing.wait(20)
        if url.path.startswith("/files/"):
            name = unquote(url.path.removeprefix("/files/"))
            return self.send_file(name, hub.files[name]) if name in hub.files else self.reply(404)
        if url.path.startswith("/cdn/"):
            _, _, owner, name, commit, path = unquote(url.path).split("/", 5)
            return self.send_file(path, hub.commits[f"{owner}/{name}"][commit][1][path])
        route = _ROUTE.fullmatch(url.path)
        return self.send_from_repo(*(unquote(each or "") for each in route.groups()[1:])) if route else self.reply(404)

    do_HEAD = do_POST = do_GET

    def send_from_repo(self, repo, action, revision, path):
        hub = self.server
        if repo not in hub.commits:
            return self.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        if (revision or "main") not in hub.commits[repo]:
            return self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        commit, files = hub.commits[repo][revision or "main"]
        allowed = repo not in hub.gated or self.headers["Authorization"] == f"Bearer {TOKEN}"
        if not allowed and (action == "auth-check" or (action == "resolve" and path != "README.md")):
            return self.reply(401, headers={"X-Error-Code": "GatedRepo"})
        folders = {name[: found.start()] for name in files for found in re.finditer("/", name)}
        entries = [_entry(*item) for item in files.items()]
        entries += [{"type": "directory", "path": folder, "oid": "1" * 40, "size": 0} for folder in sorted(folders)]
        if action == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return self.reply(200, [entry for entry in entries if entry["path"] in asked])
        if action == "tree" and (not path or path in folders):
            return self.send_tree(entries, path)
        if action not in ("tree", "resolve"):
            header = files.get("README.md", b"").partition(b"---\n")[2].partition(b"---\n")[0]
            return self.reply(200, {"id": repo, "sha": commit, "cardData": yaml.safe_load(header)})
        if action == "tree" or path not in files:
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if "lfs" in _entry(path, files[path]):
            return self.reply(
                302, headers={"Location": f"{hub.url}/cdn/{repo}/{commit}/{path}?Signature=signed-secret"}
            )
        return self.send_file(path, files[path], {"X-Repo-Commit": commit})

    def send_tree(self, entries, folder):
        url = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        prefix, deep, start = f"{folder}/".lstrip("/"), query["recursive"].lower(), int(query.get("cursor", 0))
        inside = [
            e
            for e in entries
            if e["path"].startswith(prefix) and (deep == "true" or "/" not in e["path"][len(prefix) :])
        ]
        more = f'<{self.server.url}{url.path}?recursive={deep}&cursor={start + _PAGE}>; rel="next"'
        self.reply(200, inside[start : start + _PAGE], {"Link": more} if len(inside) > start + _PAGE else {})

    def send_file(self, name, content, headers=()):
        headers = {"ETag": f'"{_entry("", content)["oid"]}"', **dict(headers)}
        if self.server.encoding and name != "README.md":
            headers["Content-Encoding"] = "gzip"
        if self.server.encoding == "applied" and name != "README.md":
            content, self.fault = gzip.compress(content, mtime=0), self.fault or "no ranges"
        asked = self.fault != "no ranges" and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        start, end = (int(asked[1]), int(asked[2] or len(content) - 1) + 1) if asked else (0, len(content))
        if asked:
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(content)}"
        if self.command == "GET" and end == len(content):
            self.server.transfers.append((name, start, self.headers))
        body = content[start:end]
        self.reply(206 if asked else 200, body[::-1] if self.fault == "flip" else body, headers, self.fault == "cut")


@contextmanager
def running_hub(monkeypatch, home):
    """The clients are pointed at it, in this process and in any that it starts."""
    import datasets
    from huggingface_hub import constants

    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(home))
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", hub.url)
        monkeypatch.setattr(
            datasets.config, "HUB_DATASETS_URL", hub.url + "/datasets/{repo_id}/resolve/{revision}/{path}"
        )
        try:
            yield hub
        finally:
            hub.closing.set()
            hub.shutdown()
