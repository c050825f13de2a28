"""The real web server and daemon."""

import gzip
import http.client
import json
import os
import shlex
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
from tests.support.text import code, jsonl, prose
from tests.support.workspace import COMMAND

CHECKOUT = Path(__file__).parents[2]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, what):
    deadline = time.monotonic() + 2 * PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(1)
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
        assert f"Ready at http://127.0.0.1:{port}/asset-groups" in process.banner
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
        assert {"raw", "shards_bpe", "patches"} <= wait_for(loaded, "the definitions")
        query = '{ assetNodeOrError(assetKey: {path: ["raw"]}) { ... on AssetNode { partitionKeys } } }'
        assert "python" in wait_for(lambda: ask(port, query)["partitionKeys"], "the partitions")


@pytest.mark.slow
@pytest.mark.skipif(not is_installed(), reason="needs chromium and chromedriver on PATH")
def test_a_day_in_the_ui(small, tmp_path_factory):
    port, shots = free_port(), tmp_path_factory.mktemp("screenshots")
    location = 'repositoryLocationName: "data_assets.definitions", repositoryName: "__repository__"'
    long_name = "a-tokenizer-with-a-long-name"
    small.configure(tokenizers={"bpe": {"vocab_size": 400}, long_name: {"vocab_size": 300}}, patches={"mode": "space"})
    for name in ("code", "prose"):  # With no data yet, the sensor cannot get ahead of the clicks.
        (small.root / name / "a.jsonl").unlink()

    def stale():
        return [name for name, state in small.states().items() if state.condition != "fresh"]

    def node(asset, fields):
        return ask(
            port, f'{{ assetNodeOrError(assetKey: {{path: ["{asset}"]}}) {{ ... on AssetNode {{ {fields} }} }} }}'
        )

    def checks(asset):
        listed = (
            "assetChecksOrError { ... on AssetChecks { checks { name executionForLatestMaterialization { status } } } }"
        )
        found = node(asset, listed)["assetChecksOrError"]["checks"]
        return {check["name"]: (check["executionForLatestMaterialization"] or {}).get("status") for check in found}

    def colours(asset):
        return tuple(node(asset, "partitionStats { numMaterialized numFailed }")["partitionStats"].values())

    with ui(small, port) as process, browser(f"http://127.0.0.1:{port}", shots / "profile") as page:

        def look(path, *texts):
            """The page's text, once it has these. The page is then left, since its polling would slow the runs."""
            page.open(path)
            page.see(*texts)
            page.driver.save_screenshot(shots / f"{len(list(shots.glob('*.png'))):02}.png")
            text = page.text
            page.driver.get("about:blank")
            return text

        def materialize(path, choose=None):
            before = last_run(port)
            page.open(path)
            page.click("//button[starts-with(normalize-space(), 'Materialize')]")
            if choose:
                page.until(lambda: page.find("//*[@role='dialog']"), "no dialog")
                for button in page.find("//button[normalize-space()='Confirm']"):  # Its upstream is not built yet.
                    button.click()
                page.see("Partition selection")
                choose()
                page.click("//*[@role='dialog']//button[starts-with(normalize-space(), 'Launch')]")
                page.until(lambda: not page.find("//*[@role='dialog']"), "the dialog stayed")
            run = next_run(port, before)
            page.driver.get("about:blank")
            return run

        def all_of(which):
            button = f"//button[.='{which}']"
            return lambda: page.until(lambda: page.click(button) or "0 partitions" not in page.text, "none chosen")

        def add_a_partition():
            page.click("//*[@role='dialog']//*[text()='Add a partition']")
            page.until(lambda: page.find("//input[@placeholder='name']"), "no field")[0].send_keys("mine")
            page.click("//button[normalize-space()='Save']")
            page.see("1 partition")

        assert "on   build_changes" in process.banner and "off  poll_remote_sources_daily" in process.banner
        ask(port, f'mutation {{ stopSensor(id: "{sensor_id(port)}") {{ __typename }} }}')
        small.write("code/a.jsonl", code(60))
        small.write("prose/a.jsonl", prose(80))
        small.run("build", "--select", "chunks", "--partition", "prose")
        look("/runs", "command_line_build")
        look("/asset-groups", "raw", "tokenizer_bpe", "shards_bpe", "patches")
        look("/jobs", "retrain_tokenizer_bpe")

        # One partition of a new tokenizer's shards is current at once.
        assert (
            materialize("/assets/shards_bpe?view=partitions&partition=prose", lambda: page.see("1 partition"))["status"]
            == "SUCCESS"
        )
        assert "Unsynced" not in look("/assets/shards_bpe?view=partitions&partition=prose", "plot: lengths")
        assert node("shards_bpe", 'staleStatus(partition: "prose")') == {"staleStatus": "FRESH"}

        # In a backfill, each asset has its own result and time.
        materialize("/asset-groups", all_of("All"))
        results = "results { status runs { stepStats { status } } }"
        query = f"{{ partitionBackfillsOrError {{ ... on PartitionBackfills {{ {results} }} }} }}"
        wait_for(lambda: ask(port, query)["results"][0]["status"] != "REQUESTED", "the backfill")
        (backfill,) = ask(port, query)["results"]
        assert backfill["status"] == "COMPLETED_SUCCESS" and stale() == []
        assert {step["status"] for run in backfill["runs"] for step in run["stepStats"]} == {"SUCCESS"}
        look("/assets/patches?view=partitions&partition=code", "language", "python", "seconds", "plot: sample")
        look("/assets/shards_bpe", "Row count\n140", "total documents", "bytes per token, by tokenizer", long_name)
        page.open("/assets/patches")
        page.click("//*[text()='[Show Markdown]']")
        page.until(
            lambda: [i for i in page.find("//*[@role='dialog']//img") if i.get_property("naturalWidth")], "no plot"
        )

        # A fit is kept when its data moves on, and retraining outdates its shards.
        small.write("code/b.jsonl", code(200, seed=5))
        small.run("build")
        assert materialize("/assets/tokenizer_bpe")["status"] == "SUCCESS"
        look("/assets/tokenizer_bpe", "fit kept", "code changed since it was fitted", "retrain_tokenizer_bpe")
        assert materialize("/locations/data_assets.definitions/jobs/retrain_tokenizer_bpe")["status"] == "SUCCESS"
        assert checks("shards_bpe")["up_to_date"] == "FAILED"
        look("/assets/shards_bpe?view=checks&checkDetail=up_to_date", "is outdated: tokenizer/bpe changed")
        look("/assets/shards_bpe?view=partitions&partition=code", "Unsynced")

        run = materialize("/assets/chunks", add_a_partition)
        look(f"/runs/{run['id']}", "Partitions are not added in Dagster")
        ask(port, 'mutation { wipeAssets(assetPartitionRanges: [{assetKey: {path: ["selection"]}}]) { __typename } }')
        wait_for(lambda: colours("selection") == (2, 0), "the wiped asset to return")

        # A mistake in the config takes the graph's place, and mending it is enough.
        ask(
            port,
            f'mutation {{ startSensor(sensorSelector: {{{location}, sensorName: "build_changes"}}) {{ __typename }} }}',
        )
        small.write("data_assets.yaml", small.file.read_text().replace("tokenizers", "tokenisers"))
        page.open("/asset-groups")
        page.click("//button[contains(., 'Reload definitions')]")
        wait_for(lambda: assets(port) == {"config_has_a_mistake"}, "the mistake to show")
        wait_for(lambda: checks("config_has_a_mistake") == {"valid": "FAILED"}, "it to turn red")
        look("/asset-groups", "config_has_a_mistake")
        look("/assets/config_has_a_mistake", "did you mean 'tokenizers'")
        small.write("cut/a.jsonl.gz", gzip.compress(jsonl(code(50)))[:-99])
        small.write("rejected/a.jsonl", [*prose(3), *[{"text": 5}] * 30])
        sound = small.config["sources"]
        small.configure(
            sources=sound | {name: {"path": name} for name in ("cut", "rejected")},
            checks={"custom": {"mine": {"sql": "SELECT txt FROM byte_shards", "blocking": False}}},
        )
        wait_for(lambda: "chunks" in assets(port) and colours("chunks") == (2, 2), "the failed partitions to turn red")
        wait_for(lambda: checks("byte_shards")["mine"] == "FAILED", "the bad check to fail")
        wait_for(lambda: not [name for name in stale() if "cut" not in name and "rejected" not in name], "the rest")
        look("/assets/chunks?view=checks&checkDetail=up_to_date", "Failed", "a.jsonl.gz")
        look("/assets/byte_shards?view=checks&checkDetail=mine", "could not run", '"txt" not found')
        text = look("/assets/chunks?view=checks&checkDetail=few_rejects", "Failed", "30 found", "data-assets sql")
        command = next(line for line in text.splitlines() if "data-assets sql" in line).partition("data-assets ")[2]
        assert small.run(*shlex.split(command)).stdout.count("a.jsonl") == 30

        small.configure(sources=sound)
        expected = dict.fromkeys(checks("chunks"), "SUCCEEDED") | {"steady_size": "FAILED"}  # `code` has grown.
        wait_for(lambda: checks("chunks") == expected, "the red checks to go with their sources")
        assert colours("chunks") == (2, 0)

        family = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_SECONDS) == 0
        wait_for(lambda: not living(family), "the servers to end")
