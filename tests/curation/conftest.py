import pytest


@pytest.fixture
def select(workspace):
    """Build one partition of these rows, and give the reason for each row that was dropped, by its index."""

    def build(rows, **selection):
        workspace.write("data/a.jsonl", rows)
        workspace.configure(sources={"data": {"path": "data"}}, selection=selection).build("selection")
        dropped = workspace.sql("SELECT source_row, reason FROM dropped JOIN documents USING (id)")
        return {row["source_row"] - 1: row["reason"] for row in dropped}

    return build
