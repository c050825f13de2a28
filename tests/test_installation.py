"""The package as users get it: from a wheel or a git URL, with no checkout to lean on."""

import os
import shutil
import signal
import site
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.disturbance import wait_for

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[1]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def as_wheel(source):
    run(sys.executable, "-m", "build", "--wheel", source)
    return next((source / "dist").glob("*.whl"))


def as_git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        run("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


def graphql(port, query):
    headers = {"Content-Type": "application/graphql"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}/graphql", query.encode(), headers)
    with suppress(OSError), urllib.request.urlopen(request, timeout=60) as response:
        return response.read().decode()
    return ""


@pytest.mark.parametrize("packaged", [as_wheel, as_git_url])
def test_demo_and_ui_work_outside_the_checkout(tmp_path, packaged):
    source, home = tmp_path / "source", tmp_path / "home"
    shutil.copytree(CHECKOUT / "data_assets", source / "data_assets", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    run(sys.executable, "-m", "venv", "--without-pip", home)
    python, command = home / "bin/python", home / "bin/data-assets"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", packaged(source))
    shutil.rmtree(source)
    # The dependencies are borrowed, as plain folders, so that the checkout's editable install does not come along.
    borrowed = [*site.getsitepackages(), *(entry for entry in sys.path if entry.endswith("site-packages"))]
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(borrowed))
    assert str(home) in run(python, "-c", "import data_assets; print(data_assets.__file__)", cwd=home)

    assert "Next, try" in run(command, "demo", cwd=home)
    query = "SELECT count(DISTINCT partition) AS partitions, bool_and(passed) AS green FROM checks"
    assert '{"partitions": 3, "green": true}' in run(command, "sql", query, "--json", cwd=home / "demo")

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    with subprocess.Popen([command, "ui", "--port", str(port)], cwd=home / "demo", start_new_session=True) as ui:
        try:
            query = '{assetNodes(assetKeys: [{path: ["patches"]}]) {partitionStats {numMaterialized}}}'
            wait_for(lambda: '"numMaterialized":3' in graphql(port, query), ui)
        finally:
            os.killpg(ui.pid, signal.SIGINT)
