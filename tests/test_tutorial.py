"""The tutorial, run as written."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from data_assets import open_store

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def follow(page, folder):
    """Save each block that names a file, and run each block of commands. Returns what those printed."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment["OMP_NUM_THREADS"] = "1"  # On a busy machine, torch's threads would spin for each other.
    printed = []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language == "sh":
            result = subprocess.run(["sh", "-ec", block], cwd=folder, env=environment, capture_output=True, text=True)
            assert result.returncode == 0, block + result.stderr
            assert "warning" not in result.stderr.lower(), block + result.stderr
            printed.append(result.stdout)
        elif language != "text":
            adds, name = re.match(r"# (Add to )?(\S+)\n", block).groups()
            with (folder / name).open("a" if adds else "x") as file:
                file.write(block)
    return printed


@pytest.mark.slow
def test_the_tutorial_works_as_written(tmp_path):
    printed = follow(PAGE, tmp_path)

    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed[-1])]
    assert losses[0] == pytest.approx(math.log(2048), abs=0.1)
    assert losses[-1] < losses[0] - 1.5

    def code(**options):
        query = "SELECT text, original_text, letters FROM kept WHERE partition = 'code'"
        return open_store(tmp_path, **options).sql(query).to_pylist()

    released, now = code(release="v1"), code()
    assert any(row["original_text"].startswith("#") for row in released)
    assert not any(row["text"].startswith("#") for row in released)
    assert 0.4 <= min(row["letters"] for row in released) < 0.5 <= min(row["letters"] for row in now)
    assert re.search(rf"^code +0 +{len(released) - len(now)} +0 ", "".join(printed), re.MULTILINE)

    loader = open_store(tmp_path / "published").token_batches(seq_len=128, mixture="pretrain")
    assert len(loader) == math.ceil((math.ceil(80_000 / 128) + math.ceil(20_000 / 128)) / 8)
