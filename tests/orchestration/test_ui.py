"""The real web server and daemon."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.browser import PATIENCE_SECONDS, browser, is_installed
from tests.support.text import code, prose
from tests.support.workspace import COMMAND

CHECKOUT = Path(__file__).parents[2]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, what):
    deadline = time.monotonic() + 2 * PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(2)
    return result


def ask(port, query):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("POST", "/graphql", json.dumps({"query": query}), {"Content-Type": "application/json"})
        (answer,) = json.load(connection.getresponse())["data"].values()
        return answer


def sensor_id(port):
    (repository,) = ask(
        port, "{ repositoriesOrError { ... on RepositoryConnection { nodes { sensors { id name } } } } }"
    )["nodes"]
    return next(sensor["id"] for sensor in repository["sensors"] if sensor["name"] == "build_changes")


def assets(port):
    return {"/".join(node["assetKey"]["path"]) for node in ask(port, "{ assetNodes { assetKey { path } } }")}


def last_run(port):
    return ask(port, "{ runsOrError(limit: 1) { ... on Runs { results { id jobName status } } } }")["results"][0]


def next_run(port, after):
    def ended():
        run = last_run(port)
        return run["id"] != after["id"] and run["status"] in ("SUCCESS", "FAILURE") and run

    return wait_for(ended, "a run to end")


def living(processes):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(lives, processes))


@contextmanager
def started(command, **options):
    process = psutil.Popen(command, stdout=subprocess.PIPE, text=True, **options)
    try:
        yield process
    finally:
        for each in living([process]) and [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.communicate()


@contextmanager
def ui(workspace, port):
    with started([*COMMAND, "ui", "--port", str(port)], cwd=workspace.root) as process:
        process.banner = "".join(process.stdout.readline() for _ in range(4))
        assert f"Ready at http://127.0.0.1:{port}" in process.banner
        yield process


def test_a_port_in_use_is_one_clear_message(small):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = small.run("ui", "--port", str(taken.getsockname()[1]), check=False)
    assert result.returncode == 1 and "is not free" in result.stderr and "--port" in result.stderr


@pytest.mark.slow
def test_a_killed_ui_takes_its_servers_with_it(small):
    with ui(small, free_port()) as process:
        assert "already running" in small.run("ui", "--port", str(free_port()), check=False).stderr
        family = process.children(recursive=True)
        process.kill()
        wait_for(lambda: not living(family), "the servers to end")


@pytest.mark.slow
def test_dagster_dev_shows_the_demo_in_a_fresh_checkout(tmp_path):
    for name in ("workspace.yaml", "dagster.yaml"):
        shutil.copy(CHECKOUT / name, tmp_path)
    port = free_port()
    command = [sys.executable, "-m", "dagster", "dev", "-w", "workspace.yaml", "-p", str(port), "--log-level", "error"]
    environment = {name: value for name, value in os.environ.items() if name != "DAGSTER_HOME"}

    def loaded():
        with suppress(ConnectionError):
            return assets(port)

    with started(command, cwd=tmp_path, env=environment):
        assert {"raw", "shards/bpe", "patches"} <= wait_for(loaded, "the definitions")
        query = '{ assetNodeOrError(assetKey: {path: ["raw"]}) { ... on AssetNode { partitionKeys } } }'
        assert "python" in wait_for(lambda: ask(port, query)["partitionKeys"], "the partitions")


@pytest.mark.slow
@pytest.mark.skipif(not is_installed(), reason="needs chromium and chromedriver on PATH")
def test_a_day_in_the_ui(small, tmp_path_factory):
    port, shots = free_port(), tmp_path_factory.mktemp("screenshots")
    for name in ("code", "prose"):  # With no data yet, the sensor cannot get ahead of the clicks.
        (small.root / name / "a.jsonl").unlink()

    def stale():
        return [name for name, state in small.states().items() if state.condition != "fresh"]

    with ui(small, port) as process, browser(f"http://127.0.0.1:{port}", shots / "profile") as page:

        def look(path, *texts):
            page.open(path)
            page.see(*texts)
            page.driver.save_screenshot(shots / f"{len(list(shots.glob('*.png')))}.png")

        def launch(path, partitions):
            page.open(path)
            page.click("//button[starts-with(normalize-space(), 'Materialize')]")
            page.see("Partition selection")
            page.until(
                lambda: page.click(f"//button[.='{partitions}']") or "0 partitions" not in page.text, "none chosen"
            )
            page.click("//*[@role='dialog']//button[starts-with(normalize-space(), 'Launch')]")
            page.until(lambda: not page.find("//*[@role='dialog']"), "the dialog stayed")
            page.driver.get("about:blank")  # Its polling would slow the runs.

        assert "on   build_changes" in process.banner and "off  poll_remote_sources_daily" in process.banner
        ask(port, f'mutation {{ stopSensor(id: "{sensor_id(port)}") {{ __typename }} }}')
        small.write("code/a.jsonl", code(60))
        small.write("prose/a.jsonl", prose(80))
        small.run("build", "--select", "chunks", "--partition", "prose")
        built = last_run(port)
        look("/runs", "command_line_build")
        look("/asset-groups", "raw", "selection", "entropy_model", "patches")

        launch("/assets/chunks", "Missing")
        assert next_run(port, built)["status"] == "SUCCESS"
        assert "chunks[code]" not in stale() and "selection[code]" in stale()
        look("/assets/chunks?view=partitions&partition=code", "language", "python", "plot: lengths")

        launch("/asset-groups", "All")
        query = "{ partitionBackfillsOrError { ... on PartitionBackfills { results { status } } } }"
        wait_for(lambda: ask(port, query)["results"] != [{"status": "REQUESTED"}], "the backfill")
        assert ask(port, query)["results"] == [{"status": "COMPLETED_SUCCESS"}]
        assert stale() == []
        query = (
            "{ partitionBackfillsOrError { ... on PartitionBackfills { results { runs { tags { key value } } } } } }"
        )
        runs = [{tag["key"]: tag["value"] for tag in run["tags"]} for run in ask(port, query)["results"][0]["runs"]]
        assert {"code", "prose"} in [{v for k, v in tags.items() if "partition_range" in k} for tags in runs]
        look("/assets/patches", "plot: sample")
        page.click("//*[text()='[Show Markdown]']")
        page.until(
            lambda: (
                page.find("//*[@role='dialog']//img")[0:1]
                and page.find("//*[@role='dialog']//img")[0].get_property("naturalWidth")
            ),
            "no plot",
        )
        page.driver.get("about:blank")

        backfilled = last_run(port)
        small.write("code/dropped.jsonl", "not JSON\n" * 30)
        small.write("prose/dropped.jsonl", prose(7, seed=1))
        small.configure(tokenizers=small.config["tokenizers"] | {"tiny": {"vocab_size": 300, "train_on": ["prose"]}})
        selector = 'repositoryLocationName: "data_assets.definitions", repositoryName: "__repository__"'
        ask(
            port,
            f'mutation {{ startSensor(sensorSelector: {{{selector}, sensorName: "build_changes"}}) {{ __typename }} }}',
        )
        run = next_run(port, backfilled)
        assert (run["jobName"], run["status"]) == ("update", "FAILURE")
        assert small.column("SELECT count(*) FROM shards WHERE tokenizer = 'tiny'") == [87]
        wait_for(lambda: "shards/tiny" in assets(port), "the new tokenizer to appear")
        look(f"/runs/{run['id']}", "few_rejects")
        look("/assets/chunks?view=checks&checkDetail=few_rejects", "few_rejects", "Failed", "30 found")
        assert not any(
            button.is_enabled() for button in page.find("//button[starts-with(normalize-space(), 'Execute')]")
        )

        family = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_SECONDS) == 0
        wait_for(lambda: not living(family), "the servers to end")
