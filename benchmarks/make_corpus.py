"""Build a real benchmark corpus (about 500 MB of code and prose) from Debian 12 packages.

    python -m benchmarks.make_corpus OUT_DIR        # needs `apt-get update` once

Writes OUT_DIR/<partition>/part-NNN.jsonl.zst with the fields id, text and meta.
The texts belong to their authors: use them for measuring, and commit none of them.
"""

import gzip
import html
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import zstandard

# partition -> (Debian packages, file endings)
PARTITIONS: dict[str, tuple[list[str], tuple[str, ...]]] = {
    "python": (
        ["libpython3.11-stdlib", "libpython3.11-testsuite", "python3-sympy", "python3-django", "python3-scipy"],
        (".py",),
    ),
    "javascript": (["node-lodash", "node-babel7", "libjs-three", "eslint"], (".js",)),
    "java": (["openjdk-17-source"], ("src.zip",)),
    "cpp": (["libboost1.74-dev"], (".hpp",)),
    "rust": (["rust-src"], (".rs",)),
    "prose": (["linux-doc-6.1", "python3.11-doc"], (".rst.txt",)),
    "multilingual": (["debian-handbook"], (".html",)),
}
PART_BYTES = 32 << 20
PARTITION_BYTES = 100 << 20


def files(root: Path, endings: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
    for path in sorted(root.rglob("*")):
        if path.is_symlink() or not path.is_file() or not path.name.endswith(endings):
            continue
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                yield from ((n, archive.read(n)) for n in sorted(archive.namelist()) if not n.endswith("/"))
        else:
            data = path.read_bytes()
            yield str(path.relative_to(root)), gzip.decompress(data) if path.suffix == ".gz" else data


def package_files(package: str, endings: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
    with tempfile.TemporaryDirectory() as tmp:
        subprocess.run(["apt-get", "download", "-qq", package], cwd=tmp, check=True, capture_output=True)
        subprocess.run(["dpkg", "-x", str(next(Path(tmp).glob("*.deb"))), f"{tmp}/x"], check=True)
        yield from files(Path(tmp, "x"), endings)


def documents(packages: list[str], endings: tuple[str, ...]) -> Iterator[dict[str, object]]:
    for package in packages:
        for name, data in package_files(package, endings):
            try:
                text = data.decode()
            except UnicodeDecodeError:
                continue
            if name.endswith(".html"):
                text = re.sub(r"\s*\n\s*", "\n", html.unescape(re.sub(r"<[^>]+>", "", text))).strip()
            yield {"id": f"{package}/{name}", "text": text, "meta": {"package": package}}


def build(out: Path, partitions: dict[str, tuple[list[str], tuple[str, ...]]]) -> None:
    for partition, (packages, endings) in partitions.items():
        parts: dict[int, list[bytes]] = {}
        size = 0
        for document in documents(packages, endings):
            line = json.dumps(document, ensure_ascii=False).encode() + b"\n"
            parts.setdefault(size // PART_BYTES, []).append(line)
            size += len(line)
            if size > PARTITION_BYTES:
                break
        (out / partition).mkdir(parents=True, exist_ok=True)
        for number, lines in parts.items():
            (out / partition / f"part-{number:03}.jsonl.zst").write_bytes(zstandard.compress(b"".join(lines)))
        print(f"{partition}: {sum(map(len, parts.values()))} documents, {size / 1e6:.0f} MB")


if __name__ == "__main__":
    build(Path(sys.argv[1]), PARTITIONS)
