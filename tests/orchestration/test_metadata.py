import base64
import re
from collections import Counter
from itertools import accumulate
from xml.etree import ElementTree

import dagster as dg
import pyarrow.parquet as pq

from data_assets.orchestration import svg
from data_assets.orchestration.columns import column_schema
from data_assets.orchestration.plots import plots
from data_assets.store.tables import map_arrow
from tests.support.text import prose

MARKUP = "</text><script>alert(1)</script> ![x](y) & \x00\x1b\ufffe 日本語\n"


def shapes(markdown, kind):
    (encoded,) = re.fullmatch(r"!\[plot\]\(data:image/svg\+xml;base64,([\w+/=]+)\)", markdown).groups()
    return list(ElementTree.fromstring(base64.b64decode(encoded)).iter(f"{{http://www.w3.org/2000/svg}}{kind}"))


def labels(markdown):
    return [element.text for element in shapes(markdown, "text")]


def test_every_asset_shows_its_counts_schema_lineage_and_cost(deployment, small):
    small.configure(validation_fraction=0.2, selection={"where": "length(text) > 200"})
    assert deployment.run("update").success
    project = small.project
    for node in project.nodes(partitions=["code"]):
        metadata, stage = deployment.metadata(*node), project.stages[node.asset]
        assert {"stored bytes", "seconds"} <= metadata.keys()
        assert metadata["dagster/column_schema"].schema.columns
        if node.partition:
            assert metadata["language"].text == "python"
            assert metadata["dagster/partition_row_count"].value > 0
        lineage = metadata["dagster/column_lineage"].value.deps_by_column
        sources = {(dep.asset_key.to_user_string(), dep.column_name) for deps in lineage.values() for dep in deps}
        assert {asset for asset, _ in sources} == set(stage.upstream)
        assert all(name in [column.name for column in column_schema(asset).columns] for asset, name in sources)

    for asset, role in [
        ("chunks", "documents"),
        *((a, a.split("/")[0]) for a in ("shards/bpe", "entropies", "patches")),
    ]:
        path = small.store.objects.path(small.states()[f"{asset}[code]"].manifest.parts[0].files[role])
        names = pq.read_schema(path).names if asset == "chunks" else map_arrow(path).schema.names
        assert {column.name for column in column_schema(asset).columns} <= set(names)

    (row,) = deployment.metadata("selection", "code")["dropped by reason"].records
    dropped = small.column("SELECT id FROM dropped WHERE partition = 'code'")
    assert row.data["documents"] == len(dropped) and set(row.data["examples"].split(", ")) <= set(dropped)

    shards = deployment.metadata("shards/bpe", "code")
    assert (shards["percent reused"].value, shards["MB per second"].value > 0) == (0, True)
    (ratio,) = small.column(
        "SELECT sum(bytes) / sum(length) FROM shards JOIN documents USING (id) WHERE shards.partition = 'code'"
    )
    (record,) = deployment.instance.fetch_observations(dg.AssetKey(["tokenizer", "bpe"]), limit=9).records
    assert {"code", "prose", f"{ratio:.2f} bpe"} <= set(
        labels(record.asset_observation.metadata["plot: bytes per token"].value)
    )


def test_plots_show_the_stored_values_and_keep_text_as_text(small):
    small.write("prose/a.jsonl", [MARKUP * 9, *prose(40)])
    states = {name: outcome.state for name, outcome in small.build("patches").items()}

    histogram = dict(plots(small.store, states["chunks[prose]"].manifest))["lengths"]
    sizes = Counter(
        (size - 1).bit_length() for size in small.column("FROM documents SELECT bytes WHERE partition = 'prose'")
    )
    shares = [label for label in labels(histogram) if label.endswith("%")]
    assert shares == [f"{count / 41:.0%}" for _, count in sorted(sizes.items())]

    sample = dict(plots(small.store, states["patches[prose]"].manifest))["sample"]
    title, *characters, _ = labels(sample)
    assert "".join(characters).startswith("</text><script>alert(1)</script>·![x](y)·&·���·日本語↵")
    assert not shapes(sample, "script")
    (lengths,) = small.column(f"SELECT patch_lengths FROM patches WHERE id = '{title.split()[1]}'")
    bars = [rect.get("fill") for rect in shapes(sample, "rect") if rect.get("width") == "6"]
    starts = [index + 1 for index, colour in enumerate(bars) if colour == svg.ORANGE]
    assert starts == [start for start in accumulate(lengths) if start <= len(bars)]


def test_a_loss_curve_of_any_shape_is_drawn():
    (line,) = shapes(svg.curve("loss", [[0, 8.0], [50, 5.0], [100, 2.0]]), "polyline")
    heights = [float(point.split(",")[1]) for point in line.get("points").split()]
    assert heights[1] - heights[0] == heights[2] - heights[1] > 0
    assert "3.00" in labels(svg.curve("loss", [[1, 3.0]]))
