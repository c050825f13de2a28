import base64
import re
from collections import Counter
from itertools import accumulate
from xml.etree import ElementTree

import pyarrow.parquet as pq

from data_assets import plots as svg
from data_assets.orchestration.events import column_schema
from data_assets.store.schema import NARROWEST, arrow_type
from data_assets.store.tables import map_arrow
from tests.support.text import prose

MARKUP = "</text><script>alert(1)</script> ![x](y) & \x00\x1b\ufffe 日本語\n"


def shapes(plot, kind):
    (encoded,) = re.fullmatch(r"!\[plot\]\(data:image/svg\+xml;base64,([\w+/=]+)\)", plot.markdown).groups()
    return list(ElementTree.fromstring(base64.b64decode(encoded)).iter(f"{{http://www.w3.org/2000/svg}}{kind}"))


def labels(plot):
    return [element.text for element in shapes(plot, "text")]


def test_every_asset_shows_its_counts_schema_lineage_and_cost(deployment, small):
    small.configure(validation_fraction=0.2, selection={"where": "length(text) > 200"})
    assert deployment.run("update").success
    project = small.project
    for node in project.nodes(partitions=["code"]):
        metadata, asset = deployment.metadata(*node), project.assets[node.asset]
        assert {"partition stored bytes" if node.partition else "stored bytes", "seconds"} <= metadata.keys()
        if node.partition:
            assert metadata["language"].text == "python"
            assert metadata["dagster/partition_row_count"].value > 0
        lineage = metadata["dagster/column_lineage"].value.deps_by_column
        sources = {(dep.asset_key, dep.column_name) for deps in lineage.values() for dep in deps}
        upstream = {deployment.key(key): column_schema(project.assets[key]).columns for key in asset.upstream}
        assert {key for key, _ in sources} == upstream.keys()
        assert all(name in [column.name for column in upstream[key]] for key, name in sources)
        for table in asset.tables if node.partition else ():
            for part in small.store.current(node).parts:
                if file := part.files.get(table.name):
                    path = small.store.objects.path(file)
                    stored = pq.read_schema(path) if file.suffix == ".parquet" else map_arrow(path).schema
                    assert stored.names == table.names
                    assert all(
                        c.type == NARROWEST or stored.field(c.name).type == arrow_type(c.type) for c in table.columns
                    )
    assert "flaw" in [column.name for column in column_schema(project.assets["chunks"]).columns]

    (row,) = deployment.metadata("selection", "code")["dropped by reason"].records
    dropped = small.column("SELECT id FROM dropped WHERE partition = 'code'")
    assert row.data["documents"] == len(dropped) and set(row.data["for example"].split(", ")) <= set(dropped)

    shards = deployment.metadata("shards/bpe", "code")
    assert (shards["percent reused"].value, shards["MB per second"].value > 0) == (0, True)


def test_an_overview_has_totals_and_compares_the_tokenizers(deployment, small):
    long_name = "a-tokenizer-with-a-long-name"
    small.configure(tokenizers={"bpe": {"vocab_size": 400}, long_name: {"vocab_size": 300}})
    assert deployment.run("update").success
    overview = deployment.metadata("chunks")
    assert overview["dagster/row_count"].value == overview["total documents"].value == 140
    assert overview["partition documents"].value in (60, 80)
    query = "SELECT s.partition, tokenizer, round(sum(bytes) / sum(length), 2) AS n FROM shards s JOIN kept USING (id)"
    rows = small.sql(f"{query} GROUP BY ROLLUP (s.partition), tokenizer")
    shown = deployment.metadata("shards/bpe")["bytes per token, by tokenizer"].records
    assert {(r.data["in partition"], name): r.data[name] for r in shown for name in ("bpe", long_name)} == {
        (row["partition"] or "all", row["tokenizer"]): row["n"] for row in rows
    }


def test_plots_show_the_stored_values_and_keep_text_as_text(small):
    small.write("prose/a.jsonl", [MARKUP * 9, *prose(40)])
    states = {name: outcome.state for name, outcome in small.build("patches").items()}

    histogram = dict(small.project.assets["chunks"].plots(states["chunks[prose]"].manifest))["lengths"]
    sizes = Counter(
        (size - 1).bit_length() for size in small.column("FROM documents SELECT bytes WHERE partition = 'prose'")
    )
    shares = [label for label in labels(histogram) if label.endswith("%")]
    assert shares == [f"{count / 41:.0%}" for _, count in sorted(sizes.items())]

    sample = dict(small.project.assets["patches"].plots(states["patches[prose]"].manifest))["sample"]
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
